"""What the parser takes from each kind of event, in each format and each version's words."""

from datetime import UTC

import pytest

from monitor.model.records import Request, Usage
from monitor.schedulers.htcondor.log.framing import frames
from monitor.schedulers.htcondor.log.parser import decode
from monitor.schedulers.htcondor.log.timestamps import readings
from tests.support.log_formats import ad, as_json, as_xml
from tests.support.logs import CORPUS, START, event, execute, submit, terminated
from tests.support.parsing import CORPUS_LOGS, jobs, only, read

KIB, MIB = 1024, 1024 * 1024
RUN_FIGURES = (
    "\t\tUsr 0 00:01:00, Sys 0 00:00:02  -  Run Remote Usage\n\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Local Usage\n"
    "\t11  -  Run Bytes Sent By Job\n\t22  -  Run Bytes Received By Job"
)
each_ad_format = pytest.mark.parametrize("written", [as_json, as_xml])


@pytest.fixture
def htcondor2(monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    return pytest.importorskip("htcondor2")


def ending(*table):
    return event(5, "Job terminated.\n\t(1) Normal termination (return value 0)\n" + "\n".join(table))


def test_the_official_reader_agrees_on_the_job_code_and_time_of_every_recorded_event(htcondor2, tmp_path):
    compared = 0
    for path in CORPUS_LOGS:
        data = path.read_bytes()
        found = list(frames(data))
        assert all(frame.whole for frame in found), path
        # It takes a file to be all in the format of its first event, so it gets each format on its own.
        for kind in {frame.opening.lastgroup for frame in found}:
            chosen = [frame for frame in found if frame.opening.lastgroup == kind]
            is_mixed = len(chosen) < len(found)
            part = tmp_path / "part.log"
            text = b"".join(data[frame.begin : frame.end] + b"\n" for frame in chosen) if is_mixed else data
            # It raises at a byte that is not UTF-8.
            part.write_bytes(text.decode(errors="replace").encode())
            with htcondor2.JobEventLog(str(part)) as log:
                theirs = [(int(event.type), event.cluster, event.proc, event.timestamp) for event in log.events(0)]
            # It gives a date with no year the current one.
            latest = max(time for *_, time in theirs)
            ours = [decode(data, frame) for frame in chosen]
            assert [(*event[:3], int(readings(event.stamp, UTC, latest)[0])) for event in ours] == theirs, path
            compared += len(ours)
    assert compared > 500


def test_every_code_that_the_official_bindings_name_is_known(htcondor2):
    codes = {int(kind) for kind in htcondor2.JobEventType if 0 <= kind < 1000}
    assert codes >= set(range(47))
    log = b"".join(terminated() if code == 5 else event(code, "Some wording") for code in codes | {47, 100, 111})
    reading = read(log)
    assert (reading.damage, reading.state.events) == ([], len(codes | {47, 100, 111}))


@pytest.mark.parametrize("code", sorted(set(range(49)) - {0, 1, 4, 5, 7, 9, 10, 11, 12, 13, 14, 24}))
def test_a_code_that_is_no_change_of_status_leaves_a_running_job_running(code):
    (job,) = jobs(
        submit() + execute() + event(code, "Job terminated.\n\t(1) Normal termination (return value 0)", at=3)
    )
    assert (job.status, job.exit_code) == ("running", None)


def test_an_event_with_nothing_after_its_time_is_still_an_event():
    assert only(b"043 (001.000.000) 2026-01-10 12:00:00\n\tBytes: 5\n...\n").code == 43


def test_text_xml_and_json_can_be_mixed_in_one_file():
    end = ad(5, time="2026-01-10T12:00:09", TerminatedNormally=True, ReturnValue=3)
    start = ad(1, time="2026-01-10T12:00:01", SlotName="slot1@n7", ExecuteProps={"Cpus": 1})
    (job,) = jobs(submit() + as_xml(start) + event(6, "Image size of job updated: 1", at=2) + as_json(end))
    assert (job.status, job.exit_code, job.hosts, job.usage.wall_seconds) == ("failed", 3, ["n7"], 8)


def test_the_header_and_footer_of_an_xml_document_are_no_damage():
    head = b'<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'
    assert only(head + as_xml(ad(0)) + b"</classads>\n").code == 0


def test_the_notes_of_a_text_submit_event_give_batch_and_node():
    notes = r'[ DAGNodeName = "fit; [2]"; DAGManJobId = 7; JobBatchName = "say \"caf\303\251\"\t\\" ]'
    assert only(submit(notes=notes + "\n    the user's own note")).labels == {
        "node": "fit; [2]",
        "batch": 'say "café"\t\\',
    }


@each_ad_format
def test_the_notes_of_a_submit_ad_give_batch_and_node(written):
    notes = {"JobBatchName": "a <b> & {c}", "DAGNodeName": "fit"}
    assert only(written(ad(0, StructuredNotes=notes))).labels == {"batch": "a <b> & {c}", "node": "fit"}


@pytest.mark.parametrize(
    "log", [submit(notes="DAG Node: fit"), *(written(ad(0, LogNotes="DAG Node: fit")) for written in (as_json, as_xml))]
)
def test_older_versions_name_the_node_in_a_plain_note(log):
    assert only(log).labels == {"node": "fit"}


@each_ad_format
def test_an_ad_gives_the_same_end_as_text(written):
    text = event(
        5,
        "Job terminated.\n\t(0) Abnormal termination (signal 11)\n\t(1) Corefile in: /tmp/core-1\n"
        "\t\tUsr 0 00:00:01, Sys 0 00:00:01  -  Run Remote Usage\n"
        "\t\tUsr 1 02:03:04, Sys 0 00:00:06  -  Total Remote Usage\n"
        "\t1  -  Run Bytes Sent By Job\n\t10  -  Total Bytes Sent By Job\n\t20  -  Total Bytes Received By Job\n"
        "\tPartitionable Resources :    Usage  Request Allocated \n"
        "\t   Cpus                 :     0.98        2         2 \n"
        "\t   Disk (KB)            :       30     1024      2048 \n"
        "\t   Memory (MB)          :        5       64       128 ",
    )
    end = ad(
        5,
        TerminatedNormally=False,
        TerminatedBySignal=11,
        TotalRemoteUsage="Usr 1 02:03:04, Sys 0 00:00:06",
        SentBytes=1.0,
        TotalSentBytes=10.0,
        TotalReceivedBytes=20.0,
        DiskUsage=30,
        MemoryUsage=5,
        RequestCpus=2,
        RequestDisk=1024,
        RequestMemory=64,
        RunRemoteUsage="Usr 0 00:00:01, Sys 0 00:00:01",
    )
    seen = only(text)
    assert seen == only(written(end))
    assert (seen.status, seen.signal, seen.exit_code) == ("failed", 11, None)
    assert seen.usage == Usage(
        cpu_seconds=93790, memory_bytes=5 * MIB, disk_bytes=30 * KIB, sent_bytes=10, received_bytes=20
    )
    assert seen.request == Request(cpus=2, memory_bytes=64 * MIB, disk_bytes=MIB)


@each_ad_format
def test_a_hold_in_an_ad_has_its_reason_and_codes(written):
    seen = only(written(ad(12, HoldReason='no "x"\n</c>\n}', HoldReasonCode=13, HoldReasonSubCode=2)))
    assert (seen.reason, seen.hold_code, seen.hold_subcode) == ('no "x"\n</c>\n}', 13, 2)


@each_ad_format
def test_a_negative_exit_code_is_a_failure_and_a_negative_size_is_unknown(written):
    seen = only(written(ad(5, TerminatedNormally=True, ReturnValue=-2, MemoryUsage=-1)))
    assert (seen.status, seen.exit_code, seen.usage) == ("failed", -2, Usage())


def test_an_empty_cell_of_the_resource_table_is_unknown_and_shifts_nothing():
    seen = only(
        ending(
            "\tPartitionable Resources :    Usage  Request Allocated ",
            "\t   Cpus                 :                 4         8 ",
            "\t   Disk (KB)            :       12               2048 ",
            "\t   GPUs                 :                           1 ",
            "\t   Memory (MB)          :                64       128 ",
        )
    )
    assert (seen.usage, seen.request) == (Usage(disk_bytes=12 * KIB), Request(cpus=4, memory_bytes=64 * MIB))


@pytest.mark.parametrize("gpus", ["GPUs", "Gpus (Average)"])
def test_gpus_are_read_beside_a_sites_own_rows_and_the_assigned_column(gpus):
    seen = only(
        ending(
            "\tPartitionable Resources :      Usage  Request Allocated Assigned",
            "\t   Cpus                 :       1.50        2         2 ",
            f'\t   {gpus:20} :       0.93        3         3 "GPU-1a2b,GPU-3c4d, 7 "',
            "\t   GpusMemory (MB)      :   16000                       ",
            "\t   IoHeavy              :                   9         9 ",
            "\t   Memory (MB)          :    2000        4096      4096 ",
            "\t   MemoryBandwidth      :       7           7         7 ",
            "\t   TimeExecute (s)      : 1234567                       ",
        )
    )
    assert (seen.usage, seen.request) == (
        Usage(memory_bytes=2000 * MIB, average_gpus=0.93),
        Request(cpus=2, gpus=3, memory_bytes=4096 * MIB),
    )


def test_a_number_too_wide_for_an_older_versions_column_is_read_by_its_order():
    seen = only(
        ending(
            "\tPartitionable Resources :    Usage  Request Allocated",
            "\t   Disk (KB)            : 12345678901 20000000000 30000000000",
        )
    )
    assert (seen.usage.disk_bytes, seen.request.disk_bytes) == (12345678901 * KIB, 20000000000 * KIB)


@pytest.mark.parametrize(
    ("code", "text", "expected"),
    [
        (1, "Job executing on host: <10.1.2.3:9618>", {"host": "10.1.2.3"}),
        (1, "Job executing on host: <[fd00::1]:9618?noUDP>", {"host": "[fd00::1]"}),
        (1, "Job executing on host: <10.1.2.3:9618?addrs=x&alias=n7.example.org&noUDP>", {"host": "n7.example.org"}),
        (1, "Job executing on host: batch slurm", {"cause": "started", "host": None}),
        (4, f"Job was evicted.\n\t(0) Job was not checkpointed.\n{RUN_FIGURES}", {"cause": "evicted", "reason": None}),
        (4, f"Job was evicted.\n\t(1) Job was checkpointed.\n{RUN_FIGURES}", {"cause": "evicted", "reason": None}),
        (
            4,
            f"Job was evicted. Code 1009 Subcode 0\n\t(0) CPU times\n{RUN_FIGURES}\n\tReason: Claim - lost",
            {"reason": "Claim - lost", "usage": Usage(cpu_seconds=62, sent_bytes=11, received_bytes=22)},
        ),
        (
            4,
            f"Job was evicted.\n\t(0) Job terminated and was requeued\n{RUN_FIGURES}\n"
            "\t(1) Normal termination (return value 2)\n\tThe job attribute OnExitRemove was FALSE",
            {"cause": "retried", "exit_code": 2, "reason": "The job attribute OnExitRemove was FALSE"},
        ),
        (
            5,
            "Job terminated.\n\t(1) Normal termination (return value 1)\n\n"
            "\tJob terminated of its own accord at 2026-01-10T12:00:00Z.",
            {"status": "failed", "exit_code": 1},
        ),
        (6, "Image size of job updated: 7", {"usage": None}),
        (7, "Shadow exception!\n\tNo starter\n\t0  -  Run Bytes Sent By Job", {"reason": "No starter"}),
        (7, "Shadow exception!\n\t\n\t0  -  Run Bytes Sent By Job", {"cause": "interrupted", "reason": None}),
        (9, "Job was aborted by the user.\n\tvia condor_rm (by user a)", {"reason": "via condor_rm (by user a)"}),
        (9, "Job was aborted by the user.", {"cause": "removed", "reason": None}),
        (9, "Job was aborted.\n\n\tJob terminated by the startd at 2026-01-10T12:00:00Z", {"reason": None}),
        (12, "Job was held.\n\tby the site", {"reason": "by the site", "hold_code": None}),
        (12, "Job was held.\n\tReason unspecified\n\tCode 0 Subcode 0", {"reason": None, "hold_code": 0}),
        (12, "Job was held.\n\tone\ntwo\n\tCode 6 Subcode -2", {"reason": "one two", "hold_subcode": -2}),
        (14, "Node 0 executing on host: <10.1.2.3:9618>", {"cause": "started", "host": "10.1.2.3"}),
        (22, "Job disconnected, attempting to reconnect\n    Socket closed", {"activity": "disconnected"}),
        (24, "Job reconnection failed\n    Lease expired\n    Can not reconnect to n7", {"reason": "Lease expired"}),
        (28, 'Job ad information event triggered.\nJobBatchName = "b"\nJobStatus = 2', {"labels": {"batch": "b"}}),
        (40, "Entered queue to transfer input files", {"activity": "transferring_input"}),
        (40, "Started transferring output files", {"activity": "transferring_output", "cause": None}),
        (40, "Finished transferring output files", {"activity": ""}),
    ],
)
def test_the_wording_of_old_and_new_versions_is_understood(code, text, expected):
    seen = only(event(code, text))
    assert {name: getattr(seen, name) for name in expected} == expected
    assert seen.time == START


@pytest.mark.parametrize("job", ["-1.-1", "0.2147483647", "5.2147483647", "-1.0", "5.-1"])
def test_a_log_header_a_placeholder_and_a_cluster_are_not_jobs(job):
    reading = read(submit(job) + terminated(job))
    assert (reading.evidence, reading.damage, reading.state.events) == ([], [], 2)


def test_the_global_event_log_gives_its_jobs_and_nothing_for_its_header():
    found = jobs((CORPUS / "event_log_rotation_old" / "EventLog.old").read_bytes())
    assert ("116.1", "failed", 1) in [(job.job, job.status, job.exit_code) for job in found]
    assert all(job.job.startswith("116.") for job in found)
