"""What happens to log files. Each fault gets a log whose events so far have been read, and two more pieces.

`early` is written just before the fault where a file will be left to hold it, and `late` after it.
"""

import os
import shutil

from tests.support.logs import append, event


def padding(size):
    return event(8, "x" * size, "-1.-1")


def rotate(log):
    """As HTCondor does with EVENT_LOG_MAX_ROTATIONS above 1, and as logrotate does."""
    _make_room(log)
    log.rename(f"{log}.1")


def copy_and_truncate(log):
    _make_room(log)
    shutil.copy(log, f"{log}.1")
    os.truncate(log, 0)


def _make_room(log):
    for number in sorted((int(part.suffix[1:]) for part in log.parent.glob(f"{log.name}.[0-9]*")), reverse=True):
        os.rename(f"{log}.{number}", f"{log}.{number + 1}")


def replace(log, content):
    draft = log.with_name("draft")
    draft.write_bytes(content)
    draft.replace(log)


def rotated_to_old(log, early, late):
    append(log, *early)
    log.rename(f"{log}.old")
    append(log, *late)


def rotated_to_a_date(log, early, late):
    append(log, *early)
    log.rename(f"{log}-20261225")
    append(log, *late)


def rotated_after_every_event(log, early, late):
    for piece in early + late:
        append(log, piece)
        rotate(log)
        log.touch()


def copied_and_truncated(log, early, late):
    append(log, *early)
    copy_and_truncate(log)
    append(log, *late)


def renamed_under_its_writer(log, early, late):
    with open(log, "ab", buffering=0) as writer:
        writer.write(b"".join(early))
        log.rename(log.with_name("kept for later"))
        writer.write(b"".join(late))


def renamed_and_made_again(log, early, late):
    append(log, *early)
    log.rename(log.with_name("first try"))
    append(log, *late)


def renamed_and_back(log, early, late):
    away = log.rename(log.with_name("away"))
    append(away, *early)
    away.rename(log)
    append(log, *late)


def truncated(log, early, late):
    os.truncate(log, 0)
    append(log, *early, *late)


def cut_back_into_its_last_event(log, early, late):
    os.truncate(log, log.stat().st_size - 100)
    append(log, *early, *late)


def overwritten_with_as_many_bytes(log, early, late):
    content = b"".join(early + late)
    with open(log, "r+b") as file:
        file.write(content + padding(log.stat().st_size - len(content) - len(padding(0))))


def replaced_by_one_of_the_same_size_and_time(log, early, late):
    content, before, draft = b"".join(early + late), log.stat(), log.with_name("draft")
    draft.write_bytes(content + padding(before.st_size - len(content) - len(padding(0))))
    os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns))
    draft.replace(log)


def replaced_by_a_greater_one(log, early, late):
    replace(log, b"".join([*early, *late, padding(5000)]))


def replaced_by_a_longer_copy(log, early, late):
    replace(log, b"".join([log.read_bytes(), *early, *late]))


def saved_by_an_editor(log, early, late):
    replace(log, b"".join([log.read_bytes(), *early]).replace(b"\n", b"\r\n"))
    append(log, *late)


def deleted_and_made_again(log, early, late):
    log.unlink()
    append(log, *early, *late)


def deleted_with_its_folder(log, early, late):
    shutil.rmtree(log.parent)
    log.parent.mkdir()
    append(log, *early, *late)


def given_more_names(log, early, late):
    append(log, *early)
    os.link(log, log.with_name("hard.log"))
    log.with_name("soft.log").symlink_to(log)
    append(log, *late)


FAULTS = [
    rotated_to_old,
    rotated_to_a_date,
    rotated_after_every_event,
    copied_and_truncated,
    renamed_under_its_writer,
    renamed_and_made_again,
    renamed_and_back,
    truncated,
    cut_back_into_its_last_event,
    overwritten_with_as_many_bytes,
    replaced_by_one_of_the_same_size_and_time,
    replaced_by_a_greater_one,
    replaced_by_a_longer_copy,
    saved_by_an_editor,
    deleted_and_made_again,
    deleted_with_its_folder,
    given_more_names,
]
