"""`python -m tests.bench [ROW...]`: measures jobtrail and its peers side by side, and prints a Markdown table."""

import asyncio
import contextlib
import importlib
import sys
import tempfile
import traceback
from pathlib import Path

import click
import pytest

from tests.bench.rows import Bench, Figure

ROWS = sorted(path.stem.removeprefix("row_") for path in Path(__file__).parent.glob("row_*.py"))
_COLUMNS = {"Work": 62, "Ours": 18, "Peer": 40, "Ratio": 7, "Must": 18, "Aim": 18}


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(ROWS))
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1, help="Multiplies every size, such as 0.1.")
def main(rows, scale):
    """Runs these rows, or all. Exits 1 if one can't run, or misses what it must reach. The bounds are for scale 1."""
    _print(*_COLUMNS)
    _print(*("-" * width for width in _COLUMNS.values()))
    failures = [failure for row in rows or ROWS for failure in asyncio.run(_run(row, scale))]
    if failures:
        sys.exit("\n".join(["", *failures]))


async def _run(row, scale):
    failures, before = [], _processor_ticks()
    try:
        measure = importlib.import_module(f"{__package__}.row_{row}").measure
        # Not in /tmp, which may be memory: a commit must cost what it does on a disk.
        with tempfile.TemporaryDirectory(prefix="jobtrail-bench-", dir="/var/tmp") as folder:
            async with contextlib.aclosing(measure(Bench(Path(folder), scale))) as figures:
                async for figure in figures:
                    _print_figure(figure)
                    if figure.must and not figure.must.holds(figure):
                        failures.append(f"{figure.work}: must be {figure.must}")
    except (Exception, pytest.skip.Exception) as error:
        traceback.print_exc()
        failures.append(f"{row} could not run: {error}")
    ticks = [now - then for now, then in zip(_processor_ticks(), before, strict=True)]
    _print_figure(Figure(f"Steal during {row}", 100 * ticks[-1] / max(1, sum(ticks)), "% of all cores"))
    return failures


def _processor_ticks():
    """The last is steal: time for which the hypervisor ran other machines, though this one had work."""
    return [int(ticks) for ticks in Path("/proc/stat").read_text().split()[1:9]]


def _print_figure(figure):
    peer = f"{_number(figure.peer)} ({figure.peer_name})" if figure.peer is not None else ""
    ratio = f"{_number(figure.ratio)}x" if figure.peer else ""
    bounds = (_verdict(bound, figure) if bound else "" for bound in (figure.must, figure.aim))
    _print(figure.work, f"{_number(figure.ours)} {figure.unit}", peer, ratio, *bounds)


def _verdict(bound, figure):
    return f"{bound} {'met' if bound.holds(figure) else 'MISSED'}"


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _print(*cells):
    padded = (cell.ljust(width) for cell, width in zip(cells, _COLUMNS.values(), strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)


if __name__ == "__main__":
    main()
