"""Reruns on a real OpenPBS, of batch scripts and of jobs that were submitted by hand."""

import pytest

from monitor.schedulers.pbs.backend import BACKEND
from monitor.schedulers.scheduler import Scheduler
from tests.support.cluster import run_cases

pytestmark = pytest.mark.parametrize("scheduler", ["pbs"])
MB = 1024**2


async def write_script(site, name, *directives):
    """Writes a script that notes each of its runs, and succeeds only as the subjob 2."""
    note = f"""printf '%s\\n' "$PBS_JOBNAME|$*|$GIVEN|$PBS_O_WORKDIR|$PBS_ARRAY_INDEX" >>{site.workdir}/{name}.runs"""
    lines = [*(f"#PBS {line}" for line in directives), note, 'echo out; [ "$PBS_ARRAY_INDEX" = 2 ]']
    await site.program(name, "\n".join(lines))


def runs(site, name):
    return (site.files / f"{name}.runs").read_text().splitlines()


async def rerun(site, *words):
    done = await site.cli("rerun", *words)
    assert done.code == 0, done
    return done.stdout.split()


async def scattered_subjobs_by_hand(site):
    await write_script(site, "array.sh", "-h", "-J 1-5", "-l mem=100mb", "-l walltime=500")
    first = await site.run(r"""GIVEN='a b,"c\d' qsub -f -V -N sweep -o "$PWD/my out^array_index^" array.sh""")
    await site.run(f"qrls '{first}'")
    await site.reach(first, "failed", "completed", "failed", "failed", "failed")
    failed = sorted(line for line in runs(site, "array.sh") if not line.endswith("|2"))

    odd, rest = await rerun(site, first, "--memory", "2x")
    new = await site.reach(odd, "failed", "failed") + await site.reach(rest, "failed", "failed")
    assert sorted(runs(site, "array.sh")[5:]) == failed and failed[0] == rf'sweep||a b,"c\d|{site.workdir}|1'
    assert {(job.request.memory_bytes, job.request.wall_seconds) for job in new} == {(200 * MB, 500)}
    assert {(site.files / name).read_text() for name in ("my out4", "my out4.try1")} == {"out\n"}

    await site.run("rm array.sh")
    [last] = await site.reach(await rerun(site, new[1].job), "failed")
    assert (runs(site, "array.sh")[9:], last.request.memory_bytes) == (failed[1:2], 200 * MB)


async def a_command_by_hand(site):
    await write_script(site, "command.sh")
    first = await site.run("""qsub -f -v "GIVEN='x,y'" -- "$PWD/command.sh" 'a  b' '<&'""")
    await site.reach(first, "failed")
    await site.reach(await rerun(site, first), "failed")
    assert runs(site, "command.sh") == [f"STDIN|a  b <&|x,y|{site.workdir}|"] * 2


async def what_can_t_be_reproduced(site):
    await write_script(site, "changed.sh")
    piped, changed = await site.run("echo false | qsub -f"), await site.run("qsub -f changed.sh")
    await site.reach([piped, changed], "failed", "failed")
    await site.run("sleep 1; echo >>changed.sh")
    done = await site.cli("rerun", piped, changed)
    assert (done.code, done.stdout) == (1, "") and "names no file" in done.stderr and "has changed since" in done.stderr


async def our_script_and_one_that_waits_for_it(site):
    await write_script(site, "ours.sh", "-l select=2:ncpus=1:mem=50mb")
    first = await site.submit("--extra=-h", "ours.sh")
    second = await site.submit("--after-ok", first, "--env", "GIVEN=x", "ours.sh", "a b")
    await site.run(f"rm ours.sh; qrls {first}")
    await site.reach([first, second], "failed", "removed")

    assert f"it has to wait for {first}" in (await site.cli("rerun", first, second, "--dry-run")).stdout
    await site.reach(await rerun(site, second), "failed")
    [job] = await site.reach(await rerun(site, first, "--memory", "2x"), "failed")
    assert (job.rerun_of, job.layout.nodes, job.request.memory_bytes) == (first, 2, 200 * MB)
    assert runs(site, "ours.sh") == [f"ours.sh|{given}|{site.workdir}|" for given in ("|", "a b|x", "|")]


async def test_scripts_and_jobs_that_are_not_ours_run_again(site):
    cases = scattered_subjobs_by_hand, a_command_by_hand, what_can_t_be_reproduced, our_script_and_one_that_waits_for_it
    await run_cases(cases, site)


async def test_a_policy_is_told_of_dependents_and_workflow_tools(site, connect):
    await site.program(".command.run", "exit 1")
    plain, awaited = await site.run("echo false | qsub -f"), await site.run("echo false | qsub -f -h")
    dependent = await site.run(f"echo true | qsub -f -W depend=afterok:{awaited}; qrls {awaited}")
    jobs = await site.reach([plain, awaited, dependent], "failed", "failed", "removed")
    [nextflow] = await site.reach(await site.run("qsub -f .command.run"), "failed")
    host = connect("pbs", site.testbed.ssh_config)
    found = await Scheduler(BACKEND, host, []).controller(host.for_control).retry_obstacles([*jobs[:2], nextflow])
    assert found == {jobs[1].job: f"job {jobs[2].job} depends on it", nextflow.job: "Nextflow submitted it"}
