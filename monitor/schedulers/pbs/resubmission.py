"""Plans the one call of qsub that runs a job, or some evenly spaced subjobs of an array, again."""

from shlex import join, quote

from msgspec import json
from msgspec.structs import asdict, replace

from monitor.model.control import FullDescription, JobDescription, SubmitContext, SubmitPlan, with_defaults
from monitor.model.ids import split_id
from monitor.model.records import Request
from monitor.model.reruns import OldJob, Origin, RerunGroup, RerunPlan
from monitor.model.row_jobs import INDEX_VARIABLE
from monitor.model.tables import Table
from monitor.schedulers import scripts
from monitor.schedulers.pbs import chunks, qsub_options, resources, values
from monitor.schedulers.pbs.other_jobs import QsubCall
from monitor.schedulers.pbs.qsub_options import DIRECTIVE, RequestSettings, Settings
from monitor.schedulers.pbs.records import SUBMIT_VARIABLE, layout_of
from monitor.schedulers.pbs.submission import CLEAN_START, NOTE_NAME, Submission, SubmitNote
from monitor.schedulers.pbs.tools import Server
from monitor.schedulers.scripts import BatchScript

# The copy of the user's script, from which the next rerun starts too.
SCRIPT_NAME = "submitted_script"
# With this, qsub reads none of a script's own lines. They are on the command line, apart from those of the first try.
_NO_DIRECTIVES = {"-C": "#JOBTRAIL"}
_ONE_TIME = ("-h", "-a", "-J", "-W depend", "-W max_run_subjobs")


class PbsGroup(RerunGroup, kw_only=True):
    """One job, or subjobs of one array that are evenly spaced and are to get the same request."""

    # The text of the user's script. A command has none.
    script: str | None
    # Only for a job that is not ours.
    call: QsubCall | None
    # What is left of its dependency, and how many of its subjobs may run at once.
    depend: str
    limit: int | None


def plan(group: PbsGroup, context: SubmitContext, server: Server) -> RerunPlan:
    """Returns the plan for a group."""
    old, path = group.jobs[0], f"{context.folder}/{SCRIPT_NAME}"
    indexes = [each.row if each.origin else split_id(each.job.job)[1] for each in group.jobs]
    step = indexes[1] - indexes[0] if len(indexes) > 1 else 2
    varying = {"-W depend": group.depend} if group.depend else {}
    # The last row of a split table can be a job of its own. It can keep its row only as a subjob.
    if is_array := bool(values.array_of(old.job.job) or indexes[0]):
        # qsub refuses a range of one index, but not a step that passes the range's end.
        varying["-J"] = f"{indexes[0]}-{max(indexes[-1], indexes[0] + 1)}:{step}" + f"%{group.limit}" * bool(
            group.limit
        )
    if old.origin:
        place = f"$((({INDEX_VARIABLE} - {indexes[0]}) / {step}))"
        first = _plan_our_job(group, old.origin, context, server, varying, place)
    else:
        assert group.call
        first = _plan_other_job(old, group.call, context, varying)
    if group.script is not None:
        first.files[SCRIPT_NAME] = group.script.encode(errors="surrogateescape")
        # The user's own script may not have been for others to read.
        first.script = f"chmod 600 {quote(path)}\n{first.script}"
    return RerunPlan(**asdict(first), new_ids=["{0}" + f"[{index}]" * is_array for index in indexes])


def _plan_our_job(
    group: PbsGroup, origin: Origin, context: SubmitContext, server: Server, varying: Settings, place: str
) -> SubmitPlan:
    old, job = group.jobs[0], group.jobs[0].job
    script = None if group.script is None else BatchScript(f"{context.folder}/{SCRIPT_NAME}", group.script)
    given = replace(origin.description, count=None, max_running=None)
    if isinstance(given.nodes, str):
        given.nodes, given.options = job.layout.nodes, given.options | {"nodelist": "", "exclude": ""}
    if script:
        # A line of shell can only have been a default, which is for commands alone.
        given.extra = [line for line in scripts.extra_lines(given) if line.strip().startswith(("-", DIRECTIVE))]
    description = with_defaults(given, JobDescription())
    settings = RequestSettings(description, script)
    # The description does not say which of its values were defaults that gave way to the script, but the job does.
    last = {"-N": job.batch, "-A": job.account, "-l walltime": old.request.wall_seconds or job.request.wall_seconds}
    last["-q"] = job.queue if "-q" in settings.own and "-q" in settings.flags else None
    lasting = {name: value for name, value in settings.all.items() if name not in _ONE_TIME}
    lasting |= {name: str(value) for name, value in last.items() if value} | varying
    settings.own, settings.flags, settings.all = {}, lasting | _NO_DIRECTIVES, lasting
    asked = _resources(old, description, settings)
    if origin.columns:
        description.table = Table(origin.columns, b"".join(json.encode(each.values) + b"\n" for each in group.jobs))
    work = script or list(origin.command)
    return Submission(work, description, context, settings, server, row_place=place).plan(1, asked, [])


def _resources(old: OldJob, description: FullDescription, settings: RequestSettings) -> Settings:
    """Returns the settings for the resources that the job last had, with those that are to change."""
    nodes = description.nodes if isinstance(description.nodes, int) else None
    hosts = resources.node_names(description, "nodelist")
    asked = resources.request_settings(description, settings, nodes, hosts)
    first, last = layout_of((settings.all | asked).get("-l select", "")), old.job.layout
    if "-l nodes" in settings.all and not (old.request.memory_bytes or old.request.cpus):
        return asked
    memory, cpus = last.memory_per_node_bytes, last.cpus_per_task
    changes = {
        "memory_bytes": old.request.memory_bytes or (memory != (first and first.memory_per_node_bytes) and memory),
        "cpus": old.request.cpus or (cpus != (first.cpus_per_task if first else 1) and cpus),
        "gpus": old.request.gpus,
    }
    given = replace(description.given, **{name: value for name, value in changes.items() if value})
    return resources.request_settings(with_defaults(given, JobDescription()), settings, nodes, hosts)


def _plan_other_job(old: OldJob, call: QsubCall, context: SubmitContext, varying: Settings) -> SubmitPlan:
    settings = call.settings | varying | _NO_DIRECTIVES | {"-v": f"{SUBMIT_VARIABLE}={context.key}:0"}
    if old.request.wall_seconds:
        settings["-l walltime"] = str(old.request.wall_seconds)
    if replace(old.request, wall_seconds=None) != Request():
        changed = chunks.with_request(chunks.parse(settings.get("-l select", "1")), old.request)
        settings["-l select"] = chunks.statement(changed)
    # -v can't carry every value. Given to `env` they would show in the list of processes, which is left for those
    # that the shell can't export: the functions of bash.
    plain = [f"{name}={value}" for name, value in call.variables.items() if name.isidentifier()]
    functions = [f"{name}={value}" for name, value in call.variables.items() if not name.isidentifier()]
    work = ["--", *call.command] if call.command else [f"{context.folder}/{SCRIPT_NAME}"]
    words = join(["-f", *["-V"] * bool(call.variables), *qsub_options.words(settings), *work])
    attributes = {"Job_Name": settings["-N"], "Job_Owner": context.user, "PBS_O_WORKDIR": context.workdir}
    note = json.encode(SubmitNote({0: varying.get("-J", "")}, attributes)).decode()
    # PATH may be one of the variables.
    steps = [scripts.write_file_command(f"{context.folder}/{NOTE_NAME}", note)]
    steps += ["qsub=$(command -v qsub) env=$(command -v env)", *[f"export {join(plain)}"] * bool(plain)]
    steps.append(f'"$env" {join(functions)} "$qsub" {words}')
    return SubmitPlan(description=f"qsub {words}\n", script=CLEAN_START + " && ".join(steps))
