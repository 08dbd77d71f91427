"""Sampled jobs, and what sstat says of others, on the real cluster."""

import json

from tests.support.cluster import run_cases
from tests.support.daemon import eventually

# Prints all that it can see of how it was started.
INSPECT = r"""#!/bin/bash
#SBATCH --input=input.txt
echo "${0##*/} $# $1 $LINENO $(site_function) $(umask)"; cat; printf '\xff\0'; ls /proc/$$/fd; echo $-
grep -E '^Sig(Blk|Ign)' /proc/self/status; echo "children: $(cat /proc/$$/task/$$/children | wc -w)"
env | grep -Ev '^(SLURM_(JOB_?ID|TASK_PID|JOB_(START|END)_TIME|PRIO_PROCESS)|SSH_\w+)=' | sort
echo oops >&2; exit 7
"""
# Notes each signal, and ends at TERM.
NOTE_SIGNALS = """
import signal, sys
wanted = {signal.SIGUSR1, signal.SIGRTMIN, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while True:
    number = signal.Signals(signal.sigwait(wanted))
    print(number.name, flush=True)
    if number == signal.SIGTERM:
        sys.exit(3)
"""
HOLD_MEMORY = (
    "python3 -c 'data = b\"x\" * (60 << 20)\nimport time\nwhile time.process_time() < 2: pass\ntime.sleep(900)'"
)


async def journal(cluster, folder, job):
    text = await cluster.run(f"cat {folder}/.jobtrail/*/{job}.journal 2>/dev/null || true")
    # The last line may be half written.
    return [json.loads(line) for line in text.splitlines() if line.endswith("}") and line.count("{") == line.count("}")]


async def first_sample(cluster, folder, job):
    async def samples():
        return [line for line in await journal(cluster, folder, job) if line.get("event") == "sample"]

    return (await eventually(samples, 300, pause=0.5))[0]


async def a_batch_script_behaves_the_same(cluster, daemon):
    folder, seen = await cluster.workdir(), []
    await cluster.write(f"{folder}/job.sh", INSPECT)
    await cluster.write(f"{folder}/input.txt", "from stdin\n")
    for flags in ([], ["--sample=1s"]):
        (job,) = await daemon.submit(*flags, "--nodelist=n1", "--env=A=b", f"{folder}/job.sh", "a b")
        assert (await daemon.reaches(job, "failed", 300)).exit_code == 7
        seen.append(await cluster.run(f"cat -v {folder}/slurm-{job}.out"))
    assert seen[0].startswith("slurm_script 1 a b 3 kept") and "from stdin" in seen[0]
    assert seen[1].splitlines() == seen[0].splitlines()
    assert (await journal(cluster, folder, job))[0]["journal"] == 1


async def a_signal_ends_a_sampled_job(cluster, daemon):
    (job,) = await daemon.submit("--sample=1s", "--", "sh", "-c", "kill -SEGV $$")
    assert (await daemon.reaches(job, "failed", 300)).signal == 11


async def each_signal_arrives_once(cluster, daemon):
    folder = await cluster.workdir()
    (job,) = await daemon.submit("--sample=1s", f"--workdir={folder}", "--", "python3", "-c", NOTE_SIGNALS)

    async def has_printed(word):
        await eventually(lambda: cluster.run(f"grep -s {word} {folder}/.jobtrail/*/{job}.out || true"), 300, pause=0.5)

    await has_printed("ready")
    await cluster.run(f"scancel --batch --signal=USR1 {job}")
    await has_printed("USR1")
    # Linux never merges two of these, so that a second would show.
    await cluster.run(f"scancel --full --signal=34 {job}")
    await has_printed("RTMIN")
    count = len(await journal(cluster, folder, job))

    async def is_still_sampled():
        return len(await journal(cluster, folder, job)) > count + 1

    await eventually(is_still_sampled, 300, pause=0.5)
    await cluster.run(f"scancel --batch --signal=TERM {job}")
    assert (await daemon.reaches(job, "failed", 300)).exit_code == 3
    assert (await daemon.cli("output", job)).stdout.split() == ["ready", "SIGUSR1", "SIGRTMIN", "SIGTERM"]


async def a_requeued_task_appends(cluster, daemon):
    folder = await cluster.workdir()
    (array,) = await daemon.submit("--sample=1s", "--count=1", f"--workdir={folder}", "--", "sleep", "900")
    assert not (await first_sample(cluster, folder, f"{array}_0")).get("partial")
    await cluster.scontrol(f"requeue {array}_0")

    async def has_two_attempts():
        return sum("journal" in line for line in await journal(cluster, folder, f"{array}_0")) == 2

    await eventually(has_two_attempts, 300, pause=1)


async def samples_under_srun_are_partial(cluster, daemon):
    folder = await cluster.workdir()
    (job,) = await daemon.submit("--sample=1s", "--tasks-per-node=2", f"--workdir={folder}", "--", "sleep", "900")
    assert (await first_sample(cluster, folder, job))["partial"]


async def a_heterogeneous_job_is_sampled_as_its_first_part(cluster, daemon):
    folder = await cluster.workdir()
    await cluster.write(f"{folder}/job.sh", "#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n1\nsleep 900\n")
    (job,) = await daemon.submit("--sample=1s", f"{folder}/job.sh")
    assert await first_sample(cluster, folder, f"{job}+0")
    await cluster.run(f"scancel {job}")


async def sstat_shows_one_task_s_steps(cluster, daemon):
    script = f"[ $SLURM_ARRAY_TASK_ID = 1 ] && exec sleep 900; srun -n2 {HOLD_MEMORY}"
    array = await cluster.submit(script, "--array=0-1", "--ntasks=2")

    async def is_measured(task, least_bytes, least_seconds):
        await daemon.reaches(task, "running", 300)
        samples = (await daemon.client.samples(task)).samples
        is_there = samples and samples[-1].memory_bytes > least_bytes and samples[-1].cpu_seconds >= least_seconds
        return samples[-1] if is_there else None

    busy = await eventually(lambda: is_measured(f"{array}_0", 120 << 20, 3), 300, pause=1)
    assert busy.memory_bytes < 200 << 20 and busy.cpu_seconds < 10 and busy.partial
    assert (await eventually(lambda: is_measured(f"{array}_1", 0, 0), 300, pause=1)).memory_bytes < 60 << 20


async def sstat_is_closed_for_another_user_s_job(cluster, daemon):
    job = await cluster.submit("sleep 900", host="slurm-bob")
    await daemon.reaches(job, "running", 300)

    async def says_why():
        answer = await daemon.client.samples(job)
        assert not answer.samples
        return "only to its owner, bob" in answer.note

    await eventually(says_why, 300, pause=1)


async def test_samples_of_slurm_jobs(cluster, daemon):
    # Sites export `module` as a function of bash, in this way.
    folder = await cluster.workdir()
    await cluster.write(
        f"{folder}/sbatch", '#!/bin/bash\nsite_function() { echo kept; }\nexport -f site_function\n/usr/bin/sbatch "$@"'
    )
    await daemon.start_with(cluster.source(f'setup = "PATH={folder}:$PATH"', 'owners = ["alice", "bob"]'))
    cases = (
        a_batch_script_behaves_the_same,
        a_signal_ends_a_sampled_job,
        each_signal_arrives_once,
        a_requeued_task_appends,
        samples_under_srun_are_partial,
        a_heterogeneous_job_is_sampled_as_its_first_part,
        sstat_shows_one_task_s_steps,
        sstat_is_closed_for_another_user_s_job,
    )
    await run_cases(cases, cluster, daemon)
