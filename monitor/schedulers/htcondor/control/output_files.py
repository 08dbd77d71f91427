"""Lists the files that ended HTCondor jobs have left, and gets them out of a spool that the login can't read."""

import asyncio
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from shlex import join, quote

from monitor.model.errors import SourceError
from monitor.model.files import JobOutputs
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.schedulers.htcondor import constraints
from monitor.schedulers.htcondor.ads import Ad
from monitor.schedulers.htcondor.classads import number, text
from monitor.schedulers.htcondor.control import output_location
from monitor.schedulers.htcondor.control.output_location import FETCHED_TO, is_spool
from monitor.schedulers.htcondor.control.submit_result import NODE_MARK
from monitor.schedulers.htcondor.schedd import HISTORY, IDENTITY_ATTRIBUTES, Schedd, is_same_job, parse_ads

_ATTRIBUTES = (
    f"{IDENTITY_ATTRIBUTES},{output_location.FOLDER_ATTRIBUTES},Out,Err,TransferOutput,SpooledOutputFiles,"
    "PreserveRelativePaths,OutputDestination,MaxHosts,TransferInput,Cmd,In,UserLog,StageInFinish"
)
# The history is not quite in time order.
_HISTORY_SLACK_SECONDS = 86400
_HISTORY_SECONDS = 600
_TRANSFER_SECONDS = 6 * 3600
# Linux takes 128 KiB in one argument.
_IDS_AT_ONCE = 5000
_OWN_FILE = re.compile(r"_?condor_|\.(job|machine|update|execution_overlay)\.ad$|\.chirp\.config$")
_URL = re.compile(r"[A-Za-z][\w+.-]*://")


async def list_outputs(schedd: Schedd, jobs: Sequence[Job], may_change: bool) -> list[JobOutputs]:
    """Says where the files of each job are. A spool that can be read is left as it is."""
    queued, ended, doubt = {}, {}, "the history no longer says which other files it made"
    try:
        queued = _by_job(jobs, await schedd.queue(_covering(jobs), _ATTRIBUTES))
        if gone := [job for job in jobs if (job.job, job.submission) not in queued]:
            ended = _by_job(gone, await _history(schedd, gone))
    except SourceError as error:
        doubt = f"the scheduler did not say which other files it made: {error}"
    spooled = {key: ad for key, ad in queued.items() if is_spool(text(ad, "Iwd"))}
    readable = await _list_folders(schedd, [text(ad, "Iwd") or "" for ad in spooled.values()])
    closed = [ad for ad in spooled.values() if text(ad, "Iwd") not in readable and not number(ad, "StageOutFinish")]
    why_closed = "the source is read-only, so condor_transfer_data was not run"
    if closed and may_change:
        why_closed = await _transfer(schedd, closed)
    transferred = [ad for ad in (*queued.values(), *ended.values()) if FETCHED_TO in ad]
    readable |= await _list_folders(schedd, list(map(output_location.fetched_folder, transferred)))

    def outputs_of(job: Job) -> JobOutputs:
        key = job.job, job.submission
        if not (ad := queued.get(key) or ended.get(key)):
            paths = output_location.known_path(job, "stdout"), output_location.known_path(job, "stderr")
            return JobOutputs.of(job.workdir, *paths)._replace(doubt=doubt)
        folder = text(ad, "Iwd")
        if not is_spool(folder) or folder in readable:
            return _outputs(ad, folder or "", "", readable.get(folder or "", {}))
        if number(ad, "StageOutFinish"):
            folder = output_location.fetched_folder(ad)
            return _outputs(ad, folder, "SUBMIT_", readable.get(folder, {}))._replace(is_copy=True)
        if key in queued:
            return JobOutputs(folder, {}, f"its files are in the schedd's spool, and {why_closed}")
        return JobOutputs(None, {}, "it has left the queue, and the schedd has deleted its spooled files")

    return await asyncio.to_thread(lambda: list(map(outputs_of, jobs)))


def _covering(jobs: Sequence[Job]) -> str:
    return constraints.covering_clusters({split_id(job.job)[0] for job in jobs})


async def _history(schedd: Schedd, jobs: Sequence[Job]) -> list[Ad]:
    """Returns the history's ads of these jobs' clusters. It is read back to a day before the first was submitted."""
    earliest = int(min(job.submitted_at or job.since for job in jobs).timestamp()) - _HISTORY_SLACK_SECONDS
    # A spooled job's ad is written when it leaves the queue, which can be long after its end.
    since = "-since", f"SUBMIT_Iwd is undefined && EnteredCurrentStatus < {earliest}"
    found = await schedd.fetch_json(
        HISTORY, *since, constraint=_covering(jobs), attributes=_ATTRIBUTES, timeout=_HISTORY_SECONDS
    )
    return parse_ads(HISTORY, found)


def _id(ad: Ad) -> str:
    return f"{ad.get('ClusterId')}.{ad.get('ProcId')}"


def _by_job(jobs: Sequence[Job], found: Sequence[Ad]) -> dict[tuple[str, str], Ad]:
    """Returns the ad of each job that has one, by the job's id and submission."""
    with_id: dict[str, list[Ad]] = {}
    for ad in found:
        with_id.setdefault(_id(ad), []).append(ad)
    return {
        (job.job, job.submission): ad for job in jobs for ad in with_id.get(job.job, [])[::-1] if is_same_job(job, ad)
    }


def _outputs(ad: Ad, folder: str, prefix: str, listing: Mapping[str, float]) -> JobOutputs:
    """Returns the job's outputs in this folder, of which there is a `listing` if it is the job's alone.

    `prefix` is "SUBMIT_" for files that have come out of the spool.
    """
    remaps, final_remaps = output_location.remaps(ad, prefix), output_location.remaps(ad, "SUBMIT_")
    streams = [name for name in (text(ad, "Out"), text(ad, "Err")) if name and name != "/dev/null"]
    # A job on a shared file system transfers nothing, so none of its files is renamed.
    is_transferred = "SpooledOutputFiles" in ad or bool(prefix)
    made = list(_made_files(ad)) or _new_files(ad, listing)
    names, elsewhere = dict[str, str](), text(ad, "OutputDestination")
    for name in [] if elsewhere else [*streams, *made]:
        target = remaps.get(name, name) if is_transferred or name in streams else name
        if _URL.match(target):
            elsewhere = target
            continue
        # In the spool, a file does not yet have the name that the user gave it.
        shown = posixpath.normpath(final_remaps.get(name, target))
        if name in streams or shown.startswith(("/", "../")) or _URL.match(final_remaps.get(name, "")):
            shown = posixpath.basename(shown)
        for node in map(str, range(int(number(ad, "MaxHosts") or 1) if NODE_MARK in target else 1)):
            names.setdefault(posixpath.join(folder, target.replace(NODE_MARK, node)), shown.replace(NODE_MARK, node))
    return JobOutputs(folder, names, doubt=elsewhere and f"it sent output to {elsewhere}, which is not fetched")


def _made_files(ad: Ad) -> Iterator[str]:
    """Yields the names of the files and folders that came back from the job, or else those that were to."""
    # Whatever its name says, HTCondor sets this for every job that transfers files. It has no paths, only top names.
    came_back = None if ad.get("PreserveRelativePaths") and "TransferOutput" in ad else text(ad, "SpooledOutputFiles")
    for name in (came_back or text(ad, "TransferOutput") or "").split(","):
        if name := name.strip().rstrip("/"):
            yield name


def _new_files(ad: Ad, listing: Mapping[str, float]) -> list[str]:
    """Returns what a job that ran in its spool has made or changed there. HTCondor keeps no list of that."""
    sent = [*(text(ad, "TransferInput") or "").split(","), text(ad, "Cmd") or "", text(ad, "In") or ""]
    inputs, sent_by = {posixpath.basename(path.strip()) for path in sent}, (number(ad, "StageInFinish") or 0) + 1
    return [
        name
        for name, modified in listing.items()
        if (name not in inputs or modified >= sent_by) and name != text(ad, "UserLog") and not _OWN_FILE.match(name)
    ]


async def _list_folders(schedd: Schedd, folders: Sequence[str]) -> dict[str, dict[str, float]]:
    """Returns, for each folder that the login can read, when each thing in it was last changed."""
    if not folders:
        return {}
    find = r"""find -H "$@" -maxdepth 1 -readable -printf '%H\0%P\0%T@\0' 2>/dev/null; true"""
    script = f"printf '%s\\0' {join(folders)} | xargs -0 sh -c {quote(find)} sh"
    fields = os.fsdecode(await schedd.tools.check_output(script, "the look at the spool")).split("\0")
    found: dict[str, dict[str, float]] = {}
    for folder, name, modified in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        found.setdefault(folder, {}).update({name: float(modified)} if name else {})
    return found


async def _transfer(schedd: Schedd, spooled: Sequence[Ad]) -> str:
    """Has the schedd send each job's files to a folder of its own, and updates the ads of those that came.

    Left alone, condor_transfer_data would write them all to where they were submitted, each over the one before.
    Returns why the others did not come.
    """
    parent = text(spooled[0], FETCHED_TO) or f"{text(spooled[0], 'SUBMIT_Iwd')}/.jobtrail/spool"
    edits = FETCHED_TO, '"' + parent.replace('"', '\\"') + '"', "SUBMIT_Iwd", output_location.FETCHED_FOLDER
    problem = ""
    for start in range(0, len(spooled), _IDS_AT_ONCE):
        batch, folders = spooled[start : start + _IDS_AT_ONCE], set()
        for ad in batch:
            ad[FETCHED_TO] = parent
            folder, targets = output_location.fetched_folder(ad), output_location.remaps(ad, "SUBMIT_").values()
            relative = [path for path in targets if not (path.startswith("/") or _URL.match(path))]
            folders |= {posixpath.join(folder, posixpath.dirname(path)) for path in ["", *relative]}
        chosen = constraints.with_ids(map(_id, batch))
        script = (
            f"printf '%s\\0' {join(sorted(folders))} | xargs -0 mkdir -p -- &&\n"
            f"{schedd.command('condor_qedit', *edits, constraint=chosen)} &&\n"
            f"{schedd.command('condor_transfer_data', constraint=chosen)}"
        )
        try:
            await schedd.tools.check_output(script, "condor_transfer_data", _TRANSFER_SECONDS)
        except SourceError as error:
            problem = str(error)
            continue
        for ad in batch:
            # The schedd itself sets this only a moment later.
            ad["StageOutFinish"] = 1
    return problem
