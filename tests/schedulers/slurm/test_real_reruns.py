"""Reruns on the real cluster, with each of the records that Slurm may still have of a job."""

import shlex

from tests.support.cluster import run_cases
from tests.support.daemon import eventually

# Notes what the job was given, and fails.
NOTE = """echo "$SLURM_JOB_NAME|$(printf '<%s>' "$1" "$2")|$GIVEN|$PWD|$SLURM_SUBMIT_DIR|$SLURM_ARRAY_TASK_ID of" \\
    "$SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX $SLURM_ARRAY_TASK_STEP" >>{folder}/runs
"""
STORE_SCRIPTS = "sacctmgr -i add account lab; sacctmgr -i add user alice account=lab"
# The ids then start at 1 again.
FORGET_JOBS = """scontrol shutdown slurmctld; while pgrep -x slurmctld; do sleep .1; done
rm /var/lib/slurm/slurmctld/job_state*; slurmctld -i; until sinfo; do sleep .2; done"""


class Folder:
    """A folder of the user's, in which `job.sh` notes each of its runs."""

    def __init__(self, cluster, daemon, path):
        self.cluster, self.daemon, self.path = cluster, daemon, path
        self.files = cluster.root / path.lstrip("/")

    @classmethod
    async def make(cls, cluster, daemon, *directives, end="exit 1"):
        folder = cls(cluster, daemon, await cluster.workdir())
        head = "".join(f"#SBATCH {line}\n" for line in directives)
        await cluster.write(f"{folder.path}/job.sh", f"#!/bin/bash\n{head}{NOTE.format(folder=folder.path)}{end}\n")
        return folder

    async def run(self, script):
        return await self.cluster.run(f"cd {self.path}; {script}")

    async def sbatch(self, words, count=1, before=""):
        """Returns the number of the job or array, when all of it has ended."""
        number = await self.run(f"{before} sbatch --parsable {words}")
        await self.ended(number, count)
        return number

    async def ended(self, number, count=1):
        async def all_ended():
            jobs = list((await self.daemon.jobs(number)).values())
            return len(jobs) == count and all(job.ended_at for job in jobs) and jobs

        return await eventually(all_ended, 180, 0.3)

    async def rerun(self, *words, count=1, says=""):
        """Returns the number of the one job or array that a rerun makes, when all of it has ended."""
        done = await self.daemon.cli("rerun", *words)
        assert done.code == 0 and says in done.stderr, done
        [number] = done.stdout.split()
        await self.ended(number, count)
        return number

    async def is_refused(self, number, because):
        done = await self.daemon.cli("rerun", number)
        assert (done.code, done.stdout) == (1, "") and because in done.stderr, done

    async def accounted(self, number, fields):
        """Returns the different rows that accounting has for a job or an array."""
        command = f"sacct -XnP --noconvert -j {number} -o {fields} | sort -u"
        return await eventually(lambda: self.cluster.run(command), 60, 0.5)

    async def forgotten(self, number):
        await eventually(lambda: self.cluster.run(f"squeue -h -t all -o %F | grep -qx {number} || echo gone"), 180, 1)

    @property
    def runs(self):
        return (self.files / "runs").read_text().splitlines()


async def tasks_keep_their_indexes_and_their_array_s_size(cluster, daemon):
    directives = "--mem-per-cpu=30M --time=3", "-o 'out %a' --hold"
    folder = await Folder.make(
        cluster, daemon, *directives, end="echo $SLURM_MEM_PER_CPU; [ $SLURM_ARRAY_TASK_ID = 3 ]"
    )
    array = await folder.run("sbatch --parsable -J 'my scan' -c2 --export=ALL,GIVEN='x y' --arr=1-7:2%2 job.sh a 'b'")
    await cluster.scontrol(f"release {array}")
    await folder.ended(array, 4)
    first_runs = [line for line in folder.runs if "|3 of" not in line]
    await folder.run("echo exit >>job.sh")

    second = await folder.rerun(array, "--memory=2x", count=3, says="the environment is the login's")
    assert sorted(folder.runs[4:]) == sorted(first_runs)
    assert first_runs[0].startswith(f"my scan|<a><b>|x y|{folder.path}|") and first_runs[0].endswith(" of 4 1 7 2")
    assert [(folder.files / name).read_text() for name in ("out 5.try1", "out 5")] == ["30\n", "60\n"]
    assert " --array=1,5,7%2 " in await folder.accounted(second, "SubmitLine")

    third = await folder.rerun(f"{second}_5", "--time=2x", says="job.sh has changed")
    assert folder.runs[7:] == [line for line in first_runs if "|5 of" in line]
    assert await folder.accounted(third, "JobID,ReqMem,Timelimit") == f"{third}_5|120M|00:06:00"


async def wrapped_text_and_stdin(cluster, daemon):
    folder = await Folder.make(cluster, daemon)
    text = """GIVEN='a  "b"' ./job.sh -n 'x y'"""
    wrapped = await folder.sbatch(f"--wrap {shlex.quote(text)} -t 4 --mem 50")
    assert await folder.accounted(await folder.rerun(wrapped, "--memory=80M"), "ReqMem,Timelimit") == "80M|00:04:00"
    await folder.rerun(await folder.sbatch("-D sub <job.sh", before="mkdir sub;"))
    wrap = f"""wrap|<-n><x y>|a  "b"|{folder.path}|{folder.path}| of    """
    assert folder.runs == [wrap] * 2 + [f"sbatch|<><>||{folder.path}/sub|{folder.path}| of    "] * 2


async def a_folder_that_can_t_be_written(cluster, daemon):
    folder = await Folder.make(cluster, daemon)
    await folder.rerun(await folder.sbatch(f"-o {folder.path}/out {folder.path}/job.sh", before="cd /usr;"))
    assert folder.runs == ["job.sh|<><>||/usr|/usr| of    "] * 2


async def a_request_that_was_changed_in_the_queue_stays(cluster, daemon):
    folder = await Folder.make(cluster, daemon)
    job = await folder.run("sbatch --parsable -H --time=2 job.sh")
    await daemon.reaches(job, "held", 120)
    assert (await daemon.cli("release", job, "--memory=700M", "--time=9m", "--cpus=3")).code == 0
    await folder.ended(job)
    assert await folder.accounted(await folder.rerun(job), "ReqMem,Timelimit,NCPUS") == "700M|00:09:00|3"


async def dependencies(cluster, daemon):
    folder = await Folder.make(cluster, daemon)
    first, waiting = await folder.sbatch("job.sh first"), await folder.run("sbatch --parsable -H job.sh")
    second = await folder.sbatch(f"--dependency=afterok:{first} --kill-on-invalid-dep=yes job.sh second")
    third = await folder.sbatch(f"--dependency=afterok:{first} --kill-on-invalid-dep=yes job.sh third")
    await folder.rerun(third, says=f"don't wait for {first}")
    again = await folder.rerun(first, second, says=f"it has to wait for {first}")
    await folder.is_refused(second, f"it has to wait for {again}, which has not succeeded")
    assert [line.split("|")[1] for line in folder.runs] == ["<first><>", "<third><>", "<first><>"]

    removed = await folder.run(f"sbatch --parsable -d afterany:{waiting} job.sh")
    await daemon.reaches(removed, "blocked", 120)
    await folder.run(f"scancel {removed}")
    await folder.ended(removed)
    await daemon.reaches((await daemon.cli("rerun", removed)).stdout.strip(), "blocked", 120)


async def what_can_t_be_reproduced(cluster, daemon):
    folder = await Folder.make(cluster, daemon)
    await folder.is_refused(await folder.sbatch("job.sh 'a b' c"), "its arguments without quotes")
    await folder.is_refused(await folder.sbatch("-n1 : -n1 job.sh", count=2), "heterogeneous")
    interactive = await folder.run("srun sh -c 'echo $SLURM_JOB_ID; exit 1' 2>/dev/null || true")
    await folder.ended(interactive)
    await folder.is_refused(interactive, "it was started by srun")


async def our_script_in_a_split_table(cluster, daemon):
    end = "echo $JOBTRAIL_INDEX; [ $1 != bad ]"
    folder = await Folder.make(cluster, daemon, "--time=7", "--exclude=n1", end=end)
    rows = "".join(f"{'bad' if row in (9, 10) else 'good'},{row} 'x\n" for row in range(11))
    words = "--each=-", f"--workdir={folder.path}", "--sample=1s", "--stdout={b}.out", "job.sh", "{a}", "{b}"
    _, array = await daemon.submit(*words, stdin=f"a,b\n{rows}".encode())
    await folder.ended(array, 3)
    await folder.run("rm job.sh")

    again = await folder.rerun(array, count=2)
    bad = sorted(line for line in folder.runs if "<bad>" in line)
    assert bad[::2] == bad[1::2] and bad[0].startswith("job.sh|<bad><10 'x>") and bad[0].endswith("|2 of 3 0 2 1")
    assert (folder.files / "10 'x.out").read_text() == "10\n"
    assert await folder.accounted(again, "Timelimit,NodeList") == "00:07:00|n2"
    assert len(list(folder.files.glob(f".jobtrail/*/{again}_*.journal"))) == 2


async def our_ranks_on_two_nodes(cluster, daemon):
    folder = await Folder.make(cluster, daemon)
    words = f"--workdir={folder.path}", "--nodes=all", "--tasks-per-node=2", "--memory=40M", "--env=GIVEN=x"
    [job] = await daemon.submit(*words, "--", "./job.sh", "a b", "")
    await folder.ended(job)
    assert await folder.accounted(await folder.rerun(job, "--memory=2x"), "NNodes,NCPUS,ReqMem") == "2|4|160M"
    assert len(set(folder.runs)) == 1 and folder.runs[0].startswith("job.sh|<a b><>|x|")


async def a_script_that_asks_for_its_path(cluster, daemon):
    end = "scontrol show job $SLURM_JOB_ID | grep Command= >>paths; exit 1"
    folder = await Folder.make(cluster, daemon, end=end)
    second = await folder.rerun(await folder.sbatch("$PWD/job.sh"))
    assert (folder.files / "paths").read_text().split() == [f"Command={folder.path}/job.sh"] * 2
    await folder.run("echo >>job.sh")
    await folder.is_refused(second, "asks Slurm for its own path")


async def test_jobs_that_the_controller_still_has(cluster, daemon):
    await cluster.configure("SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2,max_array_tasks=8")
    await daemon.start_with(cluster.source() + '[sources.slurm.submit]\ntime = "1h"\n')
    cases = [
        tasks_keep_their_indexes_and_their_array_s_size,
        wrapped_text_and_stdin,
        a_folder_that_can_t_be_written,
        a_request_that_was_changed_in_the_queue_stays,
        dependencies,
        what_can_t_be_reproduced,
        our_script_in_a_split_table,
        our_ranks_on_two_nodes,
        a_script_that_asks_for_its_path,
    ]
    await run_cases(cases, cluster, daemon)


async def a_script_at_its_path(cluster, daemon):
    folder = await Folder.make(cluster, daemon)
    kept, replaced = await folder.sbatch("-a 4-5 job.sh 17 in.txt", 2), await folder.sbatch("-J other ./job.sh")
    await folder.forgotten(kept)
    await folder.forgotten(replaced)
    second = await folder.rerun(f"{kept}_5", says="the environment is the login's")
    # The new file looks older than the job.
    await folder.run("sed 's/exit 1/exit 2/' job.sh >new; touch -d 2020-01-01 new; mv new job.sh")
    await folder.is_refused(replaced, "job.sh has changed since")
    await folder.run("rm job.sh")
    await folder.is_refused(replaced, "job.sh is gone")
    await folder.forgotten(second)
    await folder.rerun(second)
    assert folder.runs[3:] == [f"job.sh|<17><in.txt>||{folder.path}|{folder.path}|5 of 2 4 5 1"] * 2


async def text_that_only_the_line_has(cluster, daemon):
    folder = await Folder.make(cluster, daemon)
    wrapped = await folder.sbatch("""--wrap './job.sh -n "9  0"' --mem=50""")
    unclear, piped = await folder.sbatch("--wrap './job.sh -v'"), await folder.sbatch("<job.sh")
    for job in (wrapped, unclear, piped):
        await folder.forgotten(job)
    await folder.is_refused(unclear, "does not show where --wrap ends")
    await folder.is_refused(piped, "came on the stdin")
    await folder.rerun(wrapped)
    assert folder.runs[3:] == folder.runs[:1] and "<-n><9  0>" in folder.runs[0]


async def test_jobs_that_the_controller_has_forgotten(cluster, daemon):
    await cluster.configure("MinJobAge=2")
    await daemon.start_with(cluster.source())
    await run_cases([a_script_at_its_path, text_that_only_the_line_has], cluster, daemon)

    await cluster.as_root(STORE_SCRIPTS)
    await cluster.configure("AccountingStoreFlags=job_comment,job_script,job_env")
    folder = await Folder.make(cluster, daemon)
    array = await folder.sbatch("-D /tmp -a 0-1 job.sh", 2, before="GIVEN='two\n lines'")
    await folder.run("rm job.sh")
    await folder.forgotten(array)
    done = await daemon.cli("rerun", f"{array}_0")
    assert done.code == 0 and "login" not in done.stderr, done
    await folder.ended(done.stdout.strip())
    assert folder.runs[4:] == ["job.sh|<><>|two", f" lines|/tmp|{folder.path}|0 of 2 0 1 1"]


async def test_with_no_accounting_the_controller_s_record_serves(cluster_without_accounting, daemon):
    await daemon.start_with(cluster_without_accounting.source())
    folder = await Folder.make(cluster_without_accounting, daemon)
    job = await folder.sbatch("-J w -n2 -c2 -x n1 -t 5 --mem-per-cpu=70 -o 'o %j' --wrap './job.sh a'")
    again = await folder.rerun(job, says="Without accounting")
    [old], [new] = await folder.ended(job), await folder.ended(again)
    assert (new.request, new.layout, new.hosts, new.batch) == (old.request, old.layout, ["n2"], "w")
    assert (new.stdout, folder.runs[1:]) == (f"{folder.path}/o {again}", folder.runs[:1])
    await folder.is_refused(await folder.sbatch("job.sh a"), "its script may read arguments")


async def test_lookups_don_t_grow_a_lost_reply_doubles_nothing_and_a_reused_id_misleads_nobody(cluster, daemon):
    setup, calls = await cluster.count_commands()
    await daemon.start_with(cluster.source(setup, poll_interval="1h"))
    folder = await Folder.make(cluster, daemon)

    async def poll_until_ended(number, count=1):
        async def all_ended():
            await daemon.client.refresh()
            jobs = (await daemon.jobs(number)).values()
            return len(jobs) == count and all(job.ended_at for job in jobs)

        await eventually(all_ended, 180, 0.5)

    async def lookups(*ids):
        calls.write_text("")
        assert (await daemon.cli("rerun", "--dry-run", *ids)).code == 0
        return calls.read_text().split().count("scontrol")

    jobs = (await folder.run("for n in 1 2 3 4 5 6; do sbatch --parsable job.sh $n; done")).split()
    for job in jobs:
        await poll_until_ended(job)
    assert await lookups(jobs[0]) == await lookups(*jobs)

    program = calls.with_name("sbatch")
    program.write_text('#!/bin/sh\n/usr/bin/sbatch "$@" >/dev/null; echo "Socket timed out" >&2; exit 1\n')
    done = await daemon.cli("rerun", jobs[1])
    assert done.code == 0, done
    await poll_until_ended(done.stdout.strip())
    assert (await daemon.cli("rerun", jobs[1])).code == 1

    await folder.accounted(done.stdout.strip(), "JobID")
    await cluster.as_root(FORGET_JOBS)
    assert await cluster.submit("exit 3", "--time=9", "--chdir=/tmp", host="slurm-bob") == jobs[0]
    assert (await daemon.cli("rerun", jobs[0])).code == 0
    await eventually(lambda: len(folder.runs) == 8, 180, 0.3)
    assert sorted(line.split("|")[1][1] for line in folder.runs) == list("11223456")


async def test_what_sbatch_has_refused_is_not_run_beside_the_job_that_it_was_for(cluster, daemon):
    await daemon.start_with(cluster.source())
    folder = await Folder.make(cluster, daemon, "--job-name=big", "--mem=50")
    first = await folder.sbatch("job.sh")
    await folder.run("sbatch --mem=900G job.sh 2>&1 || true")
    assert (await daemon.cli("rerun", first, "--memory=900G")).code == 1

    async def has_both_refusals():
        return len(await daemon.jobs(batch="big", status="failed")) == 3

    await eventually(has_both_refusals, 180, 0.3)
    await folder.rerun("--batch=big", "--memory=80M", says="skipped: sbatch refused it")
    assert len(folder.runs) == 2
