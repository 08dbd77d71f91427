"""The routes that list, try and resume policies. The last two are for the daemon's own user alone."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from aiohttp import web

from monitor.daemon.api.json_responses import json_response
from monitor.daemon.api.peers import require_own_user
from monitor.daemon.api.request_parsing import read_json_body, read_selector
from monitor.daemon.config.policy_tables import read_policies
from monitor.engine.control.policies.status import policy_statuses
from monitor.engine.control.policies.supervisor import PolicySupervisor
from monitor.engine.control.policies.trial import try_policies
from monitor.engine.ingest.source import Source
from monitor.model.errors import UsageError
from monitor.model.policies import TrialRequest
from monitor.store.database import Database


class PolicyRoutes:
    """Serves `jobtrail policy`."""

    def __init__(self, db: Database, sources: Mapping[str, Source], policies: PolicySupervisor) -> None:
        self._db, self._sources, self._policies = db, sources, policies

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/policies", self.statuses),
            web.post("/v1/policies/try", self.trial),
            web.post("/v1/policies/{name:.+}/resume", self.resume),
        ]

    async def statuses(self, request: web.Request) -> web.Response:
        return json_response({"policies": await policy_statuses(self._db)})

    async def trial(self, request: web.Request) -> web.Response:
        require_own_user(request)
        body = await read_json_body(request, TrialRequest, '{"policies": {"more_memory": {"memory": "2x"}}}')
        tried = self._policies.configured
        if body.policies is not None:
            document = {"policies": body.policies, "sources": self._sources}
            tried = list(read_policies(document, Path(body.folder)).values())
        if not tried:
            raise UsageError("There is no policy to try. Give a config file that has a table such as [policies.retry].")
        return json_response(await try_policies(self._db, self._sources, tried, read_selector(request)))

    async def resume(self, request: web.Request) -> web.Response:
        require_own_user(request)
        if self._db.error:
            raise web.HTTPServiceUnavailable(text=self._db.error)
        # A client that hangs up must not cut the commit short.
        was_paused = await asyncio.shield(self._policies.resume(request.match_info["name"]))
        return json_response({"was_paused": was_paused})
