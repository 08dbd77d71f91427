"""A back end for a made-up scheduler, written as a package outside jobtrail would write it.

`toystat` lists the queue and `toyhist` the ended jobs, a line each: id, owner, state, name, the times of submission,
start and end, and the exit code, with `-` for what a job lacks. `toysub` submits a script, and `toydel` removes jobs.
`toynodes` lists the name, the state and the CPUs of each node.
"""

import re
from shlex import join

from monitor import (
    Action,
    Backend,
    Controller,
    JobRecord,
    JobStatus,
    Node,
    QueuePoller,
    SourceError,
    SubmitOption,
    SubmitPlan,
    SubmitResult,
    UsageError,
    act_and_verify,
)

STATUSES = {
    "Q": JobStatus.IDLE,
    "R": JobStatus.RUNNING,
    "OK": JobStatus.COMPLETED,
    "ERR": JobStatus.FAILED,
    "DEL": JobStatus.REMOVED,
}


def parse_record(line):
    job, owner, state, name, *numbers = line.split()
    submitted, started, ended, exit_code = (None if number == "-" else int(number) for number in numbers)
    return JobRecord(
        job=job,
        state=state,
        status=STATUSES.get(state),
        submitted=submitted,
        started=started,
        ended=ended,
        exit_code=exit_code,
        labels={"owner": owner, "batch": name},
    )


async def list_records(tools, program):
    output = await tools.check_output(program, program)
    try:
        return [parse_record(line) for line in output.decode().splitlines()]
    except ValueError as error:
        raise SourceError(f"The answer of {program} is unreadable: {error}.") from None


class ToyPoller(QueuePoller):
    async def list_queue(self, users):
        return await list_records(self.tools, "toystat")

    async def list_history(self, query):
        return await list_records(self.tools, "toyhist")


class ToyController(Controller):
    actions = frozenset({Action.REMOVE})
    submit_fields = frozenset({"env"})
    node_filters = frozenset({"cpus"})

    async def act(self, bulk):
        async def delete(jobs, queue):
            result = await self.tools.run(join(["toydel", *jobs]), "toydel")
            return dict(line.split(": ", 1) for line in result.errors.splitlines())

        return await act_and_verify(bulk, lambda: list_records(self.tools, "toystat"), delete)

    async def plan_submit(self, description, context):
        if description.file:
            raise UsageError("The toy scheduler runs only commands.")
        variables = [f"{name}={value}" for name, value in description.env.items()]
        text = f"#!/bin/sh\nexec {join(['env', *variables, *description.command])}\n"
        options = [f"--{name}={value!r}" for name, value in sorted(description.options.items())]
        call = join(["toysub", context.key, *options, f"{context.folder}/job.sh"])
        return SubmitPlan(description=f"{call}\n", script=call, files={"job.sh": text.encode()})

    async def read_submitted(self, context, output):
        return SubmitResult(clusters=[int(output.partition(b".")[0])], ads=[])

    async def find_submitted(self, context):
        records = await list_records(self.tools, "toystat") + await list_records(self.tools, "toyhist")
        clusters = [int(record.job.partition(".")[0]) for record in records if record.labels["batch"] == context.key]
        return SubmitResult(clusters=clusters, ads=[]) if clusters else None

    async def list_nodes(self, description):
        lines = (await self.tools.check_output("toynodes", "toynodes")).decode().splitlines()
        nodes = [Node(name=name, state=state, cpus=int(cpus)) for name, state, cpus in map(str.split, lines)]
        return [node for node in nodes if node.cpus >= (description.cpus or 1)]


BACKEND = Backend(
    program="toystat",
    not_found_advice="Install the toy scheduler.",
    poller=ToyPoller,
    controller=ToyController,
    id_spellings=(re.compile(r"\d+(\[\d*\])?(\.[a-z]+)?"),),
    submit_options=(
        SubmitOption("lane", str, "The lane to queue in.", "NAME"),
        SubmitOption("boost_level", int, "How far to jump the queue.", "N"),
        SubmitOption("quiet", bool, "Send no mail."),
    ),
)
