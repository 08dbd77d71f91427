"""Reads lists of sbatch's options, in which one setting has several spellings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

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


class _Option(NamedTuple):
    # As it was spelled.
    name: str
    setting: str
    value: str
    words: Sequence[str]


def values(words: Sequence[str], setting: str) -> list[str]:
    """Returns each value that a setting is given, as `--name value`, `--name=value`, `-n value` or `-nvalue`."""
    return [option.value for option in _read(words) if option.setting == setting]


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


def _read(words: Sequence[str]) -> Iterator[_Option]:
    starts = [index for index, word in enumerate(words) if word.startswith("-")]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        first, *rest = words[start:end]
        name, value = first.partition("=")[::2] if first.startswith("--") else (first[:2], first[2:])
        value = value or next(iter(rest), "")
        is_for_gpus = name == "--gres" and "gpu" in value
        yield _Option(name, "--gpus" if is_for_gpus else _SETTINGS.get(name, name), value, words[start:end])
