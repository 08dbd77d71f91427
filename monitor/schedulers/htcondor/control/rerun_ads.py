"""Turns the ad of an ended job into that of its next try: what was submitted stays, and what the run added goes."""

import posixpath
import re
from typing import NamedTuple

from monitor.model.control import flag_name
from monitor.model.problems import ProblemKind
from monitor.model.records import Request
from monitor.schedulers.htcondor.arguments import WRAPPER
from monitor.schedulers.htcondor.classads import KIB
from monitor.schedulers.htcondor.constraints import KEY_ATTRIBUTE
from monitor.schedulers.htcondor.control.output_location import FETCHED_TO, remaps
from monitor.schedulers.htcondor.control.quoting import is_expression_writable, macro
from monitor.schedulers.htcondor.control.requests import attribute_values
from monitor.schedulers.htcondor.job_ads import JobAd
from monitor.schedulers.htcondor.problems import has_fixed_limit

# What HTCondor's daemons add to an ad, as a pattern for `grep -E`. Any other name could be the user's own.
RUN_STATE = "|".join(
    [
        # The job's place in the queue.
        "GlobalJobId|User|OsUser|MyType|TargetType|ServerTime|AutoCluster(Id|Attrs)|TotalSubmitProcs|JobSetId",
        "JobBatchId|JobSubmit(File|Method)|Condor(Version|Platform)|SubmitVersion|EditedClusterAttrs|Managed(Manager)?",
        "JobMaterialize(Date|ItemsFile|ItemCount|NextProcId|NextRow|Paused|PauseReason)|ScheddBday|ScheddInterval",
        "AuthToken[a-z]+|x509UserProxy[a-z]+|Stage(In|Out)(Start|Finish)|SpooledOutputFiles|JobFinishedHookDone",
        # Its statuses and exits.
        "LastJobStatus|CompletionDate|(Last)?(Hold|Release|Remove|Requeue|Vacate)Reason(Code|SubCode)?|JobStatusOnRelease",
        "((Pre|Post)Cmd)?Exit(BySignal|Code|Signal|Status|Reason)|JobCoreDumped|JobCoreFileName|ToE|TerminationPending",
        "Exception(Hierarchy|Name|Type)|LastShadowException|JobCoolDownExpiration|RetryRequest[a-z]+Index",
        "Num(Ckpts|Restarts|SystemHolds|Pids|Holds(ByReason)?|Vacates(ByReason)?(PreExecution)?)|JobRunCount",
        "Num(Job(Starts|Completions|Matches|Reconnects|CoolDowns)|Shadow(Starts|Exceptions)|(In|Out)putTransferStarts)",
        "TotalSuspensions|TotalJobReconnectAttempts|CheckpointNumber|JobCheckpointNumber|TimerRemove",
        # Its slots.
        "MachineAttr.*[0-9]|LastMatch(Name|List)[0-9]+|[a-z]+Provisioned|ProvisionedResources|Assigned(GPU|Cpu)s",
        "(Last|All)?Remote(Hosts?|Pool|SlotID|Iwd)|(Last)?(Public)?ClaimIds?|Start[de]r?(IpAddr|Principal|SendsAlives)",
        "Last(MatchTime|RejMatch[a-z]+|JobLeaseRenewal|VacateTime|SuspensionTime|CheckpointTime)|ShadowBday",
        "CurrentHosts|OrigMaxHosts|WantMatchDiagnostics|Submitter(Group|NegotiatingGroup|Autoregroup)|OSHomeDir",
        "Job(Last)?StartDate|JobCurrent[a-z]+|JobDisconnectedDate|FirstJobMatchDate|InitialWaitDuration",
        "Activation[a-z]*Duration|ExecuteDirWasEncrypted|Std(out|err)Mtime",
        # Its use.
        "(Last|Cumulative)?Remote(WallClockTime|UserCpu|SysCpu)|WallClockCheckpoint|Local(User|Sys)Cpu|IOWait",
        "(Committed|Cumulative|Uncommitted)(Slot|Suspension|Transfer)?Time|ScratchDirFileCount",
        "(ImageSize|ResidentSetSize|ProportionalSetSizeKb|ExecutableSize|DiskUsage|NumCkpts)_RAW",
        "ImageSize|ResidentSetSize|ProportionalSetSizeKb|(Memory|Disk|Cpus|GPUs(Memory|Average)?)Usage|JobVMCpuUtilization",
        "(Recent)?(Block(Read|Write)(s|K?bytes)|Stats[a-z]+Starter|WindowMaxStarter)|Bytes(Sent|Recvd)|Network(In|Out)",
        "Transfer(In|Out)?(Queued|Started|Finished)|Transfer(In|Out)put(Stats|FileCounts)|Transferring(In|Out)put(Time)?",
        "(In|Out)putPluginResultList",
        # DAGMan's account of itself.
        "DAG_(Stats|Status|InRecovery|AdUpdateTime|Jobs[a-z]+|Nodes[a-ce-z][a-z]+)|DAGMan_Max[a-z]+",
    ]
)
# The state that is read first.
_READ_STATE = (
    "ClusterId ProcId Owner QDate JobStatus EnteredCurrentStatus JobUniverse DAG_NodesDone JobMaterializeDigestFile "
    f"JobMaterializeLimit JobMaterializeMaxIdle {KEY_ATTRIBUTE} {FETCHED_TO}"
).split()
NEW_CLUSTER = macro("Cluster")
_NEW_ID = f"{NEW_CLUSTER}.{macro('Process')}"
_SPOOLED = ("Iwd", "Cmd", "In", "TransferInput", "UserLog", "x509userproxy", "DataReuseManifestSHA256")
_PROBLEMS = {
    "memory_bytes": ProblemKind.OUT_OF_MEMORY,
    "disk_bytes": ProblemKind.OUT_OF_DISK,
    "wall_seconds": ProblemKind.OUT_OF_TIME,
}
_ID_PART = re.compile(r"(?<![\w.])(?:MY\.)?(ClusterId|ProcId)\b", re.IGNORECASE)
_EXPANSION = re.compile(r"\$\$\((\[.*?\]|[\w.]+)\)")
_URL = re.compile(r"[A-Za-z][\w+.-]*://")


class NotReproducible(Exception):
    """A job can't run as it did. The message is a clause that says why."""


class NeededFile(NamedTuple):
    """A file or folder that must be on the access point for a job to start."""

    what: str
    path: str


def as_string(text: str) -> str:
    """Returns text as a string in the old ClassAd syntax, where a backslash escapes nothing but a quote."""
    return '"' + text.replace('"', '\\"') + '"'


def is_spooled(ad: JobAd) -> bool:
    """Returns whether the job was submitted with -spool. It is so until `undo_spooling`."""
    return "SUBMIT_Iwd" in ad


def undo_spooling(ad: JobAd) -> None:
    """Gives a spooled job the paths that it was submitted with, which the schedd keeps under other names."""
    if fetched_to := ad.text(FETCHED_TO):
        # `fetch` has overwritten the folder. The one that it fetched to is in that of one of the jobs.
        folder = fetched_to.removesuffix("/.jobtrail/spool")
        if not any(ad.text(f"SUBMIT_{name}").startswith(f"{folder}/") for name in ("Cmd", "UserLog")):
            raise NotReproducible("since its files were fetched, its ad no longer names the folder it came from")
        ad.set("SUBMIT_Iwd", as_string(folder))
    for name in _SPOOLED:
        if f"SUBMIT_{name}" in ad:
            ad.set(name, ad.expression(f"SUBMIT_{name}"))
    # Those that name a URL have stayed.
    rules = [ad.text(f"{prefix}TransferOutputRemaps") for prefix in ("SUBMIT_", "")]
    if any(rules):
        ad.set("TransferOutputRemaps", as_string(";".join(filter(None, rules))))
    ad.drop(*[f"SUBMIT_{name}" for name in (*_SPOOLED, "TransferOutputRemaps")])


def output_paths(ad: JobAd) -> list[str]:
    """Returns where the job's stdout and stderr can be, with each $$(x) filled in, and before and after a remap."""
    *names, rules = (ad.text(f"MATCH_EXP_{name}") or ad.text(name) for name in ("Out", "Err", "TransferOutputRemaps"))
    renamed = remaps({"TransferOutputRemaps": rules}, "")
    return [posixpath.join(ad.text("Iwd"), each) for name in names for each in (name, renamed.get(name)) if each]


def drop_matches(ad: JobAd) -> None:
    """Deletes the schedd's notes of what each $$(x) came to. Only their case tells their names from a user's."""
    ad.drop(*[name for name, _ in ad.attributes.values() if name.startswith("MATCH_")])


def needed_files(ad: JobAd) -> list[NeededFile]:
    """Returns what the job needs on the access point, but for what only its slot can name, and our own files."""
    folder = ad.text("Iwd")
    names = [("folder", folder), ("proxy", ad.text("x509userproxy"))]
    if ad.expression("TransferExecutable") != "false":
        names.append(("executable", ad.text("Cmd")))
    if ad.expression("TransferIn") != "false":
        names.append(("stdin", ad.text("In")))
    names += [("input file", name.strip()) for name in ad.text("TransferInput").split(",")]
    names.append(("log's folder", posixpath.dirname(ad.text("UserLog"))))
    if "OutputDestination" not in ad:
        names += [("output's folder", posixpath.dirname(ad.text(name))) for name in ("Out", "Err")]
    own = own_folder(ad)
    return [
        NeededFile(what, posixpath.join(folder, name))
        for what, name in names
        if name and "$$(" not in name and not _URL.match(name) and name not in (own, f"{own}/{WRAPPER}")
    ]


def own_folder(ad: JobAd) -> str | None:
    """Returns the folder of the request that submitted the job, if we did and its log, output or program is there."""
    folders = [posixpath.dirname(ad.text(name)) for name in ("UserLog", "Out", "Err", "Cmd")]
    key = ad.text(KEY_ATTRIBUTE)
    return next((each for each in folders if key and re.search(rf"/\.jobtrail[^/]*/{re.escape(key)}$", each)), None)


def is_wrapped(ad: JobAd) -> bool:
    """Returns whether the job's program is our wrapper."""
    return posixpath.basename(ad.text("Cmd")) == WRAPPER


def check_writable(ad: JobAd) -> None:
    """Raises NotReproducible if an attribute can't be put in a submit file."""
    for name, expression in ad.attributes.values():
        if not (re.fullmatch(r"\w+", name, re.ASCII) and is_expression_writable(expression)):
            raise NotReproducible(f"its attribute {name[:80]} has text that a submit file can't hold")


def change_request(ad: JobAd, request: Request, time_attribute: str | None) -> None:
    """Gives the job the figures that the request has."""
    for name, value in attribute_values(request, ad, time_attribute).items():
        ad.set(name, str(value))
        resource = name.removeprefix("Request")
        # condor_submit adds such a clause only for more than one core, and for a GPU if there is one.
        if resource in ("Memory", "Disk", "Cpus", "GPUs") and name.lower() not in ad.expression("Requirements").lower():
            least = 1 if resource == "Cpus" else 0
            clause = f" && (TARGET.{resource} >= {name})" if value > least else ""
            ad.set("Requirements", f"({ad.expression('Requirements')}){clause}")
        # The steps of retry_request_memory could be below the new figure.
        if name in (steps := ad.text("TransformOnEvict").split()):
            ad.set("TransformOnEvict", as_string(" ".join(step for step in steps if step != name)))


def warn_of_fixed_limits(ad: JobAd, request: Request) -> list[str]:
    """Returns a sentence for each new figure that the job's own policy takes no notice of."""
    return [
        f"A job's own {setting} has a limit that {flag_name(field)} does not change: {ad.expression(name)[:200]}."
        for name, setting in (("PeriodicHold", "periodic_hold"), ("PeriodicRemove", "periodic_remove"))
        for field, kind in _PROBLEMS.items()
        if getattr(request, field) and has_fixed_limit(ad.expression(name), kind)
    ]


def next_try(old: JobAd, folder: str, *, has_new_wrapper: bool) -> JobAd:
    """Returns the attributes to submit, with macros for the new id. `folder` is that of the new request."""
    ad = JobAd(dict(old.attributes))
    ad.drop(*_READ_STATE)
    for name, expression in list(ad.attributes.values()):
        if "procid" in (lowered := expression.lower()) or "clusterid" in lowered:
            ad.set(name, _with_id(expression, old))
    if (size := old.number("ExecutableSize")) is not None:
        # The first estimates, which the default requests go by. The run has overwritten them.
        ad.set("ImageSize", str(size))
        ad.set("DiskUsage", str(max(size + (old.number("TransferInputSizeMB") or 0) * KIB, 1)))
    if is_wrapped(old):
        # The first argument is the id under which it is sampled.
        ad.set(
            "Arguments",
            re.sub(rf"(?<![\w.]){re.escape(old.id)}(?![\w.])", _NEW_ID, old.expression("Arguments"), count=1),
        )
    if own := own_folder(old):
        _move_own_files(ad, old.id, own, folder, has_new_wrapper)
    return ad


def _with_id(expression: str, old: JobAd) -> str:
    """Returns an expression with the old job's numbers for ClusterId and ProcId, as the new job has others."""

    def filled(text: str) -> str:
        return _ID_PART.sub(lambda part: old.expression(part[1]), text)

    def in_expansion(match: re.Match[str]) -> str:
        return f"$$([{filled(match[1])}])" if _ID_PART.fullmatch(match[1]) else filled(match[0])

    # The odd parts are strings, in which only a $$(x) is worked out.
    parts = re.split(r'("(?:\\"|[^"])*")', expression)
    parts[0::2] = map(filled, parts[0::2])
    parts[1::2] = [_EXPANSION.sub(in_expansion, part) for part in parts[1::2]]
    return "".join(parts)


def _move_own_files(ad: JobAd, old_id: str, old: str, new: str, has_new_wrapper: bool) -> None:
    """Puts the files that we name in the new request's folder, so that `remove --clean` of one try spares the other."""
    names = {f"{old_id}.out": f"{_NEW_ID}.out", f"{old_id}.err": f"{_NEW_ID}.err", "job.log": "job.log"}
    names |= {WRAPPER: WRAPPER, f"{old_id}.journal": f"{_NEW_ID}.journal"} if has_new_wrapper else {}
    for old_name, new_name in names.items():
        for attribute in ("Out", "Err", "UserLog", "Cmd"):
            if ad.text(attribute) == f"{old}/{old_name}":
                ad.set(attribute, as_string(f"{new}/{new_name}"))
        if "TransferOutputRemaps" in ad:
            # The rest of a path is escaped there. Such jobs keep their work folder, so that only the key changes.
            ends = f"/{posixpath.basename(old)}/{old_name}", f"/{posixpath.basename(new)}/{new_name}"
            ad.set("TransferOutputRemaps", ad.expression("TransferOutputRemaps").replace(*ends))
