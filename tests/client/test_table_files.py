"""A table, however it was saved, gives the same rows or a message that names the cause."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.client.csv_tables import read_csv
from monitor.client.table_files import read_commands, read_table
from monitor.model import tables
from monitor.model.tables import Table

RUNS = [{"mass": "007", "note": "1,5"}, {"mass": "900", "note": "a b"}]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "runs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def as_mappings(table):
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows()]


@pytest.mark.parametrize("placeholders", [["mass"], ["mass", "note"], ["MASS"], []])
@pytest.mark.parametrize(
    "text",
    [
        'mass,note\n007,"1,5"\n900,a b',
        "mass;note\n007;1,5\n900;a b\n",
        "mass\tnote\n007\t1,5\n900\ta b\n",
        "sep=;\nmass;note\n007;1,5\n900;a b\n",
        "sep=|\r\nmass|note\r\n007|1,5\r\n900|a b\r\n",
        '\ufeff"mass";"note"\r\n"007";"1,5"\r\n"900";"a b"\r\n',
        "mass;note\r007;1,5\r900;a b\r",
        "\n \nmass;note\n\n007;1,5\n;\n ; \n900;a b\n;;;\n\n",
        "mass;note;;\n007;1,5;;\n900;a b\n",
        "mass;note\n007;1,5;\n900;a b;\n",
        ";mass;note\n;007;1,5\n;900;a b\n",
        ' mass , note\n007  , "1,5"\n900  , a b \n',
        "Runs\nmass;note\n007;1,5\n900;a b\n",
        'Runs of March,\n,\n# by Ada\nmass,note\n007,"1,5"\n900,a b\n',
        "Runs, March 2026\n\nmass;note\n007;1,5\n900;a b\n",
    ],
)
def test_a_table_gives_the_same_rows_however_it_was_saved(saved, text, placeholders):
    assert as_mappings(read_table(saved(text), placeholders)[0]) == RUNS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("mass\n1,5\n2,5\n", [{"mass": "1,5"}, {"mass": "2,5"}]),
        ('mass\n"1,5"\na;b\nc,d\n', [{"mass": "1,5"}, {"mass": "a;b"}, {"mass": "c,d"}]),
        ("mass,,\n1,,\n", [{"mass": "1"}]),
        ("My runs\nmass\n1\n", [{"mass": "1"}]),
        ("Runs, March 2026\nmass,n\n1,2\n", [{"mass": "1", "n": "2"}]),
        ("mass;width, cm\n1;2,5\n", [{"mass": "1", "width, cm": "2,5"}]),
        ("mass,2026\n1,\n", [{"mass": "1", "2026": ""}]),
        ('mass,n\r\n"a\r\n\r\nb"," ""c"" "\r\n', [{"mass": "a\n\nb", "n": ' "c" '}]),
        ('mass,n\n5" disk,#1\n', [{"mass": '5" disk', "n": "#1"}]),
    ],
)
def test_values_stay_as_typed(saved, text, rows):
    assert as_mappings(read_table(saved(text), ["mass"])[0]) == rows


def test_text_above_the_header_is_never_left_out_silently(saved):
    assert read_table(saved("Runs\n\nmass,n\n1,2\n"), ["mass"])[1].startswith("Line 3 names the table's columns")
    assert read_table(saved("\nmass,n\n1,2\n"), ["mass"])[1] == ""


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("-,GeV\na,1\nb,2\n", 'The first row has "GeV" for mass, unlike the others. It makes a job too.'),
        ("a,1\nb,2\nTotal,3\n", 'The last row has "Total" for name, unlike the others. It makes a job too.'),
        ("a,1\nb,auto\nc,auto\n", ""),
        ("a,1\n# b,2\nc,3\n", "A table has no comments, so each row that begins with # makes a job too. It has 1."),
        ("#f00,1\n#0f0,2\n#00f,3\n", ""),
    ],
)
def test_a_row_of_units_or_totals_or_a_comment_gets_a_warning(saved, rows, warning):
    table, given = read_table(saved(f"name,mass\n{rows}"), ["mass"])
    assert (table.row_count, given) == (3, warning)


@pytest.mark.parametrize("text", ["mode\nfast\nslow\n", "mode,n\nfast,a\nslow,b\n", "mode\nvery slow\nfast\nslow\n"])
def test_a_placeholder_that_equals_a_value_does_not_make_that_row_the_header(saved, text):
    assert read_table(saved(text), ["fast"])[0].columns[0] == "mode"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mass,n\n1,2\n".encode("utf-16"), "Line 1 is in another encoding"),
        ("mass,n\n1,2\n".encode("utf-16-le"), "Line 1 has a NUL character"),
        ("mass,n\r1,2\r3,größe\r".encode("latin-1"), "Line 3 is in another encoding"),
        (b"PK\x03\x04\x14\x00", 'This is a workbook or an archive. Save it as UTF-8 text, which Excel calls "CSV'),
        ("mass,n,mass\n1,2,3\n", 'The table has 2 columns named "mass"'),
        ('mass,n\n"a\nb",2\n\n3\n', "Line 5 has 1 of the 2 values that line 1 names"),
        ("mass,n\n1,2\n1,5,2\n", 'Line 3 has "2" in column 3, which has no name'),
        (",mass\n0,900\n", 'Line 2 has "0" in column 1, which has no name'),
        ('mass,n\n1,2\n"3,4\n5,6\n', "Line 3 has a quote that is not closed"),
        ('mass,n\n"3,4\n5,"6"\n', "Line 2 has a quote that is not closed"),
        ('"mass,n\n1,2\n', "Line 1 has a quote that is not closed"),
        pytest.param('mass\n"1\n' + "22222222\n" * 20_000, "Line 2 has a quote that is not closed", id="long quote"),
        pytest.param("mass\n" + "1" * 200_000, "Line 2 has a value of over 128 KB", id="long value"),
        ("mass,n\n1,2\nmass,n\n3,4\n", "Line 3 repeats the names of the columns"),
        ("300,1\n600,2\n", "Line 1 has values, where the names of the columns should be"),
        ("a.txt,1\nb.txt,2\n", "Line 1 has values, where the names of the columns should be"),
        ("mass,n\n,\n", "The table has no rows"),
        ("\ufeff\r\n", "The table is empty"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_the_cause(saved, content, message):
    with pytest.raises(ValueError, match=re.escape(f"runs.csv: {message}")):
        read_table(saved(content), ["mass"])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"Can't read .*absent\.csv on this machine: No such file"):
        read_table(tmp_path / "absent.csv", [])


@given(
    rows=st.lists(st.lists(st.text(" \t\n,;\"'\\#0aé"), min_size=2, max_size=2).filter(any), min_size=1),
    separator=st.sampled_from(",;\t"),
)
def test_any_quoted_value_is_read_back(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows([["x", "y"], *rows])
    text.seek(0)
    assert list(read_csv(text, ["x"])[0].rows()) == rows


def test_mappings_become_rows_of_text():
    table, _ = read_table(iter([{"mass": 900, "note": None}, {"note": " a ", "mass": 1.5}]), [])
    assert as_mappings(table) == [{"mass": "900", "note": ""}, {"mass": "1.5", "note": " a "}]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "one or more mappings"),
        ({"mass": [1, 2]}, "one or more mappings"),
        ([{"a": 1}, {"a": 1, "b": 2}], "Row 2 is not a mapping with the keys of the first"),
        ([{"a": "x\0"}], "Row 1 has a NUL character"),
        ([{"a\0": "x"}], "NUL character"),
        ([{"": "x"}], "Column 1 of the table has no name"),
    ],
)
def test_bad_mappings_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        read_table(rows, [])


def test_a_file_of_commands_has_one_on_each_line(saved):
    table = read_commands(saved('\ufeff#!/bin/sh\r\n\r\n  echo "a,b" # c\r\n  # no\r\necho {x} \\\\'))
    assert list(table.rows()) == [['echo "a,b" # c'], ["echo {x} \\\\"]]
    with pytest.raises(ValueError, match="Line 2 ends with a backslash"):
        read_commands(saved("true\necho a \\\n  b\n"))
    with pytest.raises(ValueError, match="no rows"):
        read_commands(saved("# nothing\n"))


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_ROWS", "up to 2 rows"), ("MAX_COLUMNS", "to 2 columns"), ("MAX_TABLE_BYTES", "MB"), ("MAX_ROW_BYTES", "KB")],
)
def test_a_table_past_a_limit_is_refused(monkeypatch, limit, message):
    document = Table.of(["a", "b", "c"], [["1", "2", "3"]] * 3).to_json_lines()
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(ValueError, match=message):
        tables.TableReader().read(document)
