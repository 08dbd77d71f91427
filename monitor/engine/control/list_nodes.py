"""Lists the nodes of a source that a job with some of the flags of `submit` could have."""

from collections.abc import Mapping
from typing import Any

from msgspec import ValidationError, convert

from monitor.engine.control.source_control import SourceControl, choose_source
from monitor.engine.ingest.source import Source
from monitor.model.control import JobDescription, check_values, with_defaults
from monitor.model.errors import UsageError
from monitor.model.nodes import NodeList


async def list_nodes(sources: Mapping[str, Source], name: str | None, filters: Mapping[str, Any]) -> NodeList:
    """Asks the scheduler. `filters` are fields of `JobDescription` and submit options, whose numbers may be text."""
    source = choose_source(sources, name, "to list the nodes of, with --source")
    control = SourceControl(source, source.host.for_output)
    if (supported := control.controller.node_filters) is None:
        raise UsageError(f"{source.name} runs {source.config.scheduler}, which has no `nodes`.")
    control.require_flags("nodes", filters, supported)
    options = {option.name: option for option in source.scheduler.backend.submit_options}
    try:
        given = convert({key: filters[key] for key in filters.keys() - options}, JobDescription, strict=False)
    except ValidationError as error:
        raise UsageError(f"A filter of nodes is wrong: {error}.") from None
    given.options = {key: options[key].typed(filters[key]) for key in filters.keys() & options}
    check_values(given)
    description = with_defaults(given, source.config.submit_defaults.flags)
    return NodeList(source=source.name, nodes=await control.controller.list_nodes(description))
