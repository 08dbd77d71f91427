"""`jobtrail nodes`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from monitor.cli import complete, render
from monitor.cli.action_commands import request_options
from monitor.cli.backend_flags import CommandWithBackendFlags
from monitor.cli.options import json_option, with_client
from monitor.client import Client
from monitor.model.control import SubmitOption
from monitor.model.nodes import Node
from monitor.render.formatting import pluralize

if TYPE_CHECKING:
    from monitor.schedulers.backend import Backend

_HEADINGS = ("NODE", "STATE", "CPUS", "FREE", "MEMORY", "GPUS", "PARTITIONS", "FEATURES", "REASON")


class _NodesCommand(CommandWithBackendFlags):
    def takes(self, backend: "Backend", option: SubmitOption) -> bool:
        return option.name in (getattr(backend.controller, "node_filters", None) or ())


@click.command(cls=_NodesCommand, epilog="Example: jobtrail nodes --partition gpu --memory 64G")
@click.option(
    "--source", metavar="NAME", shell_complete=complete.FILTERS["source"], help="Whose, if there are several."
)
@request_options
@click.option("--extra", metavar="LINE", multiple=True, help="An option in the scheduler's own language.")
@json_option
@with_client
async def nodes(client: Client, options: dict[str, Any], as_json: bool, **fields: Any) -> None:
    """List the nodes and their states. Given flags of `submit`, list only those that such a job could have."""
    found = await client.nodes(**fields | options)
    if not found:
        render.warn("No node fits.")
    elif as_json:
        for node in found:
            render.write_json(node)
    else:
        figures = ("CPUS", "FREE", "MEMORY", "GPUS")
        render.write_table(_HEADINGS, map(_row, found), may_cut=("PARTITIONS", "FEATURES"), right=figures)
        counts = Counter(node.state for node in found).most_common()
        render.write(f"{pluralize(len(found), 'node')}: {', '.join(f'{count:,} {state}' for state, count in counts)}")


def _row(node: Node) -> list[str | None]:
    cpus, free, gpus = (
        None if count is None else str(count) for count in (node.cpus, node.free_cpus, node.gpus or None)
    )
    memory, lists = render.format_size(node.memory_bytes), map(",".join, (node.partitions, node.features))
    return [node.name, node.state, cpus, free, memory, gpus, *lists, node.reason]
