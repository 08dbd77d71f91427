"""Which line of a job's stderr says why it failed, and which failures count as alike."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.rules.advice.stderr_lines import fold, telling_line, visible_lines
from monitor.schedulers.slurm.backend import BACKEND as SLURM

TRACEBACK = """\
Traceback (most recent call last):
  File "/home/alice/fit.py", line 12, in <module>
    total += row["energy"]
             ~~~^^^^^^^^^^
"""
KEY_ERROR = "KeyError: 'energy'"
BAR = " 40%|████      | 4/10 [00:01<00:02,  3.10it/s]"
SEGFAULT = "Segmentation fault (core dumped)"
OOM = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch. Some of the step tasks have been OOM Killed."

# Made up in the forms that these programs use.
EXAMPLES = {
    "python": (f"loading\n{TRACEBACK}{KEY_ERROR}\n\n", KEY_ERROR),
    "python, chained": (
        f"{TRACEBACK}{KEY_ERROR}\n\nDuring handling of the above exception, another exception occurred:\n\n"
        f"{TRACEBACK}fit.BadRow: no energy\n",
        "fit.BadRow: no energy",
    ),
    "python, long message": (f"{TRACEBACK}RuntimeError: no device\nSet X=1 to debug.\n", "RuntimeError: no device"),
    "python, cut": ('.py", line 3, in f\n  File "a.py", line 9, in g\n    g()\nStopIteration\n', "StopIteration"),
    "julia": (
        "ERROR: LoadError: no x\nStacktrace:\n [1] top-level scope\n   @ ~/a.jl:1\nin expression starting at /a.jl:1\n",
        "ERROR: LoadError: no x",
    ),
    "python, syntax": ('  File "a.py", line 1\n    def\n       ^\nSyntaxError: invalid\n', "SyntaxError: invalid"),
    "python, then a warning": (
        f"{TRACEBACK}{KEY_ERROR}\n/lib/tracker.py:9: UserWarning: 1 leaked semaphore\n  warnings.warn(text)\n",
        KEY_ERROR,
    ),
    "python, handled": (f"{TRACEBACK}{KEY_ERROR}\nERROR: the disk is full\n", "ERROR: the disk is full"),
    "python, in a wrapper": (f"{TRACEBACK}{KEY_ERROR}\nError: fit failed with exit code 1\n", KEY_ERROR),
    "python, labelled": ("".join(f"[rank3]: {line}\n" for line in [*TRACEBACK.splitlines(), KEY_ERROR]), KEY_ERROR),
    "argparse": ("usage: fit [-h]\n           mass\nfit: error: mass is required\n", "fit: error: mass is required"),
    "shell": ("./run.sh: line 4: fit: command not found\n", "./run.sh: line 4: fit: command not found"),
    "shell, traced": ("+ cp a b\ncp: cannot stat 'a'\n+ rc=1\n+ exit 1\n", "cp: cannot stat 'a'"),
    "shell, timed": ("no input\n\nreal\t0m0.1s\nuser\t0m0.0s\nsys\t0m0.0s\nDone.\n", "no input"),
    "shell, went on": ("run.sh: line 2: module: command not found\nbad mass\n", "bad mass"),
    "shell, hint": ("ls: unrecognized option\nTry 'ls --help' for more information.\n", "ls: unrecognized option"),
    "segfault": ("step 3\nrun.sh: line 9:  412 Segmentation fault      (core dumped) ./fit 9\n", SEGFAULT),
    "killed": ("step 3\nrun.sh: line 9:  412 Killed                  ./fit 9\n", "Killed"),
    "c++": (
        "terminate called after throwing an instance of 'std::out_of_range'\n  what():  map::at\n"
        "run.sh: line 3: 77 Aborted                 (core dumped) ./fit\n",
        "std::out_of_range: map::at",
    ),
    "c": (
        "fit: a.c:3: main: Assertion `n' failed.\nAborted (core dumped)\n",
        "fit: a.c:3: main: Assertion `n' failed.",
    ),
    "r": (
        'Error in file(file, "rt") : \n  cannot open the connection\nCalls: read.csv -> file\n'
        "In addition: Warning message:\nIn file(file) :\n  cannot open file 'a'\nExecution halted\n",
        'Error in file(file, "rt") : cannot open the connection',
    ),
    "r, short": ("Error: object 'x' not found\nExecution halted\n", "Error: object 'x' not found"),
    "java": (
        'Exception in thread "main" java.lang.IllegalStateException: no run\n\tat Fit.main(Fit.java:3)\n',
        "java.lang.IllegalStateException: no run",
    ),
    "java, with a cause": (
        "java.lang.RuntimeException: x\n\tat A.b(A.java:1)\nCaused by: java.io.IOException: full\n"
        "\tat A.c(A.java:2)\n\t... 3 more\n",
        "java.io.IOException: full",
    ),
    "rust": (
        "thread 'main' panicked at src/main.rs:2:5:\nno mass\nnote: run with `RUST_BACKTRACE=1`\n",
        "thread 'main' panicked at src/main.rs:2:5: no mass",
    ),
    "fortran": (
        "Fortran runtime error: End of file\n\nError termination. Backtrace:\n#0  0x7f in ???\n\tat a.f90:3\n",
        "Fortran runtime error: End of file",
    ),
    "srun": (
        f"{TRACEBACK}{KEY_ERROR}\nsrun: error: n1: task 0: Exited with exit code 1\nsrun: Terminating StepId=7.0\n"
        "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-10T12:00:00 ***\n",
        KEY_ERROR,
    ),
    "srun, plain": ("0: bad mass\nsrun: error: n1: task 0: Exited with exit code 1\n", "bad mass"),
    "slurm alone": (
        "slurmstepd: error: execve(): fit: Not found\nsrun: error: n1: task 0: Exited\n",
        "slurmstepd: error: execve(): fit: Not found",
    ),
    "slurm's kill": (f"step 3\n{OOM}\n", OOM),
    "colours": ("\x1b[1;31mError\x1b[0m: no mass\r\n\x1b[0m\n", "Error: no mass"),
    "progress, then an error": (f"\r  0%|    | 0/10 [00:00<?, ?it/s]\r{BAR}no mass\n", "no mass"),
    "an error, then progress": (f"no mass\n\r{BAR}\r{BAR}\r\n[=====>   ] 50%\n", "no mass"),
    "only a warning": ("Warning: slow disk\n", "Warning: slow disk"),
}


@pytest.mark.parametrize(("stderr", "expected"), EXAMPLES.values(), ids=EXAMPLES)
def test_the_telling_line(stderr, expected):
    assert telling_line(stderr.encode(), SLURM.stderr_lines).text == expected


@pytest.mark.parametrize("stderr", ["", " \n\n", "-----\n", f"\r{BAR}", "+ exit 1\n"])
def test_stderr_that_says_nothing_has_no_telling_line(stderr):
    assert telling_line(stderr.encode()) is None


@pytest.mark.parametrize(
    ("line", "folded"),
    [
        (KEY_ERROR, KEY_ERROR),
        ("OSError: [Errno 2] No such file: '/data/run 7'", "OSError: [Errno N] No such file: 'PATH'"),
        ("No such file or directory: 'muons.root'", "No such file or directory: 'PATH'"),
        ("can't open data/a.root or ~/b or https://example.org/c?d=1", "can't open PATH or PATH or PATH"),
        ("/var/spool/job00012/slurm_script: line 4: fit: not found", "PATH: line N: fit: not found"),
        ("mass -1.5e-3 at 0x7ffe in run_12 on node-7", "mass N at N in run_N on node-N"),
        ("2026-01-10 12:00:00,123 ERROR no input_7.root", "ERROR no input_N.root"),
        ("lost 3f9a01bc77de", "lost N"),
        ("Input/output error in I/O", "Input/output error in I/O"),
    ],
)
def test_numbers_and_paths_are_folded(line, folded):
    assert fold(line) == folded


def test_a_line_is_shown_as_it_was_last_drawn():
    assert visible_lines(b"\x1b[32m10%\r20%\x1b[0m\r\n\xffend\n\n") == ["20%", "\ufffdend"]


@given(st.lists(st.binary() | st.sampled_from([TRACEBACK.encode(), b"\n", b"Error:", b"\x1b[", b"x" * 900])))
def test_any_bytes_give_one_short_line_or_none(pieces):
    for text in telling_line(b"".join(pieces)) or ():
        assert 0 < len(text) <= 4 * 300
        assert not set(text) & set("\n\r\x1b\0")
