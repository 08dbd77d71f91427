"""What is asked of qsub, and what the job's script does when it is run as PBS would run it."""

import os
import shlex
import time

import pytest

from monitor.model.control import JobDescription, SubmitContext, with_defaults
from monitor.model.errors import UsageError
from monitor.model.records import Job
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime
from monitor.schedulers.controller import OnlyQueueSearched
from monitor.schedulers.pbs import end_files, states
from monitor.schedulers.pbs.tools import PbsTools
from tests.support.daemon import run_command

MIB = 2**20
NO_DEFAULTS = JobDescription()


def context_in(folder):
    (folder / "k").mkdir(exist_ok=True)
    return SubmitContext(key="k", workdir=str(folder), folder=f"{folder}/k", user="alice", time=time.time())


async def submit(pbs, script=None, defaults=NO_DEFAULTS, **fields):
    """Runs the plan for a script or for `true`, and returns its output and the words of each qsub and qrls."""
    pbs.program("qsub", 'echo "$((19 + $(grep -c ^qsub calls))).head"')
    if script:
        (pbs.folder / "job.pbs").write_text(script)
    description = JobDescription(**({"file": "job.pbs"} if script else {"command": ["true"]}) | fields)
    context = context_in(pbs.folder)
    plan = await pbs.controller.plan_submit(with_defaults(description, defaults), context)
    for name, content in plan.files.items():
        (pbs.folder / "k" / name).write_bytes(content)
    done = await run_command("sh", "-c", f"cd {shlex.quote(context.workdir)}; {plan.script}")
    assert done.code == 0, done
    return done.stdout, [call.split() for call in pbs.calls() if call.startswith(("qsub", "qrls"))]


def values_of(words, option):
    return [words[place + 1] for place, word in enumerate(words) if word == option]


@pytest.mark.parametrize(
    ("script", "fields", "resources"),
    [
        (None, {"memory_bytes": MIB + 1, "wall_seconds": 90}, ["walltime=90", "select=1:ncpus=1:mem=2mb"]),
        (
            None,
            {"nodes": 2, "tasks": 5, "cpus": 2, "gpus": 2},
            ["select=1:ncpus=6:mpiprocs=3:ngpus=1+1:ncpus=4:mpiprocs=2:ngpus=1", "place=scatter"],
        ),
        (
            None,
            {"options": {"nodelist": "n1,n2", "exclusive": True}},
            ["select=1:ncpus=1:host=n1+1:ncpus=1:host=n2", "place=scatter:exclhost"],
        ),
        (None, {"nodes": "all"}, ["select=2:ncpus=1", "place=scatter"]),
        ("#PBS -l select=2:ncpus=4:mem=1gb\n", {"memory_bytes": MIB}, ["select=2:ncpus=4:mem=1mb"]),
        (None, {"nodes": "all", "tasks": 1}, ["select=1:ncpus=1:mpiprocs=1"]),
        ("#PBS -l select=2:mpiprocs=4\n", {"tasks": 1}, ["select=1:ncpus=1:mpiprocs=1"]),
        ("#!/bin/sh\n  #PBS -l select=2\n#PBS -l select=3\n", {"cpus": 2}, ["select=2:ncpus=2"]),
        ("#!/bin/sh\n:\n#PBS -N a \\\n -l select=2\n", {"cpus": 2}, ["select=2:ncpus=2"]),
        ("#PBS -l ncpus=4,mem=1gb\n", {"memory_bytes": MIB}, ["ncpus=4", "mem=1mb"]),
    ],
)
async def test_flags_become_resources(pbs, script, fields, resources):
    _, [qsub] = await submit(pbs, script, **fields)

    assert values_of(qsub, "-l") == resources


async def test_defaults_give_way_to_a_script_which_goes_to_qsub_as_it_is(pbs):
    defaults = JobDescription(wall_seconds=60, memory_bytes=MIB, cpus=2, account="a", options={"partition": "workq"})

    _, [qsub] = await submit(pbs, "#!/bin/sh\n#PBS -A b -l walltime=5,select=1:mem=1gb\n#PBS -v X=1\n", defaults)

    assert [values_of(qsub, option) for option in ("-A", "-q", "-l")] == [[], ["workq"], ["select=1:ncpus=2:mem=1gb"]]
    assert qsub[-2:] == ["X=1,JOBTRAIL_INDEX=0,JOBTRAIL_SUBMIT=k:0", "./job.pbs"]


@pytest.mark.parametrize(
    ("script", "fields", "message"),
    [
        (None, {"extra": ["-W block=true"]}, "does not reply with an id"),
        (None, {"extra": ["--qos=long"]}, "as options of qsub"),
        (None, {"options": {"partition": "q@other"}}, "the server other"),
        (None, {"options": {"exclude": "n1"}}, "--exclude needs --nodes idle"),
        (None, {"nodes": "idle"}, "0 of the 2 nodes"),
        (None, {"after_ok": ["5[1]"]}, r"only for all of 5\[\]"),
        (None, {"after_ok": ["77"]}, "no longer knows"),
        ("#PBS -l nodes=2:ppn=4\n", {"cpus": 2}, "select statement"),
        (None, {"options": {"nodelist": "n1", "exclude": "n1"}}, "leaves none"),
        (None, {"options": {"nodelist": "n[1-2]"}}, "no node"),
        ("#!/bin/sh\n#PBS -N a \\\n -l select=2\n", {"count": 2}, "on one line"),
        ("#!/bin/sh\n:\n#PBS -N a\n", {"count": 2}, "colon"),
        ("#!/bin/sh\r\n", {}, "dos2unix"),
    ],
)
async def test_what_pbs_cannot_do_is_refused(pbs, script, fields, message):
    with pytest.raises(UsageError, match=message):
        await submit(pbs, script, **fields)


@pytest.mark.parametrize("nodes", [2, "idle"])
async def test_default_nodes_give_way_to_the_user_s_own_layout(pbs, nodes):
    defaults, own = JobDescription(nodes=nodes), "-l select=3:ncpus=1 -l place=pack"

    for script, fields in (f"#PBS {own}\n", {}), (None, {"extra": [own]}):
        _, [qsub] = await submit(pbs, script, defaults, **fields)
        assert set(values_of(qsub, "-l")) <= {"select=3:ncpus=1", "place=pack"}


@pytest.mark.parametrize("resources", ["select=2:mpiprocs=2", "nodes=2:ppn=2"])
async def test_a_script_that_names_its_number_of_tasks_is_told_it(pbs, resources):
    await submit(pbs, f"#!/bin/sh\n#PBS -l {resources}\necho $JOBTRAIL_TASKS\n")
    (pbs.folder / "hosts").write_text("n1\nn1\nn2\nn2\n")

    done = await run_command(
        "sh", pbs.folder / "k" / "job.sh", env=os.environ | {"PBS_NODEFILE": f"{pbs.folder}/hosts"}
    )

    assert done.stdout == "4\n"


async def test_a_large_request_is_held_until_all_its_arrays_are_in(pbs):
    pbs.answer("server", "server", lambda text: text.replace(b"max_array_size=10000", b"max_array_size=3"))

    output, (*arrays, release) = await submit(pbs, count=7, max_running=2, after_ok=["1"])

    assert [values_of(qsub, "-J") for qsub in arrays] == [["0-2%2"], ["3-5%2"], []] and all("-h" in q for q in arrays)
    assert values_of(arrays[2], "-W") == ["depend=afterok:1.head,afterany:20[]:21[]"]
    assert "JOBTRAIL_INDEX=6," in values_of(arrays[2], "-v")[0] and release == ["qrls", "20[]", "21[]", "22"]
    result = await pbs.controller.read_submitted(context_in(pbs.folder), output.encode())
    assert (result.clusters, result.first_rows) == ([20, 21, 22], [0, 0, 6])
    assert [ad.job for ad in result.ads] == ["20[0]", "20[1]", "20[2]", "21[3]", "21[4]", "21[5]", "22"]


async def test_a_job_is_found_by_its_key_and_by_no_longer_one(pbs):
    await submit(pbs)

    async def found(transcript, mark):
        pbs.answer("jobs", transcript, lambda text: text.replace(b"TOKEN=secret", b"JOBTRAIL_SUBMIT=" + mark))
        result = await pbs.controller.find_submitted(context_in(pbs.folder))
        return result and result.clusters

    assert await found("before", b"k:0") == [6]
    assert await found("before", b"k2:0") is None
    # By then it has been deleted while it was held.
    assert await found("after", b"k:0") is None

    pbs.answer("server", "server_without_history")
    with pytest.raises(OnlyQueueSearched):
        await pbs.controller.find_submitted(context_in(pbs.folder))


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("true", ("completed", 0, None)),
        ("exit 3", ("failed", 3, None)),
        ("kill -KILL $$", ("failed", None, 9)),
        ("trap '' TERM; kill $PPID", ("removed", None, None)),
    ],
)
async def test_with_history_off_a_job_writes_its_output_and_its_own_end(pbs, line, ending):
    pbs.answer("server", "server_without_history")
    await submit(pbs, command=["sh", "-c", f"echo $JOBTRAIL_INDEX $PWD; {line}"], count=3)
    job = Job(source="pbs", job="20[2]", submission="", status=JobStatus.IDLE, since=to_datetime(time.time() - 1))
    of_pbs = {"PBS_JOBID": "20[2].head", "PBS_ARRAY_INDEX": "2", "JOBTRAIL_INDEX": "0"}

    await run_command("sh", pbs.folder / "k" / "job.sh", env=os.environ | of_pbs)

    tools = PbsTools(pbs.controller.tools)
    [record] = await end_files.read(tools, await tools.server(), [job])
    assert (record.status, record.exit_code, record.signal) == ending
    assert (pbs.folder / "k" / "20_2.out").read_text() == f"2 {pbs.folder}\n"


async def test_with_history_off_a_job_says_that_it_could_not_open_its_output(pbs):
    pbs.answer("server", "server_without_history")
    await submit(pbs, stdout="/proc/none/out")
    job = Job(source="pbs", job="20", submission="", status=JobStatus.IDLE, since=to_datetime(time.time() - 1))

    await run_command("sh", pbs.folder / "k" / "job.sh", env=os.environ | {"PBS_JOBID": "20.head"})

    tools = PbsTools(pbs.controller.tools)
    [record] = await end_files.read(tools, await tools.server(), [job])
    assert (record.status, record.reason) == ("failed", states.NO_FILES)
