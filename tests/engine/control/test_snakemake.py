"""A real Snakemake workflow, run on the access point as the manual says, with the daemon beside it."""

import re

import pytest

from tests.support.daemon import eventually
from tests.support.packages import TOP
from tests.support.visit import BIN, python_in

MANUAL = TOP / "docs" / "control.md"
WORKFLOW = """
rule total:
    input: expand("{n}.txt", n=[2, 3])
    output: "total"
    shell: "cat {input} >{output}"
rule square:
    output: "{n}.txt"
    shell: "echo $(({wildcards.n} * {wildcards.n})) >{output}"
rule broken:
    output: "broken.out"
    shell: "exit 3"
rule endless:
    output: "endless.out"
    shell: "sleep 600"
"""


@pytest.fixture
async def on_access_point(pool):
    folder = await pool.workdir()
    files = pool.root / folder.lstrip("/")
    (files / "Snakefile").write_text(WORKFLOW)
    (files / "profile").mkdir()
    (files / "profile" / "config.yaml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])

    def run(script):
        # The plugin gives its cancel command two seconds, which is too little to compile it from a read-only folder.
        variables = f"PATH={BIN}:$PATH JOBTRAIL_SOCKET={folder}/s/sock PYTHONPYCACHEPREFIX={folder}/bytecode"
        return pool.run(f"cd {folder}; export PYTHONPATH={TOP} {variables}; {script}")

    with python_in(pool):
        daemon = await run("jobtrail run --state-dir s --socket s/sock --poll-interval 1h >daemon.out 2>&1 & echo $!")
        try:
            await eventually(lambda: run("jobtrail status --json 2>/dev/null | grep -o '\"up\"' || true"), 60)
            yield run, files
        finally:
            await run(f"kill {daemon}; condor_rm alice >/dev/null 2>&1 || true")


async def test_a_workflow_succeeds_fails_and_is_cancelled(on_access_point):
    run, files = on_access_point
    snakemake = "snakemake --profile profile --seconds-between-status-checks 1 --keep-going"
    # Without job control, a shell's background command ignores SIGINT.
    script = f"env --default-signal=INT {snakemake} total broken.out endless.out >snakemake.out 2>&1 & echo $!"
    process = await run(f"jobtrail-cancel --help >snakemake.out; {script}")

    def said():
        return (files / "snakemake.out").read_text()

    try:
        await eventually(lambda: "Exiting" in said() or ("Error in rule" in said() and "3 of 5" in said()), 240, 0.5)
    finally:
        await run(f"kill -INT {process} || true")
        print(said())
    assert (files / "total").read_text() == "4\n9\n"
    tally = await run("jobtrail wait --batch 'smk-*' --timeout 60 || true")
    assert tally.splitlines()[-1] == "5 jobs: 3 completed, 1 failed, 1 removed"
