import pytest

from monitor.model.ids import split_id
from monitor.model.selector import IdPattern
from monitor.schedulers.slurm import filenames, records, values
from tests.support.recorded_slurm import queued


@pytest.mark.parametrize(
    ("text", "tasks"),
    [("[3-4,6-9%2]", [3, 4, 6, 7, 8, 9]), ("[0-20:4]", [0, 4, 8, 12, 16, 20]), ("[1-7:3%2]", [1, 4, 7]), ("[7]", [7])],
)
def test_ranges_of_tasks(text, tasks):
    assert values.job_ids(f"12_{text}") == [f"12_{task}" for task in tasks]


def test_lists_of_nodes():
    assert values.nodes("a,r[1-2]n[09-10],b[7,9]-ib") == ["a", "r1n09", "r1n10", "r2n09", "r2n10", "b7-ib", "b9-ib"]
    assert values.nodes("None assigned") == []
    assert len(values.nodes("n[0-99999999]x[0-99999999]")) == values.MAX_NODES


@pytest.mark.parametrize(
    ("text", "ending"), [("3:0", (3, None)), ("0:9", (0, 9)), ("768", (3, None)), ("9", (0, 9)), ("", (None, None))]
)
def test_exit_codes_of_any_version(text, ending):
    assert values.ending(text) == ending


@pytest.mark.parametrize(
    ("job", "pattern", "name"),
    [
        ("12_3", "%x-%A_%3a-%j-%u-%N-100%%", "wrap-12_003-14-alice-n1-100%"),
        ("14", "%A.%5j.%q", "14.00014.%q"),
        ("14", r"as\-typed-%j", "as-typed-%j"),
    ],
)
def test_names_of_output_files(job, pattern, name):
    row = {field: str(value) for field, value in queued(job, "RUNNING", JobID="14", StdOut=pattern).items()}
    outputs = filenames.outputs(records.of_queue([], [row])[job])
    assert outputs == dict.fromkeys(["stdout", "stderr"], f"/home/alice/w/{name}")


def test_a_selector_takes_slurms_ids():
    assert [split_id(job) for job in ("18", "12_3", "12+1")] == [(18, 0), (12, 3), (12, 1)]
    assert IdPattern.parse("hpc/12+1")[:3] == ("hpc", 12, 1)
