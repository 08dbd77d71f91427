"""Who gets an answer from the page's server, and how `jobtrail web` hands over the token."""

import asyncio
import os
import signal
import socket
import stat
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest

from monitor.web.server import serve
from tests.support.daemon import JOBTRAIL, eventually, jobtrail, run_command
from tests.support.forked import ForkedProcess
from tests.support.logs import append, submit
from tests.support.other_user import NOBODY, as_nobody

READS = "/", "/activity", "/job/1.0", "/job/ap/1.0/stdout", "/live", "/static/page.js", "/nowhere"
CHANGES = "/actions/ask", "/actions/confirm"


@pytest.fixture
async def url(embedded, log):
    append(log, submit("1.0"))
    await embedded.follow(log)
    async with serve(embedded.socket, port=0) as url:
        yield url


async def ask(url, path=None, method="GET", **headers):
    """Returns the answer to one request, with no cookie but what `headers` has."""
    address = url if path is None else f"http://{urlsplit(url).netloc}{path}"
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with aiohttp.request(method, address, headers=headers, allow_redirects=False) as response:
        return response


async def cookie_of(url, **headers):
    return (await ask(url, **headers)).headers["Set-Cookie"].partition(";")[0]


async def test_the_token_is_traded_for_a_cookie_that_every_route_needs(url):
    token = url.partition("token=")[2]
    traded = await ask(url, f"//example.org/?status=held&token={token}")
    assert (traded.status, traded.headers["Location"]) == (303, "/example.org/?status=held")
    assert "HttpOnly" in traded.headers["Set-Cookie"] and token not in traded.headers["Set-Cookie"]
    cookie, origin = await cookie_of(url), f"http://{urlsplit(url).netloc}"
    name = cookie.partition("=")[0]

    for wrong in "", f"{name}=", f"{name}={token}", f"{cookie}x", f"{name}=é":
        assert {(await ask(url, f"{path}?token=é", Cookie=wrong)).status for path in READS} == {403}
        assert {(await ask(url, path, "POST", Cookie=wrong, Origin=origin)).status for path in CHANGES} == {403}

    page = await ask(url, "/", Cookie=f'{name}=from-another-port; odd={{"a": 1}}; {cookie}')
    assert page.status == 200 and page.headers["Cache-Control"] == "no-store"
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert {(await ask(url, path, Cookie=cookie)).status for path in CHANGES} == {405}


async def test_another_host_or_origin_gets_nothing_but_a_tunnel_to_another_port_works(url):
    cookie, port = await cookie_of(url), urlsplit(url).port
    for host in f"example.org:{port}", f"localhost.example.org:{port}", f"127.0.0.1:{port}@example.org":
        assert (await ask(url, Host=host)).status == (await ask(url, "/", Host=host, Cookie=cookie)).status == 403
    for origin in "http://example.org", f"http://127.0.0.1:{port + 1}", "null":
        assert {(await ask(url, path, Cookie=cookie, Origin=origin)).status for path in READS} == {403}
        assert {(await ask(url, path, "POST", Cookie=cookie, Origin=origin)).status for path in CHANGES} == {403}
    assert (await ask(url, "/actions/ask", "POST", Cookie=cookie)).status == 403
    for kind, status in ("script", 403), ("iframe", 403), ("document", 200):
        assert (await ask(url, "/", Cookie=cookie, Sec_Fetch_Site="same-site", Sec_Fetch_Dest=kind)).status == status

    tunnelled = await cookie_of(url, Host="localhost:9000")
    assert tunnelled.partition("=")[0] != cookie.partition("=")[0]
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000", "Cookie": tunnelled}
    # It is let in, and then told that it names no action.
    assert (await ask(url, "/actions/ask", "POST", **headers)).status == 400


@pytest.mark.real
async def test_the_cookie_is_of_no_use_to_another_user(url):
    curl = "curl", "-qs", "--noproxy", "*", "-w", " %{http_code}", "-b", await cookie_of(url), url.partition("?")[0]
    assert (await run_command(*curl)).stdout.endswith(" 200")
    assert (await run_command(*as_nobody(NOBODY.pw_gid), *curl)).stdout.endswith(" 403")


@pytest.mark.slow
@pytest.mark.parametrize("is_over_ssh", [False, True])
async def test_the_command_prints_the_address_and_keeps_the_token_off_command_lines(daemon, log, folder, is_over_ssh):
    await daemon.follow(log)
    out, err, opened, browser = (folder / name for name in ("out", "err", "opened", "browser"))
    browser.write_text(f'#!/bin/sh\necho "$@" >{opened}.new; mv {opened}.new {opened}\n')
    browser.chmod(0o755)
    env = {name: value for name, value in os.environ.items() if name != "SSH_CONNECTION"} | {"BROWSER": browser}
    env |= {"SSH_CONNECTION": "10.0.0.1 5000 10.0.0.2 22"} if is_over_ssh else {}
    with open(os.devnull) as nothing, out.open("w") as stdout, err.open("w") as stderr:
        command = JOBTRAIL, "web", "--port", "0", "--socket", daemon.socket
        process = await ForkedProcess.start(command, env, stdio=(nothing, stdout, stderr))
    try:
        await eventually(lambda: "Ctrl-C" in err.read_text())
        [url] = out.read_text().splitlines()
        assert (await ask(url)).status == 303
        if is_over_ssh:
            port = urlsplit(url).port
            assert f"ssh -N -L {port}:127.0.0.1:{port} " in err.read_text() and not opened.exists()
        else:
            await eventually(opened.exists)
            file = Path(opened.read_text().strip().removeprefix("file://"))
            assert url in file.read_text() and stat.S_IMODE(file.stat().st_mode) == 0o600
    finally:
        process.send_signal(signal.SIGINT)
        code = await asyncio.wait_for(process.wait(), 30)
    assert code == 0 and "Traceback" not in err.read_text()
    assert is_over_ssh or not file.exists()


@pytest.mark.slow
async def test_it_says_why_it_cannot_start(daemon, log):
    alone = await jobtrail("web", "--socket", daemon.socket)
    assert (alone.code, alone.stdout) == (3, "") and "No daemon answers" in alone.stderr
    await daemon.follow(log)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = await daemon.cli("web", "--port", taken.getsockname()[1])
    assert refused.code == 2 and "Address already in use" in refused.stderr
