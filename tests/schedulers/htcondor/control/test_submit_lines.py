"""The line that gives a submit file's jobs their index, and the script that a sampled job runs behind."""

import subprocess

import pytest

from monitor.model.control import JobDescription, SubmitContext, with_defaults
from monitor.schedulers.htcondor.arguments import WRAPPER, read_command
from monitor.schedulers.htcondor.control import sampled_job, submit_lines

CONTEXT = SubmitContext(key="k", workdir="/absent", folder="/absent/.jobtrail/k", user="alice", time=0)
DESCRIPTION = with_defaults(JobDescription(sample_seconds=1), JobDescription())


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("queue", 'environment = "JOBTRAIL_INDEX=$(Process)"'),
        ('environment = "A=1"\nenvironment = "B=$(b)"\nqueue', 'environment = "JOBTRAIL_INDEX=$(Process) B=$(b)"'),
        ("Env = A=1;B=2\nqueue", "Env = JOBTRAIL_INDEX=$(Process);A=1;B=2"),
        ('environment = "JOBTRAIL_INDEX=7"\nqueue', None),
        ('environment = "A=1 \\\n  B"\nqueue', None),
        ("environment = A=1\nenvironment = B=2;$(environment)\nqueue", None),
        ("environment = $(mine)\nqueue", None),
        ('+Environment = "A=1"\nqueue', None),
        ("include : common.sub\nqueue", None),
        ('environment = "A=1"\nqueue\nenvironment = "A=2"\nqueue', None),
    ],
)
def test_the_index_is_added_only_where_the_files_own_variables_are_sure_to_stay(text, line):
    assert submit_lines.of(DESCRIPTION, CONTEXT, None, text).flags[:-1] == ([line] if line else [])


def test_the_command_of_a_sampled_job_is_read_without_the_wrapper():
    ad = {"Cmd": f"/w/{WRAPPER}", "Arguments": "7.0 true '/w/my fit.sh' 'a b'"}
    assert read_command(ad) == ("/w/my fit.sh", "a b")


@pytest.mark.parametrize("shell", [["sh"], ["bash", "--posix"]])
def test_the_wrapper_leaves_the_environment_as_it_was(folder, shell):
    (folder / WRAPPER).write_bytes(sampled_job.wrapper_file(DESCRIPTION, CONTEXT, {"containerimage": "a.sif"}))
    env = {"_CONDOR_SCRATCH_DIR": str(folder), "PATH": "/usr/bin:/bin", "SHLVL": "5", "odd.name": "it's\n$HOME\\"}
    done = subprocess.run(
        [*shell, WRAPPER, "7.0", "false", "/usr/bin/env", "-0"], cwd=folder, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert dict(each.split("=", 1) for each in done.stdout.split("\0")[:-1]) == env
    assert '"journal"' in (folder / ".jobtrail-journal").read_text()
