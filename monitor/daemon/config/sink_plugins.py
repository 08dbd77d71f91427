"""Makes a sink from the class that an entry point names and a table of options."""

import inspect
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from msgspec import NODEFAULT, Struct, defstruct, structs

from monitor.daemon.config.toml_tables import convert
from monitor.model.errors import UsageError
from monitor.model.sink import Sink


class SinkPlugin:
    """A type of sink, loaded from its entry point: a class with `async def send`.

    Its options, `keys`, are a Struct's fields, or else its constructor's parameters. `where` names the table in errors.
    """

    def __init__(self, where: str, entry: EntryPoint) -> None:
        self._where, self._what = where, f'the sink type "{entry.name}" ({entry.value})'
        try:
            self.sink_class = entry.load()
            self._options = self.sink_class if issubclass(self.sink_class, Struct) else _options(self.sink_class)
            self.keys = {field.encode_name for field in structs.fields(self._options)}
        except (Exception, SystemExit) as error:
            raise UsageError(f"{where}: can't load {self._what}: {_describe(error)}.") from None
        if not inspect.iscoroutinefunction(getattr(self.sink_class, "send", None)):
            raise UsageError(f"{where}: {self._what} is no sink. It needs `async def send(self, events)`.")

    def make(self, table: dict[str, Any], folder: Path) -> Sink:
        """Returns a sink with these options. Relative paths among them start at `folder`."""
        try:
            sink: Sink = convert(self._where, table, self._options, folder)
            if self._options is not self.sink_class:
                try:
                    sink = self.sink_class(**{key: getattr(sink, key) for key in table})
                except ValueError as error:
                    raise UsageError(f"{self._where}: {str(error).rstrip('.')}.") from None
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self._where}: can't set up {self._what}: {_describe(error)}.") from None
        return sink


def _options(sink_class: type) -> Any:
    """Returns a Struct type with a field for each parameter of the class's constructor."""
    # Only the keys that are given get passed on, so the class's own defaults apply.
    fields = [
        (
            name,
            Any if each.annotation is each.empty else each.annotation,
            NODEFAULT if each.default is each.empty else None,
        )
        for name, each in inspect.signature(sink_class, eval_str=True).parameters.items()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    return defstruct("Options", fields, kw_only=True)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(".: ")
