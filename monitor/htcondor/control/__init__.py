"""Act on an HTCondor access point."""

from collections.abc import Mapping

from monitor.hosts.programs import Programs
from monitor.hosts.shell import Shell
from monitor.htcondor.control import actions, analysis, description, output, receipts, submit
from monitor.htcondor.control.tools import Tools
from monitor.model.control import Analysis, Effect, Order, OutputPlace, Plan, Receipt, Stream, Submission, Ticket
from monitor.model.records import Job


class CondorController:
    submit_fields = description.FIELDS
    action_fields = frozenset({*actions.REQUESTS, "reason"})

    def __init__(self, programs: Programs, shell: Shell) -> None:
        self._tools = Tools(programs, shell)

    async def plan(self, submission: Submission, ticket: Ticket) -> Plan:
        return await submit.plan(self._tools, submission, ticket)

    async def receipt(self, submission: Submission, ticket: Ticket, output: bytes) -> Receipt:
        return receipts.read(ticket, output)

    async def find(self, submission: Submission, ticket: Ticket) -> Receipt | None:
        return await receipts.find(self._tools, ticket)

    async def act(self, order: Order) -> Mapping[str, Effect]:
        return await actions.act(self._tools, order)

    async def why(self, job: Job) -> Analysis:
        return await analysis.why(self._tools, job)

    async def output(self, job: Job, stream: Stream) -> OutputPlace:
        return await output.locate(self._tools, job, stream)
