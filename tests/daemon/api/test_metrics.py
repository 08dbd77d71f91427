"""/metrics, its TCP listener, and the alert rules."""

import json
import re
import socket

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from monitor.daemon.api.job_metrics import JobMetrics
from monitor.model.records import Event
from monitor.model.times import to_datetime
from monitor.store.database import Database
from monitor.store.event_rows import EventRows
from tests.support.api import assert_refused, health_is, jsonl_sink, lives, logs_only, request
from tests.support.daemon import eventually, jobtrail, run_command
from tests.support.logs import START, append, submit, whole_life
from tests.support.packages import TOP
from tests.support.pool import free_port
from tests.support.programs import need
from tests.support.recorded_schedd import ad
from tests.support.sources import is_down, source

RULES = TOP / "config" / "prometheus-alerts.yml"


async def page(daemon):
    async with request(daemon, "/metrics") as response:
        return await response.text()


async def samples(daemon):
    """By name without the prefix, and label values."""
    families = text_string_to_metric_families(await page(daemon))
    return {
        (sample.name.removeprefix("jobtrail_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


async def test_it_counts_jobs_transitions_damage_and_sink_lag_in_no_more_series_for_more_jobs(embedded, log):
    await embedded.follow(log, more=jsonl_sink("/dev/null/out"))
    before = await samples(embedded)

    append(log, lives(20), whole_life("2.0", code=1), b"005 (garbage\n...\n", submit("3.0"))
    await embedded.client.refresh()
    await health_is(embedded, lambda health: health.sinks[0].failing_since)
    after = await samples(embedded)

    assert after.keys() == before.keys()
    assert [after["jobs", "local", status] for status in ("idle", "running", "completed", "failed")] == [1, 0, 20, 1]
    assert [after["transitions_total", "local", status] for status in ("idle", "running", "failed")] == [22, 21, 1]
    assert (after["damaged_events_total", "local"], after["unread_bytes", "local"]) == (1, 0)
    assert (after["sink_lag_events", "archive"], after["sink_failing", "archive"]) == (64, 1)


async def test_transitions_are_counted_even_if_pruned_before_a_scrape(embedded, log):
    append(log, lives(5))
    await embedded.follow(log, more="[daemon]\nretention = 1\n")

    async def is_pruned():
        return not (await embedded.client.summary()).total

    await eventually(is_pruned)

    assert (await samples(embedded))["transitions_total", "local", "completed"] == 5


@pytest.mark.slow
async def test_counters_of_use_outlast_pruning_and_a_restart_and_owners_are_capped(daemon, schedd):
    def ended(job, owner, cores, code=0):
        times = {"JobStartDate": START + 20, "RemoteWallClockTime": 100, "RemoteUserCpu": 70, "NumJobStarts": 1}
        return ad(job, 4, START, START + 120, Owner=owner, RequestCpus=cores, ExitCode=code, **times)

    async def are_pruned():
        return (await samples(daemon))["held_core_seconds_total", "ap"] and not (await daemon.client.summary()).total

    schedd.answer(history=[ended("1.0", "ann", 1), ended("2.0", "bo", 4, code=1), ended("3.0", "cy", 2)])
    config = "[daemon]\nretention = 1\nmetrics_owners = 2\n" + source(owners=["*"])
    await daemon.start_with(config)
    await eventually(are_pruned)
    assert (await samples(daemon))["new_problems_total", "exit_code", "ap"] == 1
    await daemon.stop()
    await daemon.start_with(config)
    found = await samples(daemon)

    names = "held_core_seconds_total", "used_core_seconds_total", "failed_core_seconds_total", "queue_seconds_sum"
    assert [found[name, "ap"] for name in names] == [700, 210, 400, 60]
    by_owner = {key[1]: value for key, value in found.items() if key[0] == "owner_held_core_seconds_total"}
    assert (by_owner, found[("owners_left_out",)]) == ({"bo": 400, "cy": 200}, 1)


async def test_alerts_and_actions_are_counted_and_the_policies_of_submits_share_a_label(folder):
    def action(policy):
        return Event(type="job.action", time=to_datetime(0), source="ap", policy=policy, action="rerun", result="done")

    alert = Event(type="job.alert", time=to_datetime(0), source="ap", alert="held_too_long")
    rows = EventRows()
    for event in (alert, alert, action("more"), action("ap/48"), action("ap/49")):
        rows.add(None, event)
    async with Database.open(folder / "store.db") as db:
        await db.commit([], rows)
        metrics = JobMetrics(db)
        await metrics.count_events(0, db.last_seq)

    counted = [(*each.labels.values(), each.value) for family in metrics.collect(["ap"]) for each in family.samples]
    assert {each for each in counted if each[-1]} == {
        ("ap", "held_too_long", 2),
        ("ap", "--max-retries", "rerun", "done", 2),
        ("ap", "more", "rerun", "done", 1),
    }


async def test_polls_are_timed_and_their_failures_counted(daemon, schedd):
    await daemon.start_with(source(poll_interval="1h"))
    await daemon.client.refresh()
    good = await samples(daemon)
    schedd.script("condor_q", "exit 1")
    await daemon.client.refresh()
    await is_down(daemon)
    bad = await samples(daemon)

    assert (good["source_up", "ap"], good["poll_failures_total", "ap"], bad["source_up", "ap"]) == (1, 0, 0)
    assert bad["poll_duration_seconds_count", "ap"] > bad["poll_failures_total", "ap"] >= 1
    assert bad["poll_duration_seconds_sum", "ap"] > good["poll_duration_seconds_sum", "ap"] > 0


async def test_the_tcp_listener_serves_metrics_alone(embedded, log):
    port = free_port()
    await embedded.follow(log, more=f"[daemon]\nmetrics_listen = {port}\n")

    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        async with session.get("/metrics") as response:
            assert 'jobtrail_source_up{source="local"} 1.0' in await response.text()
        for method, path in [("GET", "/v1/jobs"), ("GET", "/v1/health"), ("POST", "/v1/track"), ("GET", "/")]:
            async with session.request(method, path) as response:
                assert response.status == 404


@pytest.mark.parametrize("address", ["127.0.0.1:{taken}", "localhost", ":9747", "127.0.0.1:70000"])
async def test_an_address_that_is_taken_or_unclear_is_refused(address, folder, log):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = address.format(taken=taken.getsockname()[1])
        (folder / "c.toml").write_text(f'[daemon]\nmetrics_listen = "{address}"\n{logs_only(log)}')

        assert_refused(await jobtrail("run", "--config", folder / "c.toml"), 2, "metrics_listen")


async def test_promtool_passes_the_page_and_the_rules_use_only_what_is_on_it(embedded, log, folder):
    need("promtool")
    await embedded.follow(log, more=jsonl_sink(folder / "out") + "[daemon]\nmetrics_owners = 5\n")
    text = await page(embedded)

    assert (checked := await run_command("promtool", "check", "metrics", stdin=text.encode())).code == 0, checked
    assert (checked := await run_command("promtool", "check", "rules", RULES)).code == 0, checked
    for name in re.findall(r"jobtrail_\w+", RULES.read_text()):
        assert re.search(rf"(?m)^{name}\b", text), name


@pytest.mark.slow
async def test_each_rule_fires_on_its_trouble_and_none_on_a_healthy_daemon(folder):
    need("promtool")
    healthy = {
        "up": "1x60",
        "jobtrail_store_stalled": "0x60",
        "jobtrail_source_up": "1x60",
        "jobtrail_unread_bytes": "900x60",
        "jobtrail_poll_failures_total": "3x60",
        "jobtrail_poll_duration_seconds_count": "0+2x60",
        "jobtrail_poll_duration_seconds_sum": "0+1x60",
        "jobtrail_damaged_events_total": "4x60",
        "jobtrail_sink_failing": "0x55 1x4",
        "jobtrail_sink_lost_events_total": "2x60",
        "jobtrail_new_problems_total": "0+1x60",
        "jobtrail_queue_seconds_sum": "0+600x60",
        "jobtrail_queue_seconds_count": "0+10x60",
        "jobtrail_held_core_seconds_total": "0+60000x60",
        "jobtrail_used_core_seconds_total": "0+50000x60",
        "jobtrail_failed_core_seconds_total": "0+3000x60",
        "jobtrail_evicted_core_seconds_total": "0+3000x60",
        "jobtrail_alerts_total": "0+1x60",
        "jobtrail_policies_paused": "0x60",
        "jobtrail_policy_actions_total": "5x60",
    }
    troubles = {
        "JobtrailDown": {"up": "0x60"},
        "JobtrailStoreStalled": {"jobtrail_store_stalled": "1x60"},
        "JobtrailSourceDown": {"jobtrail_source_up": "0x60", "jobtrail_poll_failures_total": "0+2x60"},
        "JobtrailPollsFailing": {"jobtrail_poll_failures_total": "0+1x60"},
        "JobtrailPollsSlow": {"jobtrail_poll_duration_seconds_sum": "0+200x60"},
        "JobtrailBehind": {"jobtrail_unread_bytes": "5000000x60"},
        "JobtrailDamagedLogs": {"jobtrail_damaged_events_total": "0x30 1x30"},
        "JobtrailSinkFailing": {"jobtrail_sink_failing": "1x60"},
        "JobtrailSinkLostEvents": {"jobtrail_sink_lost_events_total": "0x30 1x30"},
        "JobtrailManyProblems": {"jobtrail_new_problems_total": "0+10x60"},
        "JobtrailLongWaits": {"jobtrail_queue_seconds_sum": "0+200000x60"},
        "JobtrailCoresUnused": {"jobtrail_used_core_seconds_total": "0+6000x60"},
        "JobtrailTimeLost": {"jobtrail_failed_core_seconds_total": "0+30000x60"},
        "JobtrailManyAlerts": {"jobtrail_alerts_total": "0+5x60"},
        "JobtrailPolicyPaused": {"jobtrail_policies_paused": "0x30 1x30"},
        "JobtrailPolicyFailing": {"jobtrail_policy_actions_total": "0x30 1x30"},
    }

    def case(alert, changes):
        labels = '{job="jobtrail",result="failed"}'
        series = [{"series": name + labels, "values": each} for name, each in (healthy | changes).items()]
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "1h"}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [query | {"exp_samples": firing}]}

    cases = [case(None, {}), *(case(*trouble) for trouble in troubles.items())]
    (folder / "cases.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))

    assert (tested := await run_command("promtool", "test", "rules", folder / "cases.json")).code == 0, tested
    assert re.findall(r"alert: (\w+)", RULES.read_text()) == list(troubles)
