"""Turns the flags for CPUs, memory, GPUs, nodes and tasks into a select statement and a placement."""

from collections.abc import Sequence

from monitor.model.control import FullDescription, JobDescription
from monitor.model.errors import UsageError
from monitor.schedulers.pbs import chunks
from monitor.schedulers.pbs.chunks import Chunk
from monitor.schedulers.pbs.qsub_options import RequestSettings, Settings
from monitor.schedulers.scripts import in_units

# An older way to ask for one chunk. PBS takes neither these nor `nodes` together with a select statement.
_JOB_WIDE = ("ncpus", "mem", "ngpus", "mpiprocs", "vmem", "host", "arch")
_ARRANGEMENTS = ("free", "pack", "scatter", "vscatter")
_SHARINGS = ("excl", "exclhost", "shared")


def node_names(description: JobDescription, option: str) -> list[str]:
    """Returns the names in `--nodelist` or `--exclude`."""
    return [name for name in str(description.options.get(option, "")).replace(" ", "").split(",") if name]


def has_own_layout(description: FullDescription, settings: RequestSettings) -> bool:
    """Returns whether the user's select statement stands, as only a source's defaults ask for nodes or tasks."""
    given = description.given
    is_asked = given.nodes or given.tasks or given.options.keys() & {"tasks_per_node", "nodelist"}
    return not is_asked and "-l select" in settings.own | settings.flags


def one_node(description: FullDescription, settings: RequestSettings) -> dict[str, str]:
    """Returns the resources that the request's first node must have, however many nodes it gets."""
    return _chunks(description, settings, None if description.nodes is None else 1, [], None)[0].resources


def request_settings(
    description: FullDescription, settings: RequestSettings, nodes: int | None, hosts: Sequence[str]
) -> Settings:
    """Returns the settings that ask for the description's resources on this many nodes, and on `hosts` if given."""
    is_spread = nodes or hosts or description.options.get("tasks_per_node")
    has_layout = is_spread or description.tasks or description.options.get("exclusive")
    if not (has_layout or description.cpus or description.memory_bytes or description.gpus):
        return {}
    asked = _chunks(description, settings, nodes, hosts, description.tasks)
    if old := [name for name in ("nodes", *_JOB_WIDE) if f"-l {name}" in settings.all]:
        if has_layout or "nodes" in old:
            raise UsageError(
                f"PBS can't add these flags to `-l {old[0]}=`. Write that as a select statement, such as "
                "`-l select=2:ncpus=4`, or leave out the flags and the defaults for CPUs, memory, GPUs and nodes."
            )
        return {f"-l {name}": value for name, value in asked[0].resources.items()}
    found, place = {"-l select": chunks.statement(asked)}, settings.all.get("-l place", "").split(":")
    if is_spread and not has_own_layout(description, settings) and sum(chunk.copies for chunk in asked) > 1:
        place = ["scatter", *(word for word in place if word not in _ARRANGEMENTS)]
    if description.options.get("exclusive"):
        place = [*(word for word in place if word not in _SHARINGS), "exclhost"]
    return found | ({"-l place": ":".join(filter(None, place))} if any(place) else {})


def _chunks(
    description: FullDescription, settings: RequestSettings, nodes: int | None, hosts: Sequence[str], tasks: int | None
) -> list[Chunk]:
    """Returns the chunks of the request's own select statement, if it has one, with the flags and defaults applied."""
    job_wide = {name: settings.all[f"-l {name}"] for name in _JOB_WIDE if f"-l {name}" in settings.all}
    asked = chunks.parse(settings.all.get("-l select", "")) or [Chunk(1, job_wide)]
    per_node = int(description.options.get("tasks_per_node") or 0)
    if hosts or ((nodes or tasks or per_node) and not has_own_layout(description, settings)):
        if len(asked) > 1:
            raise UsageError("The flags for nodes and tasks can't change a select statement of several chunks.")
        asked = _laid_out(asked[0], nodes or len(hosts), tasks, per_node)
    if hosts:
        each = [chunk.resources for chunk in asked for _ in range(chunk.copies)]
        if len(each) != len(hosts):
            raise UsageError(f"On PBS a job gets every node of --nodelist, which names {len(hosts)}, not {len(each)}.")
        asked = [Chunk(1, resources | {"host": host}) for resources, host in zip(each, hosts, strict=True)]
    asked = chunks.with_request(asked, description.defaults.request, overrides=False)
    asked = chunks.with_request(asked, description.given.request)
    return [Chunk(chunk.copies, {"ncpus": str(max(chunk.tasks, 1))} | chunk.resources) for chunk in asked]


def _laid_out(chunk: Chunk, nodes: int, tasks: int | None, per_node: int) -> list[Chunk]:
    """Returns copies of a chunk for these nodes, with the tasks shared among them. With no nodes each task has one."""
    nodes = nodes or (in_units(tasks, per_node or 1) if tasks else chunk.copies)
    if not (tasks or per_node):
        return [Chunk(nodes, chunk.resources)]
    tasks = tasks or nodes * per_node
    if tasks < nodes or (per_node and tasks > nodes * per_node):
        most = f", with at most {per_node:,} on each" if per_node else ""
        raise UsageError(f"{tasks:,} tasks can't be shared among {nodes:,} nodes{most}.")
    each, more = divmod(tasks, nodes)
    shares = ((more, each + 1), (nodes - more, each))
    return [Chunk(copies, chunk.resources | {"mpiprocs": str(count)}) for copies, count in shares if copies]
