"""Works out which of accounting's caps on queued jobs hold for a request, by the rules of Slurm's controller."""

import re
from collections.abc import Iterator, Sequence
from shlex import quote
from typing import NamedTuple

from monitor.schedulers.slurm import sbatch_options

# Each cap of a QOS: its name in sacctmgr, and what the controller calls it where it counts the jobs.
_QOS_CAPS = {
    "GrpSubmitJobs": "",
    "MaxSubmitJobsPerAccount": "MaxSubmitJobsPA",
    "MaxSubmitJobsPerUser": "MaxSubmitJobsPU",
}
_SECTION = "=====\n"


class Cap(NamedTuple):
    """A cap on queued jobs, and how many jobs count against it now."""

    name: str
    limit: int
    used: int
    # How far below the limit the count has to stay.
    margin: int = 0

    @property
    def room(self) -> int:
        """How many more jobs it lets in."""
        return max(self.limit - self.margin - self.used, 0)


def query_script(user: str) -> str:
    """Returns the script whose output `read_caps` takes."""
    listing, name = "sacctmgr --noheader --parsable2 show", quote(user)
    commands = [
        f"scontrol --oneliner show assoc_mgr users={name} flags=users,assoc,qos",
        "scontrol --oneliner show partition",
        f"{listing} assoc user={name} format=Cluster,Account,Partition,DefaultQOS,QOS",
        f"{listing} qos format=Name,Flags,{','.join(_QOS_CAPS)}",
        """printf '%s\\n' "$SBATCH_ACCOUNT" "$SBATCH_PARTITION" "$SBATCH_QOS" """,
    ]
    return f"\nprintf %s {quote(_SECTION)}\n".join(commands)


def read_caps(output: str, options: Sequence[str], user: str, cluster: str) -> list[Cap]:
    """Returns the caps on a job with these options of sbatch. There are none if it can't be told which hold."""
    usage, partitions, own_rows, qos_rows, variables = (part.splitlines() for part in output.split(_SECTION))
    account, partition, qos = (
        next(reversed(sbatch_options.values(options, option)), variable)
        for option, variable in zip(("--account", "--partition", "--qos"), variables, strict=False)
    )
    account = account.lower() or _first(usage, rf"^UserName={re.escape(user)}\(\d+\) DefAccount=(\S+)")
    partition = partition or _first(partitions, r"^PartitionName=(\S+) .* Default=YES")
    # An association for one partition comes before the one for all.
    rows = {row[2]: row[3:] for row in (line.split("|") for line in own_rows) if row[:2] == [cluster, account]}
    scope = partition if partition in rows else ""
    if scope not in rows or "," in partition + qos:
        return []
    default_qos, allowed_qos = rows[scope]
    qos = qos.lower() or default_qos or (allowed_qos if allowed_qos and "," not in allowed_qos else "normal")
    partition_qos = _first(partitions, rf"^PartitionName={re.escape(partition)} .* QoS=(\S+)")
    caps = _qos_caps(qos_rows, usage, [partition_qos, qos], account, user)
    return [*caps.values(), *_association_caps(usage, account, user, scope, list(caps))]


def _qos_caps(rows: list[str], usage: list[str], names: list[str], account: str, user: str) -> dict[str, Cap]:
    """Returns each kind of cap from the first QOS that sets it: the partition's, unless the job's own overrides it."""
    settings = {name: rest for name, *rest in (row.split("|") for row in rows)}
    if "OverPartQOS" in settings.get(names[1], [""])[0]:
        names = names[::-1]
    owners = {"MaxSubmitJobsPA": re.escape(account), "MaxSubmitJobsPU": rf"(?:{re.escape(user)}\(\d+\)|\d+)"}
    caps: dict[str, Cap] = {}
    for name in filter(settings.__contains__, names):
        for (kind, counter), limit in zip(_QOS_CAPS.items(), settings[name][1:], strict=False):
            where = rf"{owners[counter]}=\{{[^}}]*?{counter}" if counter else kind
            used = _first(usage, rf"^QOS={re.escape(name)}\(.*? {where}=\w+\((\d+)\)")
            if limit.isdecimal():
                caps.setdefault(kind, Cap(f"{kind} of the QOS {name}", int(limit), int(used or 0)))
    return caps


def _association_caps(usage: list[str], account: str, user: str, scope: str, of_qos: list[str]) -> Iterator[Cap]:
    """Yields the caps of the user's association and of the accounts above it, apart from those that a QOS replaces."""
    fields = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in usage if line.startswith("ClusterName="))
    known = {(each["Account"], each["UserName"].partition("(")[0], each["Partition"]): each for each in fields}
    kinds = [] if "GrpSubmitJobs" in of_qos else ["GrpSubmitJobs"]
    own_kinds = kinds if any(kind.startswith("Max") for kind in of_qos) else [*kinds, "MaxSubmitJobs"]
    levels = [(f"{user} in the account {account}", known.get((account, user, scope), {}), own_kinds)]
    while parent := known.pop((account, "", ""), None):
        levels.append((f"the account {account}", parent, kinds))
        account = parent.get("ParentAccount", "").partition("(")[0]
    for owner, association, names in levels:
        for kind in names:
            if match := re.fullmatch(r"(\d+)\((\d+)\)", association.get(kind, "")):
                yield Cap(f"{kind} of {owner}", int(match[1]), int(match[2]))


def _first(lines: list[str], pattern: str) -> str:
    """Returns the pattern's group in the first line that has it, or empty text."""
    return next((match[1] for line in lines if (match := re.search(pattern, line))), "")
