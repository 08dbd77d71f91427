"""Tables, indexes, dependencies and named output on the real cluster."""

import csv
import io
import json
import shlex

from tests.support.cluster import run_cases
from tests.support.daemon import eventually

VALUES = ["two words", 'it\'s "so"', "$(id) `id` $HOME", "%j 100%", "a\nb\n", "", "ā ň 日本", "-n", "a\\b", "*", "007"]


def table(*rows):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()


async def ended(daemon, arrays, code=0):
    """Waits for the arrays, and returns their jobs in the order of their rows."""
    assert (await daemon.cli("wait", *arrays, timeout=600)).code == code
    return [job for array in arrays for job in (await daemon.jobs(array)).values()]


async def output(daemon, job, *flags):
    return (await daemon.cli("output", job.job, *flags)).stdout


async def each_value_is_one_word(cluster, daemon):
    rows = table(("n", "value", "program"), *((n, value, "sh") for n, value in enumerate(VALUES)))
    script = 'printf "[%s]" "$JOBTRAIL_INDEX" "$#" "$@" "$WORD"'
    words = ["--each=-", "--env=WORD=<{value}>", "--", "{program}", "-c", script, "sh", "{value}", "{{{n}}}"]
    arrays = await daemon.submit(*words, stdin=rows)
    assert len(arrays) == 3
    jobs = await ended(daemon, arrays)
    assert [job.params["value"] for job in jobs] == VALUES
    assert [await output(daemon, job) for job in jobs] == [
        f"[{n}][2][{value}][{{{n}}}][<{value}>]" for n, value in enumerate(VALUES)
    ]


async def lines_of_shell(cluster, daemon):
    arrays = await daemon.submit("--commands=-", stdin=b"echo {a} | tr a b\necho $JOBTRAIL_INDEX; exit 4\n")
    jobs = await ended(daemon, arrays, 1)
    assert [(job.exit_code, await output(daemon, job)) for job in jobs] == [(0, "{b}\n"), (4, "1\n")]


async def a_batch_script_keeps_its_directives(cluster, daemon):
    folder = await cluster.workdir()
    lines = ["#!/usr/bin/env python3", "#SBATCH --mem=50M --comment=mine", "", "#SBATCH -o own-%A_%a.txt"]
    lines += ["import os, sys", "print(sys.argv[1:], os.environ['JOBTRAIL_INDEX'], os.environ['A'], os.environ['B'])"]
    await cluster.write(f"{folder}/job.sh", "\n".join(lines))
    words = ["--each=-", "--env=A={x}", "--env=B={{b}}", f"{folder}/job.sh", "{x} y"]
    jobs = await ended(daemon, await daemon.submit(*words, stdin=table("x", *"abcde")))
    for row, (job, x) in enumerate(zip(jobs, "abcde", strict=True)):
        assert (job.batch, job.request.memory_bytes, job.stdout) == ("job.sh", 50 << 20, f"{folder}/own-{job.job}.txt")
        assert job.command == [f"{folder}/job.sh", f"{x} y"]
        assert await output(daemon, job) == f"['{x} y'] {row} {x} {{b}}\n"
    assert (await cluster.run(f"squeue -h -t all -j {jobs[-1].job} -o %k")).startswith("mine jobtrail")


async def every_job_has_its_index(cluster, daemon):
    folder = await cluster.workdir()
    show = 'echo "${JOBTRAIL_INDEX-none}"'
    for name, line in {"plain": "", "bare": "#SBATCH --export=NONE", "asks": ": scontrol show job Command="}.items():
        await cluster.write(f"{folder}/{name}", f"#!/bin/sh\n{line}\n{show}\n")
    is_own = 'scontrol write batch_script $SLURM_JOB_ID - | grep -q "^#!/bin/sh" && [ "${0#*.jobtrail}" = "$0" ]'
    await cluster.write(f"{folder}/unaware", f"#!/bin/sh\n{is_own} && echo same\n")
    for words, indexes in [
        (["--", "sh", "-c", show], [0]),
        (["--count=6", "--", "sh", "-c", show], range(6)),
        ([f"{folder}/plain"], [0]),
        ([f"{folder}/bare"], [0]),
        (["--count=2", f"{folder}/plain"], [0, 1]),
        (["--count=2", f"{folder}/unaware"], ["same", "same"]),
    ]:
        jobs = await ended(daemon, await daemon.submit(*words))
        assert [await output(daemon, job) for job in jobs] == [f"{index}\n" for index in indexes]
    refused = await daemon.cli("submit", "--sample=1s", f"{folder}/asks")
    assert refused.code == 2 and "asks Slurm for its own path" in refused.stderr, refused


async def each_row_has_its_own_files(cluster, daemon):
    folder, names = await cluster.workdir(), ["100%j", "a\\b c", "old"]
    await cluster.run(f"cd {folder}; mkdir out; echo stale text >out/old.txt")
    # /run is another file system than the work folder.
    await cluster.as_root("install -d -o alice /run/errors")
    words = ["--each=-", f"--workdir={folder}", "--stdout=out/{x}.txt", "--stderr=/run/errors/new/{x}"]
    script = 'printf "out %s" "$1"; printf "err %s" "$1" >&2; exit 1'
    arrays = await daemon.submit(*words, "--", "sh", "-c", script, "sh", "{x}", stdin=table("x", *zip(names)))
    for job, name in zip(await ended(daemon, arrays, 1), names, strict=True):
        files = shlex.join([f"{folder}/out/{name}.txt", f"/run/errors/new/{name}"])
        assert await cluster.run(f"cat {files}") == f"out {name}err {name}"
        assert (await output(daemon, job), await output(daemon, job, "--stderr")) == (f"out {name}", f"err {name}")
        assert f"err {name}" in (await daemon.cli("show", job.job)).stdout


async def slurm_s_own_words_reach_a_row_s_file(cluster, daemon):
    folder = await cluster.workdir()
    words = ["--each=-", f"--workdir={folder}", "--stdout={x}.log", "--stderr={x}.log", "--", "sh", "-c"]
    (array,) = await daemon.submit(*words, "echo out; echo err >&2; sleep 600", stdin=table("x", "a"))
    await eventually(lambda: cluster.run(f"grep -s err {folder}/a.log || true"), 300)
    await cluster.run(f"scancel {array}")
    await eventually(lambda: cluster.run(f"grep CANCELLED {folder}/a.log || true"), 300)
    assert (await cluster.run(f"cat {folder}/a.log")).startswith("out\nerr\n")


async def a_path_is_text(cluster, daemon):
    folder = await cluster.workdir()
    words = [f"--workdir={folder}", "--stdout=%j.txt", "--stderr=a\\b", "--", "sh", "-c", "echo 1; echo 2 >&2"]
    (job,) = await ended(daemon, await daemon.submit(*words))
    assert await cluster.run(f"cd {folder}; cat %j.txt 'a\\b'") == "1\n2"
    assert (await output(daemon, job), await output(daemon, job, "--stderr")) == ("1\n", "2\n")


async def a_file_that_can_t_be_written(cluster, daemon):
    arrays = await daemon.submit("--each=-", "--stdout=/{x}", "--", "true", stdin=table("x", "a"))
    assert [job.reason for job in await ended(daemon, arrays, 1)] == ["can't open its input or output file"]


async def max_running_holds_across_arrays(cluster, daemon):
    log = f"{await cluster.workdir()}/log"
    script = f"echo 1 >>{log}; sleep 1; echo -1 >>{log}"
    await ended(daemon, await daemon.submit("--count=9", "--max-running=2", "--", "sh", "-c", script))
    changes = json.loads(f"[{','.join((await cluster.run(f'cat {log}')).split())}]")
    assert len(changes) == 18 and max(sum(changes[:end]) for end in range(18)) <= 2


async def jobs_wait_for_others(cluster, daemon):
    array = await cluster.submit("exit $SLURM_ARRAY_TASK_ID", "--array=0-1", "--hold")
    parts = await cluster.submit("true", "--hold", ":", "--ntasks=2")
    await daemon.reaches(f"{parts}+1", "held", 300)
    good = await daemon.submit(f"--after-ok={array}_0", f"--after-ok={parts}+1", "--count=5", "--", "true")
    (bad,) = await daemon.submit(f"--after-ok={array}", "--", "true")
    for job in (f"{good[0]}_0", f"{good[1]}_0", bad):
        await daemon.reaches(job, "blocked", 300)
    await cluster.scontrol(f"release {array},{parts}")
    await ended(daemon, good)

    async def is_stuck():
        return (await daemon.jobs(bad))[bad].reason == "DependencyNeverSatisfied"

    await eventually(is_stuck, 300)


async def a_dry_run_is_short(cluster, daemon):
    rows = table("x", *zip(range(4000)))
    done = await daemon.cli("submit", "--dry-run", "--batch=dry", "--each=-", "echo", "{x}", stdin=rows)
    assert "1,000 arrays of up to 4 tasks" in done.stdout and len(done.stdout) < 2000, done
    done = await daemon.cli("submit", "--batch=dry", "--count=4001", "true")
    assert done.code == 2 and "up to 4,000 jobs at a time" in done.stderr, done
    assert not await cluster.run("squeue -h -t all -n dry")


async def test_one_job_for_each_row(cluster, daemon):
    await cluster.configure("MaxArraySize=4")
    await daemon.start_with(cluster.source())
    cases = (
        each_value_is_one_word,
        lines_of_shell,
        a_batch_script_keeps_its_directives,
        every_job_has_its_index,
        each_row_has_its_own_files,
        slurm_s_own_words_reach_a_row_s_file,
        a_path_is_text,
        a_file_that_can_t_be_written,
        max_running_holds_across_arrays,
        jobs_wait_for_others,
        a_dry_run_is_short,
    )
    await run_cases(cases, cluster, daemon)
