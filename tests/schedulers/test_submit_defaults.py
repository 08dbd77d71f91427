"""A source's `submit` table: what it may hold, and how it yields to flags and to a user's own file."""

import tomllib

import pytest

from monitor.model.control import JobDescription, SubmitContext, with_defaults
from monitor.model.errors import UsageError
from monitor.schedulers.htcondor.backend import BACKEND as HTCONDOR
from monitor.schedulers.htcondor.control import submit_lines
from monitor.schedulers.scripts import BatchScript
from monitor.schedulers.slurm import sbatch
from monitor.schedulers.slurm.backend import BACKEND as SLURM
from monitor.schedulers.submit_defaults import read_submit_defaults

CONTEXT = SubmitContext(key="k", workdir="/w", folder="/w/.jobtrail/k", user="alice", time=0)


def filled(backend, table, **flags):
    return with_defaults(JobDescription(**flags), read_submit_defaults(tomllib.loads(table), backend).flags)


@pytest.mark.parametrize(
    ("backend", "table", "message"),
    [
        (HTCONDOR, 'acount = "x"', 'has no key "acount".*Did you mean "account"'),
        (HTCONDOR, 'partition = "x"', 'has no key "partition" for this scheduler'),
        (SLURM, 'requirements = "x"', 'has no key "requirements" for this scheduler'),
        (SLURM, 'time_attribute = "x"', 'has no key "time_attribute" for this scheduler'),
        (SLURM, "tasks-per-node = 2", 'Did you mean "tasks_per_node"'),
        (SLURM, "tasks_per_node = 0", "must be at least 1"),
        (SLURM, 'exclusive = "yes"', "exclusive: Expected true or false"),
        (HTCONDOR, 'key = "x"', "Give --key to each submit"),
        (HTCONDOR, 'memory = "lots"', 'memory: "lots" is not a size'),
        (HTCONDOR, 'time = "soon"', 'time: "soon" is not a duration'),
        (HTCONDOR, "cpus = true", "cpus: Expected a whole number"),
        (HTCONDOR, 'extra = "+WantX = true"', "extra: Expected a list"),
        (HTCONDOR, 'env = {"a b" = "c"}', "not the name of a variable"),
        (HTCONDOR, 'env = ["PATH"]', "has no value"),
        (HTCONDOR, 'time_attribute = "Max Runtime"', "not the name of an attribute"),
    ],
)
def test_a_bad_key_is_named(backend, table, message):
    with pytest.raises(UsageError, match=f"^here .*{message}"):
        read_submit_defaults(tomllib.loads(table), backend, "here")


def test_flags_win_and_variables_and_lines_add_up():
    table = 'memory = 512\ngpus = 1\naccount = "a"\nimage = "i"\nspool = true\nenv = ["A=1", "B=2"]\nextra = ["x = 1"]'
    full = filled(HTCONDOR, table, gpus=0, image="", options={"spool": False}, env={"B": ""}, extra=["y = 2"])
    assert (full.memory_bytes, full.gpus, full.account, full.image, full.options) == (512 << 20, 0, "a", None, {})
    assert (full.env, full.extra) == ({"A": "1", "B": ""}, ["x = 1", "y = 2"])


@pytest.mark.parametrize(
    ("table", "directives", "flags", "options"),
    [
        ('account = "a"\ntime = "1h"', "-A mine", {}, "--time=60"),
        ('account = "a"', "-A mine", {"account": "flag"}, "--account=flag"),
        ('memory = "1G"\ngpus = 1', "--mem-per-cpu 1G --gres=gpu:2", {}, ""),
        ('extra = ["-q long --mem-per-cpu=1G", "module load gcc"]', "", {"memory_bytes": 1 << 20}, "-q long --mem=1M"),
        ('extra = ["--qos long", "-C x"]', "-qshort", {}, "-C x"),
    ],
)
def test_a_batch_script_s_own_options_beat_defaults(table, directives, flags, options):
    script = BatchScript("./job.sh", f"#!/bin/sh\n#SBATCH {directives}\n")
    assert sbatch.script_options(script, filled(SLURM, table, **flags)) == options.split()


@pytest.mark.parametrize(
    ("own", "has_image"),
    [("", True), ("universe = Vanilla", True), ("universe = local", False), ("container_image = own.sif", False)],
)
def test_a_default_image_comes_with_its_universe_or_not_at_all(own, has_image):
    lines = submit_lines.of(filled(HTCONDOR, 'image = "a.sif"'), CONTEXT, None, own, with_index=False)
    assert lines.defaults + lines.flags[:-1] == ["container_image = a.sif", "universe = container"] * has_image


@pytest.mark.parametrize(
    ("own", "flags"),
    [
        ("universe = parallel", {}),
        ("docker_image = debian", {}),
        ("", {"nodes": 2}),
        ("", {"extra": ["universe = scheduler"]}),
    ],
)
def test_an_image_that_would_be_ignored_is_refused(own, flags):
    with pytest.raises(UsageError, match="would run outside"):
        submit_lines.of(filled(HTCONDOR, "", image="a.sif", **flags), CONTEXT, None, own)
