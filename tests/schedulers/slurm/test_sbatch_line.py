"""Which words are recovered from a submit line, which has no quotes, and which lines are refused."""

from datetime import UTC, datetime

import pytest

from monitor.model.records import Job, Layout, Request
from monitor.schedulers.slurm import recipes, rerun_request
from monitor.schedulers.slurm.rerun_request import DefaultMemory
from monitor.schedulers.slurm.sbatch_line import check_arguments, read_call
from monitor.schedulers.submitted_files import CannotReproduce

MB = 1024**2


def job(batch="wrap", cpus=1, nodes=1, megabytes=50, seconds=300):
    return Job(
        source="s",
        job="7",
        submission="1",
        status="failed",
        since=datetime.now(UTC),
        batch=batch,
        workdir="/w",
        stdout="/w/slurm-7.out",
        request=Request(cpus=cpus, memory_bytes=nodes * megabytes * MB, wall_seconds=seconds),
        layout=Layout(nodes=nodes, memory_per_node_bytes=megabytes * MB),
    )


@pytest.mark.parametrize(
    ("line", "name", "queued", "options", "path", "arguments"),
    [
        ("-Hc2 --part x -t 5 a.sh -n 1", "a.sh", None, "-H|--cpus-per-task=2|--partition=x|--time=5", "a.sh", "-n 1"),
        ("-J my scan --exclusive ./a.sh", "my scan", None, "--job-name=my scan|--exclusive", "./a.sh", ""),
        ("--export=A=b c --x11 a.sh c", "n", "/w/a.sh", "--export=A=b c|--x11", "a.sh", "c"),
        ("--site-option 3 my job.sh 1", "my job.sh", "my job.sh", "--site-option=3", "my job.sh", "1"),
        ("--mem 1G", "sbatch", "", "--mem=1G", None, ""),
    ],
)
def test_options_are_told_from_the_script(line, name, queued, options, path, arguments):
    assert read_call(f"sbatch {line}", job(name), {}, queued) == (options.split("|"), path, arguments.split(), None)


@pytest.mark.parametrize(
    ("text", "after"),
    [
        ("head -c 60M /dev/zero |  tail", []),
        ("python fit.py -n 400 -o fit.txt", []),
        ("python fit.py --output a --mass 9", []),
        ("sleep 1; exit 1", ["--mem=50M", "--time=5"]),
    ],
)
def test_the_job_s_record_shows_where_wrapped_text_ends(text, after):
    assert read_call(" ".join(["sbatch --wrap", text, *after]), job(), {}, None) == (after, None, [], text)


@pytest.mark.parametrize(
    ("line", "queued"),
    [
        ("--wrap ./fit -n 1", None),
        ("--wrap ./fit --mem=1G", None),
        ("--wrap ./fit --export=A=b c", None),
        ("--export=OPTS=a b -n 3 a.sh", "a.sh"),
        ("-n1 : -n2 a.sh", "a.sh"),
        ("a.sh \ufffd", "a.sh"),
        ("other.sh", "a.sh"),
    ],
)
def test_an_ambiguous_line_is_refused(line, queued):
    with pytest.raises(CannotReproduce):
        read_call(f"sbatch {line}", job(), {}, queued)


@pytest.mark.parametrize(
    ("arguments", "script", "is_clear"),
    [
        ("alpha beta", '#!/bin/sh\nfit "$1" ${2}', True),
        ("alpha beta", '#!/bin/sh\n# $2 is gone\nfit "$1"', False),
        ("alpha beta", '#!/bin/sh\nfit "$@"', False),
        ("alpha beta", "#!/bin/sh\nfit $1 | awk -F',' '{print $2}'", False),
        ("alpha beta", '#!/bin/sh\nfit "$1" "${2:-x}"', False),
        ("17 400", '#!/bin/sh\nfit "$1" "${2:-x}"', True),
        ("alpha beta", "#!/bin/sh\necho $0", True),
        ("--lr 0.1 in.txt 7 --name x", "#!/usr/bin/python3\n", True),
        ("--title my plot", "#!/usr/bin/python3\n", False),
        ("a  b", "#!/bin/sh\nfit $1 $2 $3", False),
        ('{"a": 1}', "#!/bin/sh\nfit $1 $2", False),
        ("it's", '#!/bin/sh\nfit "$@"', True),
    ],
)
def test_arguments_are_split_only_where_that_is_clear(arguments, script, is_clear):
    try:
        check_arguments(arguments.split(" "), script)
    except CannotReproduce:
        assert not is_clear
    else:
        assert is_clear


@pytest.mark.parametrize(
    ("own", "options", "had", "asked", "expected"),
    [
        (["--mem-per-cpu=25"], [], job(cpus=4, nodes=2), Request(memory_bytes=100 * MB), ["--mem-per-cpu=50M"]),
        # Of two threads only one counts.
        (["--mem-per-cpu=50"], [], job(cpus=2), Request(memory_bytes=100 * MB), ["--mem-per-cpu=100M"]),
        ([], ["--mem-per-cpu=50"], job(), Request(memory_bytes=100 * MB, cpus=2), ["--mem-per-cpu=50M"]),
        (["--mem-per-gpu", "1gb"], [], job(megabytes=1024), Request(memory_bytes=2048 * MB), ["--mem-per-gpu=2048M"]),
        (["--mem=20M"], [], job(), Request(), ["--mem=50M"]),
        (["--mem=0"], [], job(), Request(), ["--mem=0"]),
        ([], [], job(megabytes=200), Request(), []),
        ([], [], job(megabytes=400), Request(), ["--mem=400M"]),
    ],
)
def test_memory_is_asked_for_in_the_job_s_own_kind(own, options, had, asked, expected):
    words = rerun_request.options_for(had, asked, own, options, None, DefaultMemory({"": ("CPU", 200)}))
    assert [word for word in words if word.startswith("--mem")] == expected


def test_a_script_loses_only_the_options_of_its_first_submit():
    script = "#!/bin/sh\n#SBATCH --depend afterok:3 -J 'a b'\n#SBATCH -H\n#SBATCH -c 2 # why\nrun\n#SBATCH -H\n"
    assert recipes.lasting_script(script) == "#!/bin/sh\n#SBATCH -J 'a b'\n#\n#SBATCH -c 2 # why\nrun\n#SBATCH -H\n"


def test_the_year_that_slurm_writes_for_no_time_limit_is_not_asked_for():
    default = DefaultMemory({})
    words = [rerun_request.options_for(job(seconds=had), Request(), [], [], None, default) for had in (None, 31536000)]
    assert words[0] == words[1]
