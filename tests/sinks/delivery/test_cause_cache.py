"""The cache of causes gives the answers of `causes` itself, and spares it most of a burst."""

import random
import re
from datetime import UTC, datetime

import pytest

from monitor import Event, JobStatus
from monitor.rules.advice import causes
from monitor.sinks.delivery import cause_cache
from monitor.sinks.delivery.cause_cache import CauseCache
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.digest_text import body

NOW = datetime(2026, 1, 1, tzinfo=UTC)
# Each # stands for a digit, and each ? for a letter.
OVER_MEMORY = "Error from slot1_#@pod-????: Job has gone over cgroup memory limit of {} megabytes. Peak usage: #### MB."
MISSING_INPUT = (
    "Transfer input files failure at execution point slot#@node## while receiving files from access point ap. "
    "Details: reading from file /data/in_###.txt: (errno 2) No such file or directory"
)


def held(pattern, chance, job="1.0", **fields):
    reason = re.sub("[#?]", lambda mark: chance.choice("0123456789" if mark[0] == "#" else "abcdef"), pattern)
    return Event(time=NOW, source="ap", job=job, reason=reason, **{"to": JobStatus.HELD, **fields})


@pytest.mark.parametrize(
    "pattern",
    [
        OVER_MEMORY.format("####"),
        OVER_MEMORY.format("#.#"),
        MISSING_INPUT,
        "Job exceeded its disk limit of 20## KB on host node##",
        "Job exceeded its disk limit of 51#.# KB",
        "The job exceeded allowed execute duration of #+0#:00:00",
        "via condor_hold (by user cms0#)",
        "Error from slot#: Error from slot#@node#: can't start, errno #",
        "Error from starter on node#: échec numéro ## " + "x" * 138 + " #### ##",
        "# " * 40,
    ],
)
def test_the_answers_are_those_of_causes(pattern):
    cache, chance = CauseCache(), random.Random(1)
    kinds = [{"hold_code": 13}, {"hold_code": 6}, {"to": JobStatus.REMOVED, "hold_code": 6}]

    for _ in range(200):
        event = held(pattern, chance, **chance.choice(kinds))
        reader, text = cache.reader_for(event)

        assert reader.cause(event, text) == causes.cause_of(event)
        assert reader.details(event, text) == (causes.describe(event), causes.advice(event, "JOBS"))


@pytest.mark.parametrize("pattern", [OVER_MEMORY.format(2048), MISSING_INPUT], ids=["over memory", "missing input"])
def test_few_reasons_of_a_burst_are_read(pattern, monkeypatch):
    read, chance = [], random.Random(1)
    monkeypatch.setattr(cause_cache, "cause_of", lambda event: read.append(event) or causes.cause_of(event))
    monkeypatch.setattr(cause_cache, "describe", lambda event: read.append(event) or causes.describe(event))

    digest = Digest.of(held(pattern, chance, f"1.{n}") for n in range(1000))

    assert body(digest, 6000).startswith("cluster 1: 1,000 held (")
    assert len(read) < 100


def test_one_other_limit_late_in_a_burst_is_noticed():
    chance = random.Random(1)
    limits = [2048] * 100 + [4096]

    digest = Digest.of(held(OVER_MEMORY.format(limit), chance, f"1.{n}") for n, limit in enumerate(limits))

    assert body(digest, 6000).startswith("cluster 1: 101 held (over memory limit)\n→ For 1.0: ")
