"""Says whether a node has the features and the size that a job's options of sbatch ask of each of its nodes."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence

from monitor.model.errors import UsageError
from monitor.schedulers.slurm import sbatch_options, values

MIB = 1024 * 1024
# A node, a partition or a reservation, as `scontrol show` gives it.
Entry = Mapping[str, str]
_MAX_CONSTRAINT = 500


class NodeNeeds:
    """The least that a job needs on a node."""

    def __init__(self, options: Sequence[str]) -> None:
        self._options = options
        self._tasks = self._number("--ntasks-per-node", "--tasks-per-node") or 1
        self._tasks_per_core = self._number("--ntasks-per-core")
        self._tasks_per_socket = self._number("--ntasks-per-socket")
        self._threads = self._number("--threads-per-core") or int(self._text("--hint") == "nomultithread")
        self._resources = self._generic_resources()
        gpus = self._resources["gpu"]
        cpus = self._tasks * (self._number("--cpus-per-task", "-c") or 1)
        self._cpus = max(cpus, gpus * self._number("--cpus-per-gpu"), self._number("--mincpus"))
        # A later option for memory replaces an earlier one of any kind.
        kinds = {"--mem": 1, "--mem-per-cpu": self._cpus, "--mem-per-gpu": gpus}
        kind = sbatch_options.last_name(options, *kinds) or "--mem"
        self._memory_bytes = _bytes(self._text(kind)) * kinds[kind]
        self._disk_bytes = _bytes(self._text("--tmp"))

    def are_met_by(self, node: Entry) -> bool:
        sockets, threads = figure(node, "Sockets") or 1, figure(node, "ThreadsPerCore") or 1
        cores, resources = max(cpus_of(node) // threads, 1), resources_of(node)
        return (
            self._cpus <= (cores * self._threads if self._threads else cpus_of(node))
            and self._threads <= threads
            and self._tasks <= (self._tasks_per_core * cores or self._tasks)
            and self._tasks <= (self._tasks_per_socket * sockets or self._tasks)
            and self._memory_bytes <= memory_of(node)
            and self._disk_bytes <= figure(node, "TmpDisk") * MIB
            and self._resources <= resources
        )

    def _generic_resources(self) -> Counter[str]:
        needed = _resources(self._text("--gres"))
        kind = sbatch_options.last_name(self._options, "--gpus", "-G", "--gpus-per-node", "--gpus-per-task")
        if kind:
            gpus = _resources(",".join(f"gpu:{part}" for part in self._text(kind).split(",")))
            # --gpus is for the whole job, and each of its nodes has a share. With no number of nodes that may be 1.
            nodes = values.whole(self._text("--nodes", "-N") or "1")
            for name, count in gpus.items():
                shares = {"--gpus-per-node": count, "--gpus-per-task": count * self._tasks}
                needed[name] = shares.get(kind, count if nodes == 1 else min(count, 1))
        return needed

    def _text(self, *names: str) -> str:
        return sbatch_options.last_value(self._options, *names)

    def _number(self, *names: str) -> int:
        return values.whole(self._text(*names)) or 0


def figure(entry: Entry, key: str) -> int:
    """Returns a whole number of an entry, or 0 if it has none, as for UNLIMITED."""
    return values.whole(entry.get(key, "")) or 0


def cpus_of(node: Entry) -> int:
    """Returns how many CPUs a node has for jobs, which leaves out those that it keeps for its system."""
    return figure(node, "CPUEfctv") or figure(node, "CPUTot")


def memory_of(node: Entry) -> int:
    """Returns how many bytes of memory a node has for jobs."""
    return (figure(node, "RealMemory") - figure(node, "MemSpecLimit")) * MIB


def resources_of(node: Entry) -> Counter[str]:
    """Returns how many a node has of each generic resource, such as `gpu` and `gpu:a100`."""
    return _resources(re.sub(r"\([^)]*\)|:no_consume", "", node.get("Gres", "")))


def _resources(text: str) -> Counter[str]:
    """Reads a list such as `gpu:a100:2,nvme`. What has a type also counts under its name alone."""
    counts = Counter[str]()
    for part in filter(None, text.split(",")):
        words = re.sub("^gres[:/]", "", part).split(":")
        count = values.size(words[-1].upper()) if len(words) > 1 else None
        name = words if count is None else words[:-1]
        counts.update(dict.fromkeys({name[0], ":".join(name)} - {"none"}, 1 if count is None else count))
    return counts


def _bytes(text: str) -> int:
    """Reads a size of sbatch, which is in MiB unless it has a unit."""
    return values.size(f"{text}M" if text.isdigit() else text.upper().removesuffix("B")) or 0


def alternatives(constraint: str) -> list[str]:
    """Returns the constraints of which all of a job's nodes must meet the same one. `[a|b]` makes two."""
    if "*" in constraint or constraint.count("[") > 1 or len(constraint) > _MAX_CONSTRAINT:
        raise UsageError(f'Nodes can\'t be counted for the constraint "{constraint[:80]}". Name only their features.')
    if not (match := re.search(r"\[(.*)\]", constraint)):
        return [constraint]
    choices = re.split(r"\|(?![^()]*\))", match[1])
    return [f"{constraint[: match.start()]}({choice}){constraint[match.end() :]}" for choice in choices]


def meets(features: Container[str], constraint: str) -> bool:
    """Returns whether a node with these features meets a constraint such as `(a|b)&c`."""
    return _evaluate(iter(re.findall(r"[&|()]|[^&|(),\s]+", constraint.replace(",", "&"))), features)


def _evaluate(tokens: Iterator[str], features: Container[str]) -> bool:
    # Slurm reads from left to right, and gives & no precedence.
    result, operator = True, "&"
    for token in tokens:
        if token == ")":
            break
        if token in ("&", "|"):
            operator = token
        else:
            value = _evaluate(tokens, features) if token == "(" else token in features
            result = result and value if operator == "&" else result or value
    return result
