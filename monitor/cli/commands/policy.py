"""`jobtrail policy`, which lists the policies that retry jobs, tries some on the stored jobs, and resumes one."""

from collections import defaultdict
from pathlib import Path

import click

from monitor.cli import render
from monitor.cli.options import Selection, config_option, json_option, with_client, with_selection
from monitor.client import Client
from monitor.model.policies import PolicyStatus, PolicyTrial, TriedJob
from monitor.render.formatting import format_time, pluralize
from monitor.rules.advice import sizing

_COUNTS = {
    "RELEASED": "released",
    "RERUN": "rerun",
    "RAISED": "raised",
    "SUCCEEDED": "succeeded",
    "GAVE UP": "gave_up",
    "REFUSED": "failed_actions",
    "PENDING": "pending",
}
_IDS_NAMED = 8


class _TryCommand(click.Command):
    """A command whose config file may be given as its first word, as for `config check`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--config", *args] if args and args[0].endswith(".toml") else args)


@click.group(epilog="Example: jobtrail policy list")
def policy() -> None:
    """See what the policies that retry jobs have done, try some out, or resume one."""


@policy.command("list", epilog="Example: jobtrail policy list")
@json_option
@with_client
async def list_policies(client: Client, as_json: bool) -> None:
    """Show what each policy has done, and whether it is paused."""
    statuses = await client.policies()
    if as_json:
        for each in statuses:
            render.write_json(each)
    elif statuses:
        _write_statuses(statuses)
    else:
        render.write("There is no policy. Submit with --max-retries N, or add a [policies.NAME] table to the config.")


@policy.command("try", cls=_TryCommand, epilog="Example: jobtrail policy try --config new.toml --since 2d")
@config_option
@json_option
@with_selection
@with_client
async def try_policies(client: Client, config_file: Path | None, selection: Selection, as_json: bool) -> None:
    """Show what a config's policies, or else the daemon's, would have done to the stored jobs. It changes nothing."""
    trial = await client.try_policies(*selection.ids, config=config_file, **selection.filters)
    if as_json:
        for job in trial.jobs:
            render.write_json(job)
    else:
        _write_trial(trial)


@policy.command(epilog="Example: jobtrail policy resume more_memory")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@with_client
async def resume(client: Client, names: tuple[str, ...]) -> None:
    """Let a policy that has paused itself go on. With no name, it resumes all that are paused."""
    if not (meant := names or [each.name for each in await client.policies() if each.paused]):
        render.write("No policy is paused.")
    for name in meant:
        render.write(f"Resumed {name}." if await client.resume_policy(name) else f"{name} is not paused.")


def _write_statuses(statuses: list[PolicyStatus]) -> None:
    rows = [
        [
            each.name,
            "paused" if each.paused else "active",
            *(f"{getattr(each, name):,}" for name in _COUNTS.values()),
            format_time(each.last_action_at),
        ]
        for each in statuses
    ]
    render.write_table(["POLICY", "STATE", *_COUNTS, "LAST ACTION"], rows, right=_COUNTS)
    render.write("")
    for each in statuses:
        render.write(f"{each.name}: {each.description}")
        if each.paused:
            render.write(f"  {each.paused}")


def _write_trial(trial: PolicyTrial) -> None:
    groups: dict[str, dict[tuple[str, str], list[str]]] = {name: defaultdict(list) for name in trial.policies}
    has_sources = len({job.source for job in trial.jobs}) > 1
    for job in trial.jobs:
        groups[job.policy][job.problem, _outcome(job)].append(f"{job.source}/{job.job}" if has_sources else job.job)
    for name, description in trial.policies.items():
        render.write(f"{name}: {description}")
        for (problem, outcome), ids in sorted(groups[name].items(), key=lambda group: -len(group[1])):
            more = f" and {len(ids) - _IDS_NAMED:,} more" if len(ids) > _IDS_NAMED else ""
            render.write(
                f"  {pluralize(len(ids), 'job')} ({problem}) would be {outcome}: {' '.join(ids[:_IDS_NAMED])}{more}"
            )
        if not groups[name]:
            render.write("  It picks none of the jobs.")
    render.write("Nothing was done.")


def _outcome(job: TriedJob) -> str:
    if not job.action:
        return f"left alone, as {job.why_not}"
    flags = " ".join(sizing.flags(job.request))
    return ("released" if job.action == "release" else job.action) + (f" with {flags}" if flags else "")
