"""Reads lists of sbatch's options, in which one setting has several spellings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from monitor.schedulers.slurm.values import size as parse_size

# For each setting, the other options that set it. sbatch refuses some of them together, such as two kinds of memory.
_SPELLINGS = {
    "--account": "-A",
    "--array": "-a",
    "--begin": "-b",
    "--chdir": "-D",
    "--clusters": "-M --cluster",
    "--constraint": "-C",
    "--cpus-per-task": "-c --cpus-per-gpu",
    "--dependency": "-d",
    "--distribution": "-m",
    "--error": "-e",
    "--exclude": "-x",
    "--exclusive": "-s --oversubscribe",
    "--gpus": "-G --gpus-per-node --gpus-per-socket --gpus-per-task",
    "--hint": "--threads-per-core",
    "--input": "-i",
    "--job-name": "-J",
    "--licenses": "-L",
    "--mem": "--mem-per-cpu --mem-per-gpu",
    "--nodelist": "-w",
    "--nodes": "-N",
    "--ntasks": "-n --ntasks-per-node --tasks-per-node",
    "--output": "-o",
    "--partition": "-p",
    "--qos": "-q",
    "--requeue": "--no-requeue",
    "--time": "-t",
}
_SETTINGS = {spelling: setting for setting, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_SETTINGS |= {"-F": "--nodefile", "-S": "--core-spec"}
# The options whose value, if they have one, is never the next word.
SHORT_SWITCHES = frozenset("HkOQsvW")
_SWITCHES = """contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue oom-kill-step overcommit
    oversubscribe parsable propagate quiet reboot requeue resv-ports spread-job stepmgr test-only use-min-nodes verbose
    wait"""
# The rest of Slurm 24.11's, apart from those above.
_OTHERS = """acctg-freq batch bb bbf cluster-constraint comment container container-id core-spec cores-per-socket
    cpu-freq deadline delay-boot export export-file extra extra-node-info gid gpu-bind gpu-freq gres gres-flags
    kill-on-invalid-dep mail-type mail-user mcs-label mem-bind mincpus network nodefile ntasks-per-core ntasks-per-gpu
    ntasks-per-socket open-mode prefer priority profile reservation segment signal sockets-per-node switches thread-spec
    time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap"""
LONG_SWITCHES = frozenset(f"--{name}" for name in _SWITCHES.split())
_LONG_NAMES = {name for name in (*_SPELLINGS, *_SETTINGS) if name.startswith("--")} | LONG_SWITCHES
_LONG_NAMES |= {f"--{name}" for name in _OTHERS.split()}


class _Option(NamedTuple):
    # As it was spelled.
    name: str
    setting: str
    value: str
    words: Sequence[str]


def values(words: Sequence[str], setting: str) -> list[str]:
    """Returns each value that a setting is given, as `--name value`, `--name=value`, `-n value` or `-nvalue`."""
    return [option.value for option in _read(words) if option.setting == setting]


def last_setting(words: Sequence[str], setting: str) -> str:
    """Returns the value that counts for a setting, in whichever spelling, or empty text."""
    return next(reversed(values(words, setting)), "")


def last_name(words: Sequence[str], *names: str) -> str:
    """Returns which of the options with just these names comes last, or empty text if none is there."""
    return next((option.name for option in reversed(list(_read(words))) if option.name in names), "")


def last_value(words: Sequence[str], *names: str) -> str:
    """Returns the value of the last option with one of just these names, or empty text."""
    return next((option.value for option in reversed(list(_read(words))) if option.name in names), "")


def not_set_by(words: Sequence[str], defaults: Sequence[str]) -> list[str]:
    """Returns the words of those default options whose settings the first words leave alone."""
    taken = {option.setting for option in _read(words)}
    return [word for option in _read(defaults) if option.setting not in taken for word in option.words]


def overridden(words: Sequence[str], changes: Sequence[str]) -> list[str]:
    """Returns the options with these changes in the place of whatever else sets the same."""
    return [*not_set_by(changes, words), *changes]


def full_name(name: str) -> str:
    """Returns the long name for a short option with a value, or for one that is cut short, as sbatch allows."""
    if not name.startswith("--"):
        return "--extra-node-info" if name == "-B" else _SETTINGS.get(name, name)
    longer = [] if name in _LONG_NAMES else [each for each in _LONG_NAMES if each.startswith(name)]
    return longer[0] if len(longer) == 1 else name


def is_known(name: str) -> bool:
    """Returns whether sbatch itself has an option of this name. A site's plug-ins can add more."""
    return full_name(name) in _LONG_NAMES or (name[:1] == "-" and name[1:] in SHORT_SWITCHES)


def takes_value(name: str) -> bool:
    """Returns whether an option with this full name takes the next word, if it has no value in its own."""
    return name in _LONG_NAMES and name not in LONG_SWITCHES


def size(value: str) -> int:
    """Parses a size as sbatch takes it, where a plain number is in mebibytes. Anything else gives 0."""
    text = value.upper().removesuffix("B").removesuffix("I")
    return parse_size(f"{text}M" if text.isdigit() else text) or 0


def _read(words: Sequence[str]) -> Iterator[_Option]:
    starts = [index for index, word in enumerate(words) if word.startswith("-")]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        first, *rest = words[start:end]
        name, value = first.partition("=")[::2] if first.startswith("--") else (first[:2], first[2:])
        name = full_name(name) if first.startswith("--") else name
        value = value or next(iter(rest), "")
        is_for_gpus = name == "--gres" and "gpu" in value
        yield _Option(name, "--gpus" if is_for_gpus else _SETTINGS.get(name, name), value, words[start:end])
