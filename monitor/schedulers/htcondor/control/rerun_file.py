"""Writes the submit file that makes the next tries of a group of jobs, as one cluster.

It sets every attribute outright, so the old submit file is not needed, and nothing is worked out a second time.
"""

import re
from collections.abc import Sequence
from shlex import join, quote

from monitor.model.control import SubmitContext
from monitor.model.reruns import RerunPlan
from monitor.schedulers.htcondor.arguments import WRAPPER
from monitor.schedulers.htcondor.control import item_data, rerun_ads, sampled_job, submit_file
from monitor.schedulers.htcondor.control.command_job import MOST_IDLE
from monitor.schedulers.htcondor.control.quoting import expression_value, literal
from monitor.schedulers.htcondor.control.rerun_groups import UNIVERSES, AdGroup
from monitor.schedulers.htcondor.control.submit_result import ITEMS_FILE
from monitor.schedulers.htcondor.control.submit_script import first_items, submit_command
from monitor.schedulers.htcondor.job_ads import JobAd
from monitor.schedulers.htcondor.schedd import Schedd

_SUBMIT_FILE = "rerun.sub"
# What condor_submit gives a job whose file names no program or stream, with what it means for an ad to lack each.
_UNSET = {
    **dict.fromkeys(["TransferExecutable", "TransferIn", "TransferOut", "TransferErr"], "true"),
    # Even an empty one would hide the older syntax, in Args and Env.
    **dict.fromkeys(["Arguments", "Environment"], "undefined"),
    # A factory refuses it for a job that transfers no files.
    "WhenToTransferOutput": "undefined",
}
_NO_LIMIT = 2**31 - 1
# An item has no way to hold a tab, nor a dollar sign before the macro that stands for a space or a comma.
_NOT_FOR_AN_ITEM = re.compile(r"\$[ ,]|[\x01-\x1f]")


def plan(schedd: Schedd, group: AdGroup, context: SubmitContext) -> RerunPlan:
    """Plans the submit. Each job gets the place in the new cluster that it has in the group."""
    first, origin = group.ads[0], group.jobs[0].origin
    files = {}
    if origin and rerun_ads.is_wrapped(first):
        image = {"containerimage": first.text("ContainerImage") or first.text("DockerImage")}
        files[WRAPPER] = sampled_job.wrapper_file(origin.description, context, image)
    ads = [rerun_ads.next_try(ad, context.folder, has_new_wrapper=WRAPPER in files) for ad in group.ads]
    settings, rows = _attribute_lines(ads)
    items = "".join(f"{','.join(row)}\n" for row in rows).encode(errors="surrogateescape") if rows[0] else b""
    factory = [] if group.is_spooled else _factory_lines(first, len(ads), items)
    lines = [
        f"universe = {UNIVERSES[first.number('JobUniverse') or 0]}",
        # condor_submit needs one. Cmd replaces it.
        "executable = /bin/true",
        "transfer_executable = false",
        *factory,
        # A factory keeps only the lines that could differ between jobs, and would use its own defaults for the others.
        *([line + item_data.NO_TEXT_YET for line in settings] if factory else settings),
        submit_file.key_line(context),
    ]
    if items:
        files[ITEMS_FILE] = items
        path = literal(f"{context.folder}/{ITEMS_FILE}".removeprefix(f"{context.workdir}/"), "a folder")
        lines += item_data.queue_from([f"Item{index + 1}" for index in range(len(rows[0]))], items, path)
    else:
        lines.append(f"queue {len(ads)}")
    files[_SUBMIT_FILE] = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
    is_throttled = any(line.startswith("max_materialize") for line in factory)
    options = ["-spool"] if group.is_spooled else ["-factory"] if is_throttled else []
    script = f"chmod +x {quote(sampled_job.wrapper_path(context))} || exit\n" if WRAPPER in files else ""
    shown = f"# {join(['condor_submit', *options])}\n{files[_SUBMIT_FILE].decode(errors='replace')}"
    return RerunPlan(
        description=shown + first_items(items),
        script=script + submit_command(schedd, [*options, "-file", f"{context.folder}/{_SUBMIT_FILE}"]),
        files=files,
        new_ids=[f"{{0}}.{index}" for index in range(len(ads))],
    )


def _attribute_lines(ads: Sequence[JobAd]) -> tuple[list[str], list[list[str]]]:
    """Returns a line for each attribute, and each job's items, which are its values for those that differ."""
    names = {name.lower(): name for name in _UNSET}
    for ad in ads:
        names |= {key: attribute[0] for key, attribute in ad.attributes.items() if key not in names}
    lines, macros, rows = [], dict[str, str](), [list[str]() for _ in ads]
    for key, name in sorted(names.items()):
        unset = name, _UNSET.get(name, "undefined")
        values = [ad.attributes.get(key, unset)[1] for ad in ads]
        written = {value: expression_value(value) for value in dict.fromkeys(values)}
        if len(written) == 1:
            lines.append(f"MY.{name} = {written[values[0]]}")
            continue
        items = {value: _item(text, macros) for value, text in written.items()}
        for row, value in zip(rows, values, strict=True):
            row.append(items[value])
        lines.append(f"MY.{name} = $(Item{len(rows[0])})")
    return [*(f"{name} = {text}" for text, name in macros.items()), *lines], rows


def _item(text: str, macros: dict[str, str]) -> str:
    """Returns a value as an item. One that can't be is added to `macros`, with the name that then stands for it."""
    if not _NOT_FOR_AN_ITEM.search(text):
        return item_data.as_item(text)
    return f"$({macros.setdefault(text, f'Value{len(macros) + 1}')})"


def _factory_lines(old: JobAd, count: int, items: bytes) -> list[str]:
    """Returns the lines that keep the old cluster's throttle, and that make a factory of a large rerun."""
    limit, most_idle = old.number("JobMaterializeLimit") or _NO_LIMIT, old.number("JobMaterializeMaxIdle")
    if count > MOST_IDLE and max(map(len, items.split(b"\n"))) <= item_data.LINE_BYTES:
        most_idle = most_idle or MOST_IDLE
    limits = {"max_materialize": limit, "max_idle": most_idle}
    return [f"{name} = {value}" for name, value in limits.items() if value and value < count]
