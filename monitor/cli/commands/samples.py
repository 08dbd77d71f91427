"""`jobtrail samples`."""

import click

from monitor.cli import complete, render
from monitor.cli.options import is_plugin_id, json_option, with_client
from monitor.cli.render.sample_tables import PARTS, write_samples_csv, write_samples_table
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.selector import IdPattern


@click.command(epilog="Example: jobtrail samples 123.4 --processes")
@click.argument("id", shell_complete=complete.ids)
@click.option("--processes", is_flag=True, help="A row for each of the heaviest processes in each sample.")
@click.option("--gpus", is_flag=True, help="A row for each of the job's GPUs in each sample.")
@click.option("--machine", is_flag=True, help="The use of the whole machine, in place of the job's.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the table with exact figures, for a spreadsheet.")
@with_client
async def samples(client: Client, id: str, as_json: bool, as_csv: bool, **parts: bool) -> None:
    """Print what one job used over time. `submit --sample 10s` records it."""
    chosen = [name for name, is_given in parts.items() if is_given]
    if len(chosen) > 1:
        raise click.UsageError("Give only one of --processes, --gpus and --machine. --json has them all.")
    if as_json and as_csv:
        raise click.UsageError("Give only one of --json and --csv.")
    IdPattern.parse(id, is_plugin_id)
    found, part = await client.samples(id), PARTS[chosen[0] if chosen else "job"]
    has_rows = any(row for sample in found.samples for row in part.rows(sample))
    if as_json:
        for sample in found.samples:
            render.write_json(sample)
    elif as_csv:
        write_samples_csv(found.samples, part)
    elif has_rows:
        write_samples_table(found.samples, part)
    if found.samples and not has_rows:
        render.warn(f"The samples of {id} show nothing of {part.noun}.")
    if found.note or not found.samples:
        render.warn(found.note or f"{id} has no samples. `submit --sample 10s` records them.")
    await warn_if_stale(client)
