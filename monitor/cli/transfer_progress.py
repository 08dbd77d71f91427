"""Shows how far files have been sent or fetched."""

import contextlib
import sys
from collections.abc import Iterator

from monitor.cli import render
from monitor.model.files import OnProgress, Progress


def describe_files(count: int, size: int) -> str:
    """Returns words such as "3 files (1.5 MiB)"."""
    return f"{count:,} file{'' if count == 1 else 's'} ({render.format_size(size)})"


@contextlib.contextmanager
def transfer_progress(doing: str) -> Iterator[OnProgress]:
    """Gives a callback that draws a bar on stderr from its first call on, if that is a terminal."""
    with contextlib.ExitStack() as stack:
        bar = None

        def show(progress: Progress) -> None:
            nonlocal bar
            if not sys.stderr.isatty():
                return
            if bar is None:
                bar = stack.enter_context(render.progress_bar())
                bar.add_task(f"{doing} {describe_files(progress.files, progress.total_bytes)}")
            bar.update(bar.task_ids[0], completed=progress.done_bytes, total=progress.total_bytes)

        yield show


@contextlib.contextmanager
def sending_progress() -> Iterator[OnProgress]:
    """Gives a callback as `transfer_progress` does. Once the jobs are submitted, one line says where the files went."""
    latest: list[Progress] = []
    with transfer_progress("Sending") as show:

        def note(progress: Progress) -> None:
            latest[:] = [progress]
            show(progress)

        yield note
    for sent in latest:
        render.warn(f"Sent {describe_files(sent.files, sent.total_bytes)} to {sent.folder}.")
