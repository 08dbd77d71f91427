"""Says why what the store knows of some sources' jobs may not be the truth."""

from collections.abc import Iterable

from monitor.model.responses import SourceHealth

# A source with more than this yet to read is behind.
_BEHIND_BYTES = 64 * 1024
# How the problem of a log or a folder that can't be read begins.
_UNREADABLE = "unreadable: "


def staleness_warnings(sources: Iterable[SourceHealth], store_error: str | None) -> list[str]:
    """Returns a sentence for a store that can't be written, and for each source that is down or behind."""
    warnings = [f"This may be out of date. {store_error}"] if store_error else []
    for source in sources:
        if source.status == "down":
            warnings.append(f"This may be out of date, as {source.name} is down. {source.reason}")
        elif source.status == "starting":
            warnings.append(f"This may be incomplete, as {source.name} is still starting.")
        elif warning := unreadable_logs_warning(source):
            warnings.append(warning)
        elif source.unread_bytes > _BEHIND_BYTES:
            unread = f"{source.unread_bytes / 1024**2:,.1f} MiB"
            warnings.append(f"This may be incomplete, as {source.name} has {unread} yet to read.")
    return warnings


def unreadable_logs_warning(source: SourceHealth) -> str | None:
    """Returns a sentence if the source can't read one of its logs, or a folder that they are in."""
    unreadable = [each for each in source.problems if each.problem.startswith(_UNREADABLE)]
    if not unreadable:
        return None
    first = unreadable[0]
    why = first.problem.removeprefix(_UNREADABLE).rstrip(".")
    others = " `jobtrail status` lists the others." if len(unreadable) > 1 else ""
    return f"This may be behind, as {source.name} can't read {first.path}: {why}.{others}"
