"""What the poller and the controller make of a real OpenPBS's recorded answers."""

import re
import time
from pathlib import Path

import pytest

from monitor.cli.commands.report import _is_id
from monitor.model.checks import SiteUse
from monitor.model.control import Action, BulkAction, JobDescription, with_defaults
from monitor.model.errors import SourceError
from monitor.model.ids import id_parts
from monitor.model.records import Layout, Request
from monitor.schedulers.pbs import states
from monitor.schedulers.pbs.backend import BACKEND
from monitor.schedulers.pbs.id_lists import qdel_lists

MIB = 2**20
LAB = '[sources.lab]\nscheduler = "local"'
PAGE = Path(__file__).parents[3] / "docs" / "pbs.md"


def without(pattern):
    """Returns a change to a transcript that takes out the jobs whose ids match."""
    return lambda text: re.sub(rb"(?m)^Job Id: (%s)\.head.*\n" % pattern.encode(), b"", text)


async def test_jobs_that_have_not_ended_are_told_apart(pbs):
    jobs = await pbs.poll()

    assert {id: (job.status, job.reason) for id, job in jobs.items() if job.status != "running"} == {
        "5[1]": ("idle", None),
        "5[2]": ("idle", None),
        "6": ("held", "held by its owner"),
        "7": ("blocked", "Dependency"),
        "8": ("idle", "Can Never Run: Insufficient amount of resource: ncpus"),
        "9": ("suspended", None),
        "10": ("idle", "waiting for its start time"),
    }
    well = jobs["0"]
    assert (well.owner, well.batch, well.account, well.queue) == ("alice", "well", "physics", "workq")
    assert (well.workdir, well.stderr, well.hosts) == ("/home/alice/a, b", "/home/alice/a, b/well.e0", ["n1", "n2"])
    assert well.request == Request(cpus=4, memory_bytes=200 * MIB, wall_seconds=600)
    assert well.layout == Layout(nodes=2, tasks=4, cpus_per_task=1, memory_per_node_bytes=100 * MIB)
    assert jobs["1"].stderr == jobs["1"].stdout and jobs["5[2]"].stdout == "/home/alice/a, b/STDIN.o5.2"
    assert [call.split()[0] for call in pbs.calls()] == ["qstat", "qselect", "qstat", "qselect"]


async def test_each_end_is_told_apart(pbs):
    await pbs.poll()
    pbs.answer("jobs", "after")

    jobs = await pbs.poll()

    ended = {id: job for id, job in jobs.items() if job.ended_at}
    assert {
        id: (job.status, job.exit_code, job.signal, job.problem and job.problem.kind) for id, job in ended.items()
    } == {
        "0": ("completed", 0, None, None),
        "1": ("failed", 3, None, "exit_code"),
        "2": ("failed", None, 9, "signal"),
        "3": ("failed", None, None, "out_of_time"),
        "4": ("failed", None, None, "out_of_memory"),
        "5[0]": ("completed", 0, None, None),
        "5[1]": ("failed", 1, None, "exit_code"),
        "5[2]": ("removed", None, None, "by_user"),
        "6": ("removed", None, None, "by_user"),
        "7": ("removed", None, None, "dependency"),
        "9": ("removed", None, None, "by_user"),
    }
    assert [jobs[id].starts for id in ("0", "1", "5[2]", "6")] == [2, 1, 0, 0]
    assert jobs["4"].usage.memory_bytes > 40 * MIB and 0 < time.time() - jobs["0"].ended_at.timestamp() < 3600


async def test_a_subjob_that_ran_and_whose_record_was_purged_is_missing(pbs):
    await pbs.poll()
    pbs.answer("jobs", "after", lambda text: text.replace(b"\x1farray_index=0", b""))

    await pbs.poll()
    jobs = await pbs.poll()

    assert [jobs[id].status for id in ("5[0]", "5[2]")] == ["missing", "removed"]


async def test_a_job_that_cannot_be_read_spoils_no_other(pbs):
    def garbled(text):
        return re.sub(rb"(Job Id: (1|8)\.head.*?ctime=)", b"\\1\xff?", text) + b"noise\n"

    await pbs.poll()
    pbs.answer("jobs", "after", garbled)

    await pbs.poll()
    jobs = await pbs.poll()

    assert [jobs[id].status for id in ("1", "8", "2")] == ["missing", "idle", "failed"]


async def test_with_history_off_a_job_that_leaves_is_missing(pbs):
    pbs.answer("server", "server_without_history")
    await pbs.poll()
    pbs.answer("jobs", "before", lambda text: re.sub(rb"(5\[2\].*?job_state=)Q", rb"\1X", without("0|6")(text)))

    await pbs.poll()
    jobs = await pbs.poll()

    assert [jobs[id].status for id in ("0", "6", "5[2]", "1")] == ["missing", "missing", "missing", "running"]
    assert "history off" in pbs.snapshot.warning and not any(" -x" in call for call in pbs.calls())


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'qstat: cannot connect to server head (errno=15010)' >&2; exit 255", "The PBS server is down"),
        ("[ $1 = -B ] && exec cat server; head -n 2 jobs; kill -KILL $$", "qstat failed"),
        ("[ $1 = -B ] && exec cat server; head -n 2 jobs; echo 'qstat: End of File' >&2; exit 1", "End of File"),
    ],
)
async def test_an_answer_that_fails_or_is_cut_short_is_no_poll(pbs, script, message):
    pbs.program("qstat", f"[ $1 = --version ] && exec echo pbs_version = 23\n{script}")

    with pytest.raises(SourceError, match=message):
        await pbs.poll()


async def test_torque_is_recognised(pbs):
    pbs.program("qstat", "[ $1 = --version ] && echo 'Version: 6.1.2' >&2 && exit; echo 'invalid option' >&2; exit 2")

    with pytest.raises(SourceError, match=r"This is Torque 6\.1\.2, which is not supported"):
        await pbs.poll()


async def act(pbs, action, ids, **fields):
    """Returns an action's results, and the commands that changed something."""
    jobs = await pbs.poll()
    results = await pbs.controller.act(BulkAction(action=action, jobs=[jobs[id] for id in ids], **fields))
    return results, [call for call in pbs.calls() if not call.startswith(("qstat", "qselect"))]


@pytest.mark.parametrize(
    ("action", "ids", "calls"),
    [
        (Action.REMOVE, ["0", "5[0]", "5[1]", "5[2]"], ["qdel 5[].head", "qdel 0.head"]),
        (Action.REMOVE, ["5[1]", "5[2]", "6"], ["qdel 6.head", "qdel 5[1-2].head"]),
        (Action.HOLD, ["8", "5[0]", "5[1]", "5[2]"], ["qhold 8.head 5[].head", "qrerun 5[0].head"]),
        (Action.HOLD, ["5[1]"], []),
        (Action.RESUME, ["0", "9"], ["qsig -s resume 9.head"]),
    ],
)
async def test_an_action_reaches_only_the_jobs_that_were_chosen(pbs, action, ids, calls):
    assert (await act(pbs, action, ids))[1] == calls


async def test_a_release_changes_the_request_first(pbs):
    _, calls = await act(pbs, Action.RELEASE, ["6", "7"], request=Request(memory_bytes=2**30, wall_seconds=90))

    assert calls == ["qalter -l walltime=90,select=1:ncpus=1:mem=1024mb 6.head", "qrls -h u 6.head"]


async def test_a_running_job_that_cannot_be_requeued_is_left_with_no_hold(pbs):
    pbs.program("qrerun", 'echo "qrerun: Unauthorized Request  $1" >&2; exit 159')

    results, calls = await act(pbs, Action.HOLD, ["1"])

    assert results["1"].result == "failed" and "only an operator" in results["1"].detail and calls[-1] == "qrls 1.head"


async def test_nodes_are_listed_if_they_fit(pbs):
    pbs.answer("nodes", "nodes", lambda text: re.sub(rb"(Name=n2.*?state=)[\w-]+", rb"\1offline,down", text))

    async def nodes(**fields):
        listed = await pbs.controller.list_nodes(with_defaults(JobDescription(**fields), JobDescription()))
        return [(node.name, node.state) for node in listed]

    assert await nodes(cpus=4, options={"tasks_per_node": 2}) == [("n1", "mixed"), ("n2", "down")]
    assert await nodes(options={"exclude": "n1"}) == [("n2", "down")]
    assert await nodes(memory_bytes=5 * 2**30) == await nodes(extra=["-l select=1:bigmem=true"]) == []


@pytest.mark.parametrize(
    ("said", "state"),
    [
        ("free", "idle"),
        ("job-sharing", "mixed"),
        ("job-busy,resv-exclusive", "reserved"),
        ("initializing", "down"),
        ("something-new", "down"),
    ],
)
async def test_only_a_free_node_is_idle(pbs, said, state):
    pbs.answer("nodes", "nodes", lambda _: f"Name=n1\x1fstate={said}\x1fresources_available.ncpus=8\n".encode())

    [node] = await pbs.controller.list_nodes(with_defaults(JobDescription(), JobDescription()))

    assert node.state == state


async def test_with_no_partition_every_queue_s_nodes_are_listed(pbs):
    pbs.answer("nodes", "nodes", lambda text: text.replace(b"Mom=n2", b"queue=gpu"))
    pbs.answer("queues", "queues", lambda text: text + b"Queue: gpu\x1fqueue_type=Execution\x1fstarted=False\n")

    async def nodes(**options):
        listed = await pbs.controller.list_nodes(with_defaults(JobDescription(options=options), JobDescription()))
        return [(node.name, node.state) for node in listed]

    assert await nodes() == [("n1", "mixed"), ("n2", "drained")]
    assert await nodes(partition="workq") == [("n1", "mixed")]


async def test_a_request_too_large_to_store_is_unknown(pbs):
    pbs.answer("jobs", "before", lambda text: text.replace(b"List.mem=200mb", b"List.mem=99999999pb"))

    assert (await pbs.poll())["0"].request.memory_bytes is None


async def test_a_check_names_what_the_site_lacks(pbs):
    pbs.answer("server", "server_without_history")
    use = SiteUse(frozenset(["alice"]), "alice", 30, JobDescription(options={"partition": "long"}))

    server, history, submit = [result async for result in pbs.scheduler.check_site(use)]

    assert (server.verdict, history.verdict, submit.verdict) == ("ok", "warning", "failed") and "workq" in submit.text


@pytest.mark.parametrize(
    ("exit_status", "ending"),
    [(128, (128, None)), (137, (None, 9)), (255, (255, None)), (265, (None, 9)), (-1, (None, None))]
    + [(code, (code, None)) for code in (174, 180, 181)],
)
def test_an_exit_status_is_a_code_or_a_signal_or_neither(exit_status, ending):
    assert states.ending_of(exit_status)[2:] == ending


def test_ids_are_read_with_and_without_the_server():
    ids = {"12": None, "12.pbs-01": None, "12[]": None, "12[].a.org": None, "12[3]": 3, "12[3].a.org@b": 3}

    assert all(map(BACKEND.recognises_id, ids)) and not BACKEND.recognises_id("12.3")
    assert [id_parts(id) for id in ids] == [(12, index) for index in ids.values()]


def test_qdel_is_given_plain_jobs_apart_and_each_array_or_range_alone():
    calls = qdel_lists(["12[5].h", "13[].h", "12[1].h", "14.h", "12[2].h", "15[9].h"])

    assert list(map(list, calls)) == [["14.h"], ["13[].h"], ["12[1-2].h"], ["12[5].h"], ["15[9].h"]]
    assert calls[2]["12[1-2].h"] == ["12[1].h", "12[2].h"]


def test_the_page_has_each_state_and_each_negative_exit_status():
    page = PAGE.read_text()

    for state, status in states.STATES.items():
        assert re.search(rf"(?m)^\| (`\w`, )?`{state}`(, `\w`)? \| `{status}`", page), state
    for reason, statuses in states.NEGATIVE_STATUSES.items():
        assert f"| {', '.join(map(str, statuses))} | `failed` | `{reason}` |" in page


async def test_an_id_in_the_way_of_pbs_is_no_id_for_a_daemon_with_no_pbs(embedded, log):
    await embedded.start_with(f'[sources.local]\npoll_interval = "off"\nlogs = ["{log}"]\n{LAB}')

    for id in ("12.log", "local/12.log"):
        with pytest.raises(ValueError, match="not a job id"):
            await embedded.jobs(id)
    for ask in (embedded.client.job, embedded.client.why):
        with pytest.raises(ValueError, match="not a job id"):
            await ask("local/12.log")
    with pytest.raises(ValueError, match="not a job id"):
        await embedded.client.submit("true", source="lab", after_ok=["12.log"], dry_run=True)


def test_a_log_that_is_named_like_an_id_is_a_file_to_report(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name in ("12.log", "12"):
        (folder / name).touch()

    assert [_is_id(word) for word in ("12.log", "12", "12.head")] == [False, True, True]
