"""`jobtrail output`."""

import codecs
import re
import sys

import click

from monitor.cli import complete
from monitor.cli.options import is_plugin_id, with_client
from monitor.client import Client
from monitor.model.selector import IdPattern
from monitor.model.text import printable


@click.command(epilog="Example: jobtrail output 123.4 --stderr --follow")
@click.argument("id", shell_complete=complete.ids)
@click.option("--stderr", "is_stderr", is_flag=True, help="Print its stderr, not its stdout.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the job ends.")
@with_client
async def output(client: Client, id: str, is_stderr: bool, follow: bool) -> None:
    """Print a job's output, whether it is running or has ended. A pipe gets the exact bytes."""
    IdPattern.parse(id, is_plugin_id)
    # A character can be split between two pieces.
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace") if sys.stdout.isatty() else None
    async for data in client.output(id, "stderr" if is_stderr else "stdout", follow=follow):
        if decoder:
            sys.stdout.write(re.sub(r"[^\t\n\r]+", lambda run: printable(run[0]), decoder.decode(data)))
        else:
            sys.stdout.buffer.write(data)
        sys.stdout.flush()
    if decoder:
        sys.stdout.write(decoder.decode(b"", final=True))
