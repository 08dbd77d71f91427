"""Mutated recordings, through the parser or the ad reader, the rules, and the encoding that the store uses.

python -m tests.support.fuzz SECONDS [FIRST_SEED]
"""

import faulthandler
import json
import random
import re
import sys
import time

import msgspec

from monitor.model.ids import split_id
from monitor.model.observations import Factory
from monitor.model.polls import Snapshot
from monitor.rules.jobs.public_records import to_event, to_job
from monitor.rules.jobs.reconcile import PollReconciler
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.rules.jobs.tracked import TrackedJob
from monitor.schedulers.htcondor import ads
from tests.support.logs import CORPUS
from tests.support.parsing import A_YEAR_LATER, CORPUS_LOGS, read, source_jobs_of
from tests.support.story import reconcile

LOGS = [path.read_bytes() for path in CORPUS_LOGS]
# There are few recordings in XML and JSON, and they take other code.
LOGS += [log for log in LOGS if b"EventTypeNumber" in log[:600]] * 10
POLLS = [path.read_bytes() for name in ("queue", "history") for path in sorted(CORPUS.glob(f"*/{name}.json"))]
POLLS = [output for output in POLLS if b"ClusterId" in output]
_BLANKS = [b"\0", b"\0" * 50, b"\n", b"\r\n", b"\t", b" "]
_BOUNDARIES = [b"...", b"\n...\n", b"{\n", b"\n}", b"<c>\n", b"\n</c>", b"009 (001.000.000) 2026-12-25 10:00:00 "]
_PUNCTUATION = [b'"', b"\\", b"[", b"]", b":", b"-"]
_ESCAPES = [b"\x1b[2J", b"\\ud800", b"\\u0000", b"\\777", b"&#0;", b"&x;"]
_NOT_ASCII = [b"\xff", b"\xef\xbb\xbf", "\u0663\u00b2\u2028".encode()]
PIECES = _BLANKS + _BOUNDARIES + _PUNCTUATION + _ESCAPES + _NOT_ASCII
NUMBERS = [b"0", b"-1", b"99", b"2147483647", b"4611686018427387903", b"9" * 30, b"9" * 5000, b"1e999", b"NaN", b"0.5"]
_NUMBER_VALUES = [*range(-1, 10), 100, 2**35 - 1, 2**61, 2**64, 10**400, 0.5, float("inf"), float("nan")]
_TEXT_VALUES = ["", "x", "\0", "\ud800", "/", "../x", "/Expr(1)/", "/Expr(9 * 9)/", "'"]
VALUES = [None, True, *_NUMBER_VALUES, *_TEXT_VALUES, [], [1], {}, {"JobBatchName": 1}]
_NUMBER = re.compile(rb"\d+")
_NEAR_A_LIMIT = 200_000
_HANG_SECONDS = 60


def mutate(data, chance):
    for _ in range(chance.choice([1, 1, 2, 4, 12])):
        at = chance.randrange(len(data) + 1)
        end = at + chance.choice([0, 1, 3, 30, 300])
        match chance.randrange(6):
            case 0:
                new = b""
            case 1:
                new = chance.randbytes(chance.randint(1, 4))
            case 2:
                new = chance.choice(PIECES)
            case 3:
                other = chance.choice([data, chance.choice(LOGS)])
                new = other[chance.randrange(len(other) + 1) :][: chance.randrange(600)]
            case kind:
                if found := _NUMBER.search(data, at):
                    at, end = found.span()
                new = chance.choice(NUMBERS) if kind == 4 else b"%0*d" % (end - at, chance.randrange(48))
        data = data[:at] + new + data[end:]
    return data


def try_log(chance):
    data = mutate(chance.choice(LOGS), chance)
    if len(data) < _NEAR_A_LIMIT:
        whole, chunked = read(data), read(data, [chance.randrange(len(data) + 1) for _ in range(20)])
        assert whole.evidence == chunked.evidence
        assert len(whole.damage) == len(chunked.damage)
    return _store(source_jobs_of(data))


def try_poll(chance):
    source_jobs = SourceJobs("local")
    output = chance.choice(POLLS)
    for _ in range(2):
        try:
            found = ads.read_ads(mutate(output, chance) if chance.random() < 0.3 else _with_odd_values(output, chance))
        except ValueError:
            continue
        via = chance.choice(["queue", "history"])
        snapshot = Snapshot(
            time=A_YEAR_LATER,
            ads=[seen for ad in found if (seen := ads.observe(ad, via, A_YEAR_LATER))],
            factories=[factory for ad in found if (factory := ads.factory(ad, A_YEAR_LATER))],
        )
        assert all(path.startswith("/") and b"\0" not in path.encode() for ad in found for path in ads.logs(ad))
        polls = PollReconciler(source_jobs)
        reconcile(polls, polls.next_request(None), snapshot)
    return _store(source_jobs)


def _with_odd_values(output, chance):
    found = json.loads(output.decode(errors="replace"), strict=False)[:5]
    for name in chance.sample(ads.ATTRIBUTES.split(","), 6):
        chance.choice(found)[name] = chance.choice(VALUES)
    return json.dumps(found).encode()


def _store(source_jobs):
    """Returns how many jobs there were. Each record must come back from JSON, and each key must fit SQLite."""
    changes = source_jobs.take_changes()
    records = [*map(to_event, changes.transitions), *map(to_job, changes.jobs), *changes.factories.values()]
    for tracked in changes.jobs:
        assert to_job(msgspec.msgpack.decode(msgspec.msgpack.encode(tracked), type=TrackedJob)) == to_job(tracked)
        parts = [part for job in (tracked.id, tracked.dag) if job for part in split_id(job)]
        assert all(isinstance(part, str) or abs(part) < 2**63 for part in parts)
    for record in records:
        msgspec.json.decode(msgspec.json.encode(record), type=type(record))
        assert not isinstance(record, Factory) or abs((record.total or 0) - record.made) < 2**63
    return len(changes.jobs)


def try_seed(seed):
    try:
        return (try_log if seed % 3 else try_poll)(random.Random(seed))
    except Exception as error:
        error.add_note(f"Seed {seed}")
        raise


def main(seconds, first_seed=0):
    seed, deadline = first_seed, time.monotonic() + seconds
    while time.monotonic() < deadline:
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        try_seed(seed)
        seed += 1
    print(f"{seed - first_seed:,} inputs from seed {first_seed}, with no crash or hang")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
