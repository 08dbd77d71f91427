"""The addresses of the pages."""

import glob
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from urllib.parse import quote, urlencode

from monitor.model.responses import SourceHealth

_CLUSTER_NAME = re.compile(r"([\w.-]+)/p?\d+", re.ASCII)


def url(path: str, **query: object) -> str:
    """Returns an address with these parameters. One that is a list is repeated, and one that is None is left out."""
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, safe='/,')}" if given else path


def job_url(source: str, job: str) -> str:
    """Returns the address of a job's page."""
    return f"/job/{quote(f'{source}/{job}')}"


def example_url(example: str, selector: Mapping[str, Sequence[str]]) -> str:
    """Returns the address of a problem's example, whose id lacks its source where the selector allows only one."""
    ids = [example, *selector.get("id", ()), *selector.get("dag", ())]
    sources = [*(id.partition("/")[0] for id in ids if "/" in id), *selector.get("source", ())]
    return job_url(sources[0], example.rpartition("/")[2]) if sources else f"/job/{quote(example)}"


def batch_selector(name: str) -> dict[str, str]:
    """Returns the selector of the batch with just this name, which may look like a glob."""
    return {"batch": glob.escape(name)}


def row_selector(name: str, sources: Iterable[SourceHealth], batches: Container[str]) -> dict[str, str]:
    """Returns the selector of a board's row. Jobs with no batch name are in a row named as their cluster or pack.

    A batch can have such a name too, and is then among `batches`.
    """
    match = None if name in batches else _CLUSTER_NAME.fullmatch(name)
    return {"id": name} if match and any(source.name == match[1] for source in sources) else batch_selector(name)
