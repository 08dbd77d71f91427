"""From an entry point and a table of options to a sink."""

import inspect
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from msgspec import NODEFAULT, Struct, defstruct, structs

from monitor.daemon.config.toml_tables import convert
from monitor.model.errors import UsageError
from monitor.model.sink import Sink


class SinkPlugin:
    """A class with `async def send`. Its options are a Struct's fields, or else its constructor's parameters."""

    def __init__(self, where: str, entry: EntryPoint) -> None:
        self._where, self._what = where, f'the sink type "{entry.name}" ({entry.value})'
        try:
            self.sink_class = entry.load()
            self._options = self.sink_class if issubclass(self.sink_class, Struct) else _options(self.sink_class)
            self.keys = {field.encode_name for field in structs.fields(self._options)}
        except (Exception, SystemExit) as error:
            raise UsageError(f"{where}: can't load {self._what}: {_words(error)}.") from None
        if not inspect.iscoroutinefunction(getattr(self.sink_class, "send", None)):
            raise UsageError(f"{where}: {self._what} is no sink. It needs `async def send(self, events)`.")

    def make(self, table: dict[str, Any], folder: Path) -> Sink:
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
            raise UsageError(f"{self._where}: can't set up {self._what}: {_words(error)}.") from None
        return sink


def _options(sink_class: type) -> Any:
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


def _words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(".: ")
