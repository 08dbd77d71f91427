"""`jobtrail watch`, in a real terminal and in a pipe."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest

from monitor.cli.live.drawing import Canvas, draw_board
from monitor.engine.views.board_rows import make_row
from monitor.model.board import Board, BoardRow
from monitor.model.responses import SummaryGroup
from tests.support.api import assert_refused, lives
from tests.support.campaigns import OVER_MEMORY, over_memory
from tests.support.daemon import JOBTRAIL
from tests.support.logs import START, append, event, execute, now, released, submit, terminated, whole_life
from tests.support.recorded_schedd import ad

NOW = datetime(2026, 1, 10, tzinfo=UTC)


@pytest.mark.slow
async def test_it_follows_events_outlasts_a_restart_and_leaves_the_terminal_as_it_was(daemon, log, terminal):
    append(log, *(submit(f"1.{n}") + execute(f"1.{n}") for n in range(4)), over_memory("1.3"))
    await daemon.follow(log)
    await terminal.start("watch", "--socket", daemon.socket)
    await terminal.has(
        "^4 jobs: 1 held, 3 running$", r"^local/1 .* 0% - - 1 3 - \d+d", "^1 held over memory limit of 1 GB"
    )

    append(log, terminated("1.0"), terminated("1.1", code=3), released("1.3"))
    lines = await terminal.has(r"^local/1 .* 50% 1 1 - 1 1 ", "^1 failed exit 3$")
    assert not any("memory" in line for line in lines)

    await daemon.kill()
    await terminal.has("The daemon does not answer", "^local/1 .* 50%")
    append(log, terminated("1.2", code=3), execute("1.3", at=11), terminated("1.3", at=12))
    await daemon.start()
    lines = await terminal.has(r"^local/1 .* 100% 2 2 - - - 4 ended$", "^2 failed exit 3$")
    assert not any("daemon" in line for line in lines)

    await terminal.tmux("send-keys", "q")
    await terminal.has("^ended with 0$", "^local/1 .* 100%")
    assert await terminal.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"
    await terminal.tmux("send-keys", "echoed")
    await terminal.has("^echoed$")


@pytest.mark.slow
async def test_late_labels_an_outage_and_a_resize(daemon, log, schedd, terminal):
    append(log, submit("1.0"), submit("2.0"), execute("2.0"), over_memory("2.0"))
    await daemon.start(log, "--poll-interval", "1h")
    await terminal.start("watch", "--batch", "scan*", "--socket", daemon.socket)
    await terminal.has("^No jobs.$")

    named = {"submitted": START, "JobBatchName": "scan [b]\x1b[2J"}
    schedd.answer(queue=[ad("1.0", **named), ad("2.0", 5, entered=START + 5, HoldReason=OVER_MEMORY, **named)])
    await daemon.client.refresh()
    await terminal.has(r"^scan \[b\]\\x1b\[2J .* 0% - - 1 - 1 ", "^1 held over memory")

    schedd.script("condor_q", "echo no schedd >&2; exit 1")
    await daemon.client.refresh()
    await terminal.has("local is down")

    await terminal.tmux("resize-window", "-x", 40, "-y", 8)
    await terminal.has(r"^BATCH DONE FAILED HELD RUN$", r"^scan.* - - 1 -$", "^down. .*no schedd", "q quits")
    await terminal.tmux("send-keys", "C-c")
    await terminal.has("ended with 130$")


@pytest.mark.slow
async def test_in_a_pipe_it_prints_each_change_and_ends_with_the_jobs(embedded, log):
    append(log, submit("1.0"), execute("1.0"), submit("2.0"))
    await embedded.follow(log)
    command = JOBTRAIL, "watch", "1", "--socket", str(embedded.socket)
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    async with asyncio.timeout(60):
        await process.stdout.readuntil(b"1 job: 1 running")
        append(log, terminated("1.0"))
        rest, _ = await process.communicate()

    assert process.returncode == 0 and rest.isascii() and b"\x1b" not in rest
    assert re.search(rb"local/1 +#{20} 100% .* done\n$", rest)
    assert_refused(await embedded.cli("watch", "99"), 4, "99")


async def test_rate_time_left_and_jobs_that_a_factory_has_yet_to_make(daemon, log, schedd):
    began = now() - 600
    append(
        log,
        event(35, "Cluster submitted", "1.-1", began - 5),
        *(whole_life(f"1.{n}", began + 6 * n) for n in range(101)),
    )
    schedd.answer(factories=[ad("1.0", TotalSubmitProcs=301, JobMaterializeNextProcId=101) | {"ProcId": -1}])
    await daemon.start(log)
    await daemon.client.refresh()
    [board] = (await daemon.cli("watch", "--once", "--json", "--by", "cluster")).records
    [row] = board["rows"]

    assert row["counts"] == {"completed": 101, "unmaterialized": 200}
    assert row["ends_per_hour"] == pytest.approx(600, rel=0.2) and row["seconds_left"] == pytest.approx(1200, rel=0.2)


@pytest.mark.slow
async def test_a_dag_goes_by_its_dagman_job_and_its_id_brings_in_its_nodes(daemon, schedd):
    nodes = [ad("2.0", 4, ExitCode=1, DAGManJobId=1), ad("3.0", 4, ExitCode=0, DAGManJobId=1)]
    schedd.answer(queue=[ad("1.0", 2, START), ad("9.0")], history=nodes)
    await daemon.start()

    async def row():
        await daemon.client.refresh()
        _, _, _, line, _, cause = (await daemon.cli("watch", "1", "--once")).stdout.splitlines()
        assert cause.endswith("exit 1")
        return " ".join(line.split())

    assert re.fullmatch(r"local/1.0 #+x+ \? 1 1 - - - 2 .*\?", await row())
    schedd.answer(queue=[], history=[ad("1.0", 4, START, ExitCode=0), *nodes])
    assert (await row()).endswith(" 2 done")


async def test_active_rows_come_first_and_the_rest_are_counted(embedded, log, terminal):
    append(log, *(lives(1, cluster, at=cluster) for cluster in range(1, 60)), submit("100.0"), submit("99.0"))
    await embedded.follow(log)
    await terminal.start("watch", "--by", "cluster", "--socket", embedded.socket)
    lines = await terminal.has(r"^and \d+ more, 0 of them active$", "q quits")
    assert [line.split()[0] for line in lines[3:7]] == ["local/99", "local/100", "local/59", "local/58"]


def test_the_rate_goes_by_recent_ends_and_held_jobs_are_not_waited_for():
    def group(counts, minutes):
        first = NOW - timedelta(minutes=minutes)
        return SummaryGroup(name="a", total=sum(counts.values()), counts=counts, changed_at=NOW, first_ended_at=first)

    whole = group({"completed": 61, "idle": 30, "held": 500}, 600)
    assert make_row(whole, None, None, NOW).seconds_left == 300 * 60
    assert make_row(whole, group({"completed": 31}, 10), None, NOW).seconds_left == 10 * 60
    assert make_row(group({"completed": 1, "idle": 30}, 600), None, None, NOW).seconds_left is None


@pytest.mark.parametrize("height", [1, 2, 5, 8, 24])
def test_it_fits_any_terminal(height):
    counts = dict.fromkeys(["completed", "failed", "removed", "missing", "held", "suspended", "running", "idle"], 1)
    counts |= {"unmaterialized": 100_000, "newer": 3}
    rows = [BoardRow(name="宽字符" * n, total=100_011, counts=counts, changed_at=NOW) for n in range(1, 30)]
    board = Board(counts=counts, rows=rows, holds={f"cause {n} " * 20: 1 for n in range(9)})
    for width in range(1, 160, 3):
        lines = draw_board(board, Canvas(width, height, True), ["down " * 50])
        assert len(lines) <= height and max(line.cell_len for line in lines) <= width
