"""Who may use the daemon's login."""

from tests.support.api import needs_root
from tests.support.logs import append, whole_life
from tests.support.other_user import GROUP, NOBODY, curl_as_nobody


@needs_root
async def test_the_socket_group_may_not_submit_act_or_read_output(embedded, log):
    log.parent.chmod(0o755)
    append(log, whole_life())
    await embedded.follow(log, more=f'[daemon]\nsocket_group = "{GROUP}"\n')
    [job] = (await curl_as_nobody(NOBODY.pw_gid, embedded, "/v1/jobs")).records[0]["jobs"]

    requests = [("/v1/submit", "-d", '{"command": ["true"], "dry_run": true}')]
    requests += [(f"/v1/{action}?id=1", "-d", "{}") for action in ("hold", "release", "suspend", "resume", "remove")]
    requests += [(f"/v1/jobs/{job['source']}/{job['job']}/{part}",) for part in ("why", "stdout", "stderr")]
    requests += [(route, "-d", "{}") for route in ("/v1/send", "/v1/fetch?id=1", "/v1/fetch/archive", "/v1/tables")]
    requests += [("/v1/send/a?workdir=/nowhere", "-X", method) for method in ("PUT", "POST", "DELETE")]
    for request in requests:
        assert (await curl_as_nobody(NOBODY.pw_gid, embedded, *request)).records[0]["status"] == 403, request
