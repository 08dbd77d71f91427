"""Reruns and releases from recorded ads, for what a real schedd won't do on demand."""

import getpass
import time
from datetime import UTC, datetime

import pytest

from monitor.hosts.programs import SchedulerPrograms
from monitor.model.control import Action, BulkAction
from monitor.model.errors import SourceError
from monitor.model.records import Job, Request
from monitor.model.reruns import OldJob
from monitor.model.status import JobStatus
from monitor.schedulers.htcondor.control.controller import CondorController
from monitor.schedulers.tools import SchedulerTools
from tests.support.recorded_schedd import RecordedSchedd, ad

NOW = int(time.time())


@pytest.fixture
def recorded(folder):
    return RecordedSchedd(folder / "schedd")


@pytest.fixture
async def controller(recorded, connect):
    programs = SchedulerPrograms("condor_q", f"PATH={recorded.folder}:$PATH", "")
    return CondorController(SchedulerTools(programs, connect().for_control))


def job(name, status=JobStatus.FAILED):
    at = datetime.fromtimestamp(NOW, UTC)
    return Job(source="ap", job=name, submission="1", status=status, since=at, submitted_at=at, owner=getpass.getuser())


def long_ad(name, submitted=NOW, ended=NOW + 5, **more):
    cluster, proc = name.split(".")
    usual = {"ClusterId": cluster, "ProcId": proc, "QDate": submitted, "EnteredCurrentStatus": ended, "JobUniverse": 5}
    attributes = usual | {"Owner": f'"{getpass.getuser()}"', "Iwd": '"/"', "Cmd": '"/bin/sh"'} | more
    return "".join(f"{key} = {value}\n" for key, value in attributes.items()).encode() + b"\n"


async def test_a_job_is_missing_unless_its_own_ad_and_files_are_there(recorded, controller):
    history = [
        long_ad("1.0", submitted=NOW + 600, ended=NOW + 700, Args='"later"'),
        long_ad("1.0", Args='"this"'),
        long_ad("1.0", submitted=NOW - 600, ended=NOW, Args='"earlier"'),
        long_ad("2.0", submitted=NOW + 600, ended=NOW + 700),
        long_ad("3.0", submitted=NOW - 600, ended=NOW - 500),
        long_ad("4.0", Owner='"somebody-else"'),
        long_ad("6.0", Cmd='"/no/such/program"'),
        long_ad("7.0", Cmd='"/on/the/node"', TransferExecutable="false", TransferInput='"osdf://a/b, $$(Arch).so"'),
        long_ad("8.0", Note='"$$$(Process)"'),
        long_ad("9.0", JobUniverse=9),
        long_ad("10.0", DAGManJobId=3),
    ]
    recorded.answer(history=b"".join(history))
    answer = await controller.group_reruns([OldJob(job=job(f"{cluster}.0")) for cluster in range(1, 11)])
    assert answer.missing == {
        **dict.fromkeys(["2.0", "3.0", "4.0", "5.0"], "the schedd's history no longer has its record"),
        "6.0": "its executable /no/such/program is gone",
        "8.0": "its attribute Note has text that a submit file can't hold",
        "9.0": "it is of the grid universe, so submit it anew",
    }
    assert list(answer.skipped) == ["10.0"]
    [group] = answer.groups
    assert [(each.id, each.text("Args")) for each in group.ads] == [("1.0", "this"), ("7.0", "")]


async def test_a_new_figure_replaces_the_steps_of_a_retry_and_a_fixed_limit_gets_a_warning(recorded, controller):
    limits = {"PeriodicRemove": "RemoteWallClockTime > 60", "PeriodicHold": "MemoryUsage > RequestMemory"}
    steps = {"TransformOnEvict": '"RequestMemory RequestDisk"', "RetryRequestMemoryIndex": 1}
    recorded.answer(history=long_ad("1.0", Requirements="true", ChirpMass=3, **limits, **steps))
    request = Request(memory_bytes=2**32, wall_seconds=600, gpus=1)
    answer = await controller.group_reruns([OldJob(job=job("1.0"), request=request)])
    assert answer.warnings == [
        "A job's own periodic_remove has a limit that --time does not change: RemoteWallClockTime > 60."
    ]
    [new] = answer.groups[0].ads
    assert (new.number("RequestMemory"), new.text("TransformOnEvict")) == (4096, "RequestDisk")
    assert "TARGET.GPUs >= RequestGPUs" in new.expression("Requirements")
    assert "ChirpMass" in new and "RetryRequestMemoryIndex" not in new


async def test_output_that_a_match_or_a_remap_has_named_is_found(recorded, controller):
    names = {"Out": '"out.$$(OpSys)"', "MATCH_EXP_Out": '"out.LINUX"', "Err": '"err"'}
    recorded.answer(history=long_ad("1.0", TransferOutputRemaps='"a=b; err = /logs/err"', **names))
    answer = await controller.group_reruns([OldJob(job=job("1.0"))])
    assert answer.other_outputs == {"1.0": ["/out.LINUX", "/err", "/logs/err"]}
    assert "MATCH_EXP_Out" not in answer.groups[0].ads[0]


async def test_a_history_that_fails_is_not_taken_for_an_empty_one(recorded, controller):
    recorded.script("condor_history", "echo 'Failed to connect' >&2; exit 1")
    with pytest.raises(SourceError, match="condor_history failed: Failed to connect"):
        await controller.group_reruns([OldJob(job=job("1.0"))])


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 10_000])
async def test_any_number_of_held_jobs_are_checked_raised_and_released_in_four_commands(recorded, controller, count):
    jobs = [job(f"{1 + number % 5}.{number}", JobStatus.HELD) for number in range(count)]
    recorded.answer(queue=b"".join(long_ad(each.job) for each in jobs))
    assert await controller.retry_obstacles(jobs) == {}
    recorded.answer(queue=[ad(each.job, 5, NOW) for each in jobs])
    recorded.script("condor_qedit", "true")
    recorded.script("condor_release", "shift; printf 'job_%s = 1\\n' \"$@\" | tr . _")
    results = await controller.act(BulkAction(action=Action.RELEASE, jobs=jobs, request=Request(memory_bytes=2**32)))
    assert [results[each.job].result for each in jobs] == ["done"] * count
    assert [call.split()[0] for call in recorded.calls] == ["condor_q", "condor_q", "condor_qedit", "condor_release"]
    assert recorded.calls[2].split()[1:] == [*(each.job for each in jobs), "RequestMemory=4096"]


async def test_a_spooled_job_whose_files_were_fetched_is_rerun_only_if_its_folder_is_still_known(recorded, controller):
    fetched = {"Iwd": '"/spool/1"', "SUBMIT_Iwd": "strcat(JobtrailFetchedTo)", "Cmd": '"sh"', "SUBMIT_Cmd": '"/bin/sh"'}
    folders = {"1.0": '"/bin/.jobtrail/spool"', "2.0": '"/of/another/job/.jobtrail/spool"'}
    recorded.answer(history=b"".join(long_ad(name, JobtrailFetchedTo=to, **fetched) for name, to in folders.items()))
    answer = await controller.group_reruns([OldJob(job=job(name)) for name in folders])
    assert [(group.workdir, group.is_spooled) for group in answer.groups] == [("/bin", True)]
    assert answer.missing == {"2.0": "since its files were fetched, its ad no longer names the folder it came from"}
