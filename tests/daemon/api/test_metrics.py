"""/metrics, its TCP listener, and the alert rules."""

import json
import re
import socket

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import assert_refused, health_is, jsonl_sink, lives, logs_only, request
from tests.support.daemon import eventually, jobtrail, run_command
from tests.support.logs import append, submit, whole_life
from tests.support.packages import TOP
from tests.support.pool import free_port
from tests.support.programs import need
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
    await embedded.follow(log, more=jsonl_sink(folder / "out"))
    text = await page(embedded)

    assert (checked := await run_command("promtool", "check", "metrics", stdin=text.encode())).code == 0, checked
    assert (checked := await run_command("promtool", "check", "rules", RULES)).code == 0, checked
    for name in re.findall(r"jobtrail_\w+", RULES.read_text()):
        assert re.search(rf"(?m)^{name}\b", text), name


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
    }

    def case(alert, changes):
        series = [{"series": f'{name}{{job="jobtrail"}}', "values": each} for name, each in (healthy | changes).items()]
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "1h"}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [query | {"exp_samples": firing}]}

    cases = [case(None, {}), *(case(*trouble) for trouble in troubles.items())]
    (folder / "cases.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))

    assert (tested := await run_command("promtool", "test", "rules", folder / "cases.json")).code == 0, tested
    assert re.findall(r"alert: (\w+)", RULES.read_text()) == list(troubles)
