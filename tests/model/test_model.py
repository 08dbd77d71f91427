import dataclasses
import subprocess
import sys

import classad2
import htcondor2
import pytest

import monitor
from monitor import JobID, JobStatus
from tests.support.logs import CORPUS


def test_the_public_names():
    for_clients = {"BlockingClient", "Client", "Event", "Job", "JobID", "JobStatus", "Node", "Rejected", "Sink"}
    for_polls = {"Backend", "JobRecord", "QueuePoller", "Request", "SourceError"}
    for_control = {"Action", "Controller", "SubmitOption", "SubmitPlan", "SubmitResult", "UsageError", "act_and_verify"}
    for_reruns = {"RerunGroup", "RerunGroups", "RerunPlan"}
    assert {
        getattr(monitor, name).__name__ for name in monitor.__all__
    } == for_clients | for_polls | for_control | for_reruns
    assert not hasattr(monitor, "Poller")


def test_importing_the_package_imports_no_back_end_code():
    check = "import monitor, sys; sys.exit('monitor.schedulers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_ids_print_parse_and_sort_as_numbers():
    assert str(JobID(12, 3)) == "12.3"
    assert JobID.parse(" 012.003 ") == JobID("12", "3") == JobID(12, 3)
    assert sorted(map(JobID.parse, ["10.0", "9.10", "9.2"])) == [JobID(9, 2), JobID(9, 10), JobID(10, 0)]
    assert len({JobID(1, 0), JobID(1, 0), JobID(1, 1)}) == 2
    assert JobID(12, 3).id_for_cluster_ad() == JobID.parse("12.-1")


def test_an_id_is_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        JobID(1, 0).proc = 1


@pytest.mark.parametrize("text", ["", "12", "12.", "a.b", "1.2.3"])
def test_what_is_no_id_is_refused(text):
    with pytest.raises(ValueError, match="not a job id"):
        JobID.parse(text)


def test_ids_come_from_the_official_bindings_and_from_plain_mappings():
    assert JobID.from_job_ad(classad2.ClassAd({"ClusterID": 7, "procid": 2})) == JobID(7, 2)
    assert JobID.from_job_ad({"CLUSTERID": 7, "ProcId": 2}) == JobID(7, 2)
    event = next(htcondor2.JobEventLog(str(CORPUS / "success" / "job.log")).events(0))
    assert JobID.from_job_event(event) == JobID.from_job_event({"Cluster": 26, "Proc": 0}) == JobID(26, 0)


def test_a_status_is_its_name_and_takes_htcondors_codes():
    names = [
        "idle",
        "running",
        "removed",
        "completed",
        "held",
        "transferring_output",
        "suspended",
        "failed",
        "blocked",
        "preparing",
    ]
    assert [JobStatus(code) for code in range(1, 11)] == names
    assert JobStatus("2") is JobStatus("Running") is JobStatus.RUNNING
    assert JobStatus(100) == "unmaterialized"
    for unknown in (0, 11, "done", None):
        with pytest.raises(ValueError, match="not a valid JobStatus"):
            JobStatus(unknown)
