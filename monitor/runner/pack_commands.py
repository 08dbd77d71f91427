"""Works out the words and the variables of each task of an allocation."""

from typing import Any, Dict, List, Mapping, Optional

from .command import to_bytes
from .images import image_variables, image_words
from .slots import Message

_INDEX_VARIABLE = b"JOBTRAIL_INDEX"
_GPUS_VARIABLE = b"CUDA_VISIBLE_DEVICES"
# HTCondor sets these to the cores of the whole allocation.
_THREAD_VARIABLES = (
    b"CUBACORES",
    b"GOMAXPROCS",
    b"JULIA_NUM_THREADS",
    b"MKL_NUM_THREADS",
    b"NUMEXPR_NUM_THREADS",
    b"OMP_NUM_THREADS",
    b"OMP_THREAD_LIMIT",
    b"OPENBLAS_NUM_THREADS",
    b"PYTHON_CPU_COUNT",
    b"ROOT_MAX_THREADS",
    b"TF_LOOP_PARALLEL_ITERATIONS",
    b"TF_NUM_THREADS",
)


class TaskCommands:
    """Fills a row's values into the pack's command, in whose texts a column's number stands between two NULs."""

    def __init__(self, settings: Dict[str, Any], columns: List[int], inherited: Dict[bytes, bytes]) -> None:
        words, env, stdout, stderr = settings["job"]
        self._columns = columns
        self._concurrency: int = settings["concurrency"]
        self._has_gpus = bool(settings["gpus"])
        self._apptainer: Optional[bytes] = None
        self._image_words: List[str] = []
        # Where each program is that a task would not find by its first word.
        self.programs: Mapping[str, str] = {}
        self._words = [self._template(word) for word in words]
        self._own_env = {name: self._template(value) for name, value in env.items() if "\0" in value}
        self._paths = {name: self._template(path) for name, path in (("stdout", stdout), ("stderr", stderr)) if path}
        given = {to_bytes(name): to_bytes(value) for name, value in env.items() if "\0" not in value}
        inherited = {name: value for name, value in inherited.items() if name != _INDEX_VARIABLE}
        # The variables of `--pre-run` and `--post-run`, and those that all tasks have.
        self.hook_env = {**inherited, **given}
        self._added_env = {**_thread_counts(settings, inherited), **given}
        self.task_env = {**inherited, **self._added_env}
        visible = self.task_env.get(_GPUS_VARIABLE, b"").decode(errors="replace").split(",")
        is_ours_to_share = settings["gpus"] > 1 and len(visible) > 1 and _GPUS_VARIABLE.decode() not in env
        self._gpus = visible if is_ours_to_share else []

    def use_image(self, apptainer: bytes, image: bytes) -> None:
        """Makes each task start in an image."""
        self._apptainer = apptainer
        self._image_words = [_text(word) for word in image_words(apptainer, image, has_gpus=self._has_gpus)]
        self.task_env.update(image_variables(apptainer, self._added_env))

    def command(self, row: int, values: List[str], place: int) -> Message:
        """Returns a task as a slot takes it. `place` is below the concurrency, and no other running task has it."""
        env = {name: value.format(*values) for name, value in self._own_env.items()}
        # A task that is a rerun has its first try's row as a further value.
        env["JOBTRAIL_INDEX"] = values[-1] if len(values) > len(self._columns) else str(row)
        if self._gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(self._gpus[place % len(self._gpus) :: self._concurrency])
        if self._apptainer:
            added = image_variables(self._apptainer, {to_bytes(name): to_bytes(value) for name, value in env.items()})
            env.update((_text(name), _text(value)) for name, value in added.items())
        words = [word.format(*values) for word in self._words]
        words[0] = self.programs.get(words[0], words[0])
        message = {"row": row, "words": self._image_words + words, "env": env}
        for name, path in self._paths.items():
            message[name] = path.format(*values)
        return message

    def _template(self, text: str) -> str:
        parts = text.replace("{", "{{").replace("}", "}}").split("\0")
        parts[1::2] = [f"{{{self._columns.index(int(column))}}}" for column in parts[1::2]]
        return "".join(parts)


def own_environment() -> Dict[bytes, bytes]:
    """Returns the variables that this process was started with. Python may have added a locale to `os.environ`."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, has_value, value in entries if has_value}


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _thread_counts(settings: Dict[str, Any], inherited: Dict[bytes, bytes]) -> Dict[bytes, bytes]:
    """Keeps each task from starting a thread for every core of the allocation. A lower count is never raised."""
    if settings["concurrency"] == 1 and not settings["task_cpus"]:
        return {}
    share = settings["task_cpus"] or max(settings["cpus"] // settings["concurrency"], 1)
    too_high = [name for name in _THREAD_VARIABLES if inherited.get(name, b"").isdigit()]
    too_high = [name for name in too_high if int(inherited[name]) > share]
    unset = [] if b"OMP_NUM_THREADS" in inherited else [b"OMP_NUM_THREADS"]
    return dict.fromkeys(too_high + unset, b"%d" % share)
