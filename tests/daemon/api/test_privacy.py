"""What a job ran and wrote reaches the daemon's own user, and nobody else who may use the socket."""

import asyncio
import json

from hypothesis import given
from hypothesis import strategies as st
from msgspec import json as compact_json

from monitor.model.privacy import json_without_private, reason_without_command
from tests.support.api import needs_root
from tests.support.logs import append, held, now, submit
from tests.support.other_user import GROUP, NOBODY, as_nobody, curl_as_nobody

PRIVATE = ("command", "params", "stderr_line", "stderr_lines")
NOT_STARTED = "Error from n1: Failed to execute '/bin/fit' with arguments --key hush: (errno=2: 'No such file')"
ANSWERS = ("jobs", "jobs/ap/1.0", "report/jobs", "report?plots=true", "board", "wait?id=1", "events", "summary")
STREAMS = ("board", "wait?id=1&jobs=true", "events")

texts = st.text('ab"\\,:[]{}\né') | st.sampled_from(['"command":["a"]', '\\",{"params":"a"', "]", "}", "\\"])


@given(texts, texts, st.lists(texts), st.dictionaries(texts, texts))
def test_private_fields_become_null_and_nothing_else_changes(name, line, words, params):
    public = {"batch": name, "hosts": words, "counts": {"command": 3}}
    private = {"command": words, "params": params, "stderr_line": line, "stderr_lines": words}
    hidden = json_without_private(compact_json.encode({"jobs": [private | public, public | private]}))
    assert json.loads(hidden) == {"jobs": [public | dict.fromkeys(PRIVATE)] * 2}


def test_a_reason_loses_only_the_command_that_it_quotes():
    expected = "Error from n1: Failed to execute the command: (errno=2: 'No such file')"
    assert reason_without_command(NOT_STARTED) == expected
    cut_short = NOT_STARTED.partition(": (errno")[0] + '"\\'
    hidden = json_without_private(compact_json.encode([NOT_STARTED, cut_short, "next"]))
    assert json.loads(hidden) == [expected, "Error from n1: Failed to execute the command", "next"]


async def open_stream(daemon, route, *prefix):
    curl = "curl", "-qsN", "--unix-socket", daemon.socket, "-H", "Accept: text/event-stream", f"localhost/v1/{route}"
    return await asyncio.create_subprocess_exec(*prefix, *map(str, curl), stdout=asyncio.subprocess.PIPE)


async def read_until(stream, word):
    async with asyncio.timeout(60):
        return await stream.stdout.readuntil(word) + await stream.stdout.readline()


@needs_root
async def test_no_route_or_stream_gives_them_to_another_user(failures, folder, log):
    daemon = failures.daemon
    folder.chmod(0o755)
    await failures.restart(f'[daemon]\nsocket_group = "{GROUP}"\n')
    failures.add("1.0", "ValueError: hush", Cmd="/bin/fit", Arguments="--key hush")
    await failures.poll()
    append(log, submit("2.0", now()), held("2.0", now(), NOT_STARTED, code=6))
    await daemon.reaches("2.0", "held")
    await failures.kept("1.0")
    own = await daemon.client.job("1.0")
    assert (own.command, own.stderr_line) == (["/bin/fit", "--key", "hush"], "ValueError: hush")

    for route in ANSWERS:
        answer = await curl_as_nobody(NOBODY.pw_gid, daemon, f"/v1/{route}", "--fail")
        assert (answer.code, "hush" in answer.stdout, "/bin/fit" in answer.stdout) == (0, False, False), (route, answer)

    # The owner subscribes first, so that there is a board to share.
    for route, last in zip(STREAMS, (b"is_over", b'"result"', b'"to":"held"'), strict=True):
        ours = await open_stream(daemon, route)
        assert b"hush" in await read_until(ours, last), route
        theirs = await open_stream(daemon, route, *as_nobody(NOBODY.pw_gid))
        assert b"hush" not in await read_until(theirs, last), route
        for stream in (ours, theirs):
            if stream.returncode is None:
                stream.terminate()
            await stream.wait()
