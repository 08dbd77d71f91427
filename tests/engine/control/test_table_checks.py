"""What is refused before any job of a table is submitted."""

import re

import pytest

from monitor.engine.control.table_checks import check_flags, check_jobs
from monitor.model.control import JobDescription, with_defaults
from monitor.model.row_jobs import row_jobs
from monitor.model.tables import Table

RUNS = Table.of(["Mass", "home", "note"], [["300", "a", "x; id"], ["900", "a", ""]])


def described(*command, table=RUNS, **fields):
    fields = {"each": "id"} | fields if table else fields
    description = with_defaults(JobDescription(command=list(command), **fields), JobDescription())
    description.table = table
    return description


@pytest.mark.parametrize(
    ("command", "second_job"),
    [
        (["fit", "{mass}-{Mass}", "{note}"], ["fit", "900-900", ""]),
        (["awk", "{{print}}", "${{HOME}}", "{}", "{{{mass}}}", "{"], ["awk", "{print}", "${HOME}", "{}", "{900}", "{"]),
        (["sh", "-c", "fit {mass} >{home}.out"], ["sh", "-c", "fit 900 >a.out"]),
        (["sh", "-c", 'fit "$1"', "sh", "{note}"], ["sh", "-c", 'fit "$1"', "sh", ""]),
        (["bash", "fit.sh", "-c", "{note}"], ["bash", "fit.sh", "-c", ""]),
    ],
)
def test_placeholders_are_filled(command, second_job):
    description = described(*command)
    assert check_jobs(description) == ""
    assert list(row_jobs(description, command))[1].command == second_job


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (described("fit", "{mas}"), 'no column for {mas}. Did you mean "Mass"?'),
        (described("fit", "${HOME}"), "For a brace itself, write two: ${{HOME}}."),
        (described("awk", "{print $1}"), '"Mass", "home", "note". For a brace itself, write two: {{print $1}}.'),
        (described("fit", env={"A": "{seed}"}), "no column for {seed}"),
        (described("fit", stderr="{seed}.err"), "no column for {seed}"),
        (described(file="job.sh", arguments=["{seed}"]), "no column for {seed}"),
        (described("fit", "{a}", table=Table.of(["a b"], [["1 2"]])), "separated by commas, semicolons or tabs"),
        (described("fit", batch="m{mass}"), "--batch is the same for all rows"),
        (described("{note}"), "Row 2 has no value for {note}, which is the program"),
        (described("sh", "-c", "echo {note}"), """ "x; id" in row 1 as one word of text. Pass it as an argument"""),
        (described("env", "A=1", "/bin/bash", "-euo", "pipefail", "-lc", "echo '{note}'"), "script of a shell"),
        (described("bash", "-c", "-e", "--", "{note}"), "script of a shell"),
        (described("fit", stdout="{home}.out"), "Rows 1 and 2 would both write a.out"),
        (described("fit", stderr="all.err"), "Rows 1 and 2 would both write all.err"),
        (described("fit", stdout="{mass}/../x"), "Rows 1 and 2 would both write x"),
        (described("fit", table=None, count=3, stdout="x"), "All 3 jobs would write x"),
        (described(table=Table.of(["c"], [["a"], ["b"]]), each=None, commands="id", stderr="x"), "All 2 jobs would"),
        (described(table=Table.of(["c"], [["a"], [" "]]), each=None, commands="id"), "Command 2 is empty"),
        (described(each=None, commands="id"), "has one column"),
    ],
)
def test_jobs_that_would_not_run_as_meant_are_refused(description, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        check_jobs(description)


def test_a_job_may_write_both_streams_to_one_file_and_all_may_discard_them():
    assert check_jobs(described("fit", stdout="{mass}.log", stderr="{mass}.log")) == ""
    assert check_jobs(described("fit", "{mass}", stdout="/dev/null")) == ""
    assert check_jobs(described("echo", "{mass}", table=None, count=3, stdout="/dev/null")) == ""


def test_a_table_that_no_placeholder_uses_gets_a_warning():
    assert "differ only in JOBTRAIL_INDEX" in check_jobs(described("fit"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"each": "a", "commands": "b"}, "either --each or --commands"),
        ({"commands": "b", "command": ["fit"]}, "Give no other"),
        ({"each": "a", "count": 2}, "--count can't go with --each"),
    ],
)
def test_flags_that_contradict_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        check_flags(JobDescription(**fields))
