import json

from monitor.runner.journal import Journal
from tests.support.runner import journal_lines


def test_each_attempt_begins_with_one_header(folder):
    for _ in range(2):
        journal = Journal(str(folder / "j"), every=10)
        assert journal.append({"event": "a"}, {"event": "b\n\udcff"})
        assert journal.append({"event": "c"}, durable=True)
    lines = journal_lines(folder / "j")
    assert [line.get("event") for line in lines] == [None, "a", "b\n\udcff", "c"] * 2
    assert (lines[0]["journal"], lines[0]["every"]) == (1, 10)


def test_a_torn_line_does_not_spoil_the_next(folder):
    journal = Journal(str(folder / "j"))
    journal.append()
    with open(folder / "j", "a") as file:
        file.write('{"event": "sam')
    journal.append({"event": "next"})
    assert json.loads((folder / "j").read_text().splitlines()[2]) == {"event": "next"}


def test_the_header_is_written_once_the_disk_has_room_again(folder):
    (folder / "j").symlink_to("/dev/full")
    journal = Journal(str(folder / "j"))
    assert not journal.append({"event": "lost"})
    (folder / "j").unlink()
    assert journal.append({"event": "kept"})
    assert [line.get("event") for line in journal_lines(folder / "j")] == [None, "kept"]


def test_the_copy_gets_each_line_once_though_the_file_gets_none(folder):
    copied = []
    journal = Journal(str(folder / "absent" / "j"), copied.append)
    assert not journal.append({"event": "a"})
    assert not journal.append({"event": "b"})
    assert [json.loads(line).get("event") for line in b"".join(copied).splitlines()] == [None, "a", "b"]
