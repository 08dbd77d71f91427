"""The alerts about a job's limits, for a job that loses its slot."""

import json
import math

import pytest

from monitor.rules.verdicts.alerts import AlertThresholds, due_alerts
from tests.support.logs import START, event, execute, held, released, sample, submit, transfer
from tests.support.story import Story, ad

LIMITS = AlertThresholds(math.inf, math.inf, math.inf, memory=0.9, disk=0.9, time=0.9, dependency=False)


def alerts(story, at):
    return [each.name for each in due_alerts(story.source_jobs.jobs["1.0"][0], LIMITS, START + at)]


def text_eviction(used, requested):
    table = "\tPartitionable Resources :    Usage  Request Allocated\n"
    table += f"\t   Disk (KB)            : {used:8} {requested:8}      2048"
    return event(4, f"Job was evicted.\n\t(0) CPU times\n{table}", at=5)


def json_eviction(used, requested):
    about = {"EventTypeNumber": 4, "Cluster": 1, "Proc": 0, "Subproc": 0, "EventTime": "2026-01-10T12:00:05"}
    return json.dumps({**about, "DiskUsage": used, "RequestDisk": requested}, indent=4).encode() + b"\n"


def test_a_job_that_has_left_its_slot_is_near_no_limit_though_it_still_counts_as_running():
    running = ad(status=2, entered=1, JobStartDate=START + 1, RequestMemory=100, AllowedExecuteDuration=4)
    story = Story().log(submit(), execute(), sample(megabytes=95)).poll(3, running)
    assert alerts(story, at=5) == ["near_memory_limit", "near_time_limit"]

    story.log(text_eviction(used=1000, requested=1024))

    assert (story.job().status, alerts(story, at=6)) == ("running", [])


@pytest.mark.parametrize("eviction", [text_eviction, json_eviction])
@pytest.mark.parametrize("first_run", [b"", transfer(), execute()], ids=["none", "transfer", "executed"])
def test_the_default_disk_request_in_an_eviction_is_no_limit_for_the_next_run(eviction, first_run):
    story = Story().log(submit(), first_run).log(eviction(used=9, requested=9), file="other.log")
    story.log(held(), released(), execute(at=20))
    story.poll(25, ad(status=2, entered=20, JobStartDate=START + 20, DiskUsage=9, RequestDisk="/Expr(DiskUsage)/"))

    assert (story.job().usage.disk_bytes, story.job().request.disk_bytes) == (9 * 1024, None)
    assert alerts(story, at=26) == []


@pytest.mark.parametrize("eviction", [text_eviction, json_eviction])
def test_a_disk_request_of_the_jobs_own_is_taken_from_an_eviction(eviction):
    story = Story().log(submit(), execute()).log(eviction(used=9, requested=1024), file="other.log")

    assert story.job().request.disk_bytes == 1024**2
