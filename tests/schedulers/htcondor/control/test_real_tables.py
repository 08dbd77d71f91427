"""One job for each row of a table, and the other flags of `submit` that come with it, on the real pool."""

import asyncio
import csv

import pytest

from tests.support.daemon import eventually, jobtrail
from tests.support.pool_user import ECHO, TRANSFER

PLAIN = ["", " a  b ", "it's", 'say "hi"', "a,b", "#", "\\", '\\"', "ü;", "007", "{v}", ")"]
HARD = ["one\ntwo", "$(x)", "$$(Memory)", "$ENV(HOME)", "$(DOLLAR)", "$", "\t\x1f", *PLAIN]
SMALL = ("--memory", "32M")
NEVER = ("--requirements", "TARGET.Cpus > 999")


def table(folder, columns, rows, name="rows.csv"):
    with open(folder / name, "w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([columns, *rows])
    return folder / name


async def outputs(user, cluster, count):
    return [(await user.output(f"{cluster}.{proc}")).decode() for proc in range(count)]


@pytest.mark.parametrize("values", [PLAIN, HARD], ids=["plain", "hard"])
async def test_a_value_is_one_word_of_text_in_a_cluster_and_in_a_factory(pool_user, folder, values):
    await pool_user.write("echo.sh", ECHO.replace("^T_", "-e ^T_ -e ^JOBTRAIL_"), "755")
    rows = table(folder, ["n", "v"], enumerate(values))

    async def check(*flags):
        words = ["./echo.sh", "{v}", "<{v}{v}>", "{{n}}"]
        cluster = await pool_user.submit("--wait", *SMALL, "--each", rows, "--env", "T_V={v}", *flags, "--", *words)
        expected = [f"{v}\0<{v}{v}>\0{{n}}\0JOBTRAIL_INDEX={n}\0T_V={v}\0" for n, v in enumerate(values)]
        assert await outputs(pool_user, cluster, len(values)) == expected
        await pool_user.client.refresh()
        jobs = (await pool_user.daemon.jobs(cluster)).values()
        assert [job.command for job in jobs] == [["./echo.sh", v, f"<{v}{v}>", "{n}"] for v in values]

    await asyncio.gather(check(), check("--max-running", "8"))


async def test_the_program_and_the_output_files_can_differ_between_rows(pool_user, no_shared_folder, folder):
    for name in ("a", "b c"):
        await pool_user.write(f"{name}.sh", f'#!/bin/sh\necho {name} "$@"; echo oops >&2\n', "755")
    rows = table(folder, ["program", "name"], [["echo", "1"], ["./a.sh", "$(2)"], ["b c.sh", "3, #"]])

    async def check(kind, *flags):
        paths = ["--stdout", f"{kind}{{name}}.out", "--stderr", f"{kind}{{name}}.err"]
        await pool_user.submit("--wait", *SMALL, *TRANSFER, "--each", rows, *paths, *flags, "--", "{program}", "$(x)")
        texts = [
            (pool_user.files / f"{kind}{name}").read_text() for name in ("1.out", "$(2).out", "3, #.out", "3, #.err")
        ]
        assert texts == ["$(x)\n", "a $(x)\n", "b c $(x)\n", "oops\n"]

    await asyncio.gather(check("plain"), check("factory", "--max-running", "2"), check("sampled", "--sample", "1s"))


async def test_each_line_of_a_file_of_commands_is_a_job(pool_user, folder):
    (folder / "lines").write_text("echo $((6 * 7)) | tr 4 x\necho \"$JOBTRAIL_INDEX\" '$$(Memory)' \\\\\n")
    cluster = await pool_user.submit("--wait", *SMALL, "--commands", folder / "lines")
    assert await outputs(pool_user, cluster, 2) == ["x2\n", "1 $$(Memory) \\\n"]


async def test_a_large_table_is_a_factory_even_past_the_cap_on_one_submit(pool_user, folder):
    rows = table(folder, ["n"], ([n] for n in range(30_000)))
    tried = await pool_user.try_submit("--dry-run", "--each", rows, "--", "echo", "{n}")
    assert "30,000 rows" in tried.stdout and len(tried.stdout) < 2000
    cluster = await pool_user.submit(*NEVER, "--each", rows, "--", "echo", "{n}")
    assert await pool_user.run(f"condor_q -factory {cluster} -af TotalSubmitProcs") == "30000"

    async def has_jobs():
        return await pool_user.queue(f"{cluster}.999", "Arguments") == ["999"]

    await eventually(has_jobs, 90, 0.5)
    assert len(await pool_user.queue(cluster)) == 1000


async def test_no_more_jobs_exist_at_once_than_may_run(pool_user):
    await pool_user.write("job.sub", "executable = work.sh\narguments = 600 0\nrequest_memory = 32\nqueue 5\n")
    for arguments in (["job.sub"], [*SMALL, "--count", "5", "--", "sleep", "600"]):
        cluster = await pool_user.submit("--max-running", "2", *arguments)
        await pool_user.daemon.reaches(f"{cluster}.1", "running", 90)
        assert await pool_user.queue(cluster, "ProcId") == ["0", "1"]


async def test_past_a_cap_nothing_is_submitted(pool_user, configure_pool, folder):
    small, large = (table(folder, ["n"], ([n] for n in range(count)), f"{count}.csv") for count in (6, 1001))
    cases = [
        ("MAX_JOBS_PER_OWNER", [small]),
        ("MAX_JOBS_PER_SUBMISSION", [small]),
        ("MAX_JOBS_PER_SUBMISSION", [large]),
    ]
    for cap, arguments in cases:
        await configure_pool(f"{cap} = 5", "SCHEDD_ALLOW_LATE_MATERIALIZE = false")
        done = await pool_user.try_submit(*NEVER, "--each", *arguments, "--", "echo", "{n}")
        assert done.code == 2 and cap in done.stderr and "Nothing was submitted" in done.stderr, done
    done = await pool_user.try_submit("--max-running", "2", "--count", "3", "--", "true")
    assert done.code == 2 and "--max-running" in done.stderr, done
    assert not await pool_user.queue("") and not (pool_user.files / ".jobtrail").exists()


async def test_a_spooled_table_is_no_factory(pool_user, folder):
    rows = table(folder, ["n"], ([n] for n in range(1001)))
    tried = await pool_user.try_submit("--dry-run", "--spool", "--each", rows, "--", "echo", "{n}")
    assert tried.code == 0 and "max_idle" not in tried.stdout
    cluster = await pool_user.submit("--spool", *NEVER, "--each", table(folder, ["n"], ["a", "b"]), "--", "echo", "{n}")
    assert await pool_user.queue(cluster, "Arguments") == ["a", "b"]


async def test_a_factory_of_sampled_jobs_runs_on_a_remote_schedd(two_schedds, folder):
    await two_schedds.start(schedd=two_schedds.second)
    rows, daemon = table(folder, ["code"], ["0", "3"]), two_schedds.daemon
    flags = ["--workdir", two_schedds.workdir, *SMALL, "--each", rows, "--max-running", "1", "--sample", "1s"]
    done = await jobtrail("submit", "--socket", daemon.socket, "--wait", *flags, "--", "./work.sh", "0", "{code}")
    jobs = (await daemon.jobs(done.stdout.strip())).values()
    assert [(job.params, job.exit_code) for job in jobs] == [({"code": "0"}, 0), ({"code": "3"}, 3)]


async def test_what_htcondor_cannot_do_is_refused_by_name(pool_user, folder):
    await pool_user.write("job.sub", "executable = work.sh\nqueue\n")
    await pool_user.write("a.dag", "JOB A job.sub\n")
    rows = table(folder, ["name"], [["true"], ["a$$(b)"]])
    waiting = await pool_user.idle()
    cases = {
        ("--each", rows, "job.sub"): "--each takes a command",
        ("--each", rows, "a.dag"): "--each does not apply to a DAG",
        ("--sample", "5s", "job.sub"): "--sample takes a command",
        ("--sample", "5s", "--extra", "arguments = $(Process)", "--", "true"): "sets the arguments",
        ("--each", rows, "--nodes", "2", "--", "true"): "one parallel job",
        ("--after-ok", waiting, "--", "true"): "as a DAG",
        ("--max-running", "2", "--spool", "--", "true"): "can't be spooled",
        ("--each", rows, "--", "{name}"): "has no file",
        (
            "--each",
            rows,
            "--stdout",
            "{name}",
            "--",
            "true",
        ): "Row 2: HTCondor can't take 'a$$(b)' as the path for --stdout from {name}",
        ("--each", rows, "--env", "A={name}", "--extra", "getenv = true", "--", "true"): "getenv",
    }
    for arguments, cause in cases.items():
        done = await pool_user.try_submit(*arguments)
        assert (done.code, done.stdout) == (2, "") and cause in done.stderr, done
    assert await pool_user.queue("", "ClusterId") == [waiting]


async def test_jobs_get_their_index_beside_their_own_variables(pool_user):
    await pool_user.start("setup = \"export T_LOGIN='a;b'\"")
    await pool_user.write("env.sh", '#!/bin/sh\necho "$JOBTRAIL_INDEX|$T_A|$T_LOGIN"\n', "755")
    cases = {
        "": "1||",
        "getenv = true": "1||a;b",
        "environment = \"T_A='x $(Process)'\"": "1|x 1|",
        "env = T_A=x y;T_LOGIN=z": "1|x y|z",
        'if true\nenvironment = "T_A=yes"\nelse\nenvironment = "T_A=no"\nendif': "|yes|",
    }

    async def check(expected, *arguments):
        cluster = await pool_user.submit("--wait", *SMALL, *arguments)
        assert (await pool_user.output(f"{cluster}.1")).decode() == f"{expected}\n", arguments

    checks = [check("1||", "--count", "2", "--", "./env.sh")]
    for n, (lines, expected) in enumerate(cases.items()):
        await pool_user.write(f"{n}.sub", f"executable = env.sh\n{lines}\nqueue 2\n")
        checks.append(check(expected, f"{n}.sub", "--extra", f"output = {n}.$(Process).out"))
        checks.append(check(expected, "--count", "2", "--max-running", "2", "--extra", lines, "--", "./env.sh"))
    await asyncio.gather(*checks)


async def test_sent_files_reach_a_job_with_no_shared_folder(pool_user, no_shared_folder, folder):
    (folder / "my data").mkdir()
    (folder / "my data/a").write_text("sent\n")
    (folder / "cat.sh").write_text("#!/bin/sh\ncat 'my data/a' own\n")
    (folder / "job.sub").write_text("executable = cat.sh\nTransferInputFiles = own\noutput = file.out\nqueue\n")
    await pool_user.write("own", "own\n")
    flags = ["--wait", *SMALL, *TRANSFER, "--send", folder / "my data", "--send", folder / "cat.sh"]
    command = [*flags, "--extra", "transfer_input_files = own"]
    for arguments in (
        [*command, "--", "./cat.sh"],
        [*command, "--sample", "1s", "--", "./cat.sh"],
        [*flags, "--send", folder / "job.sub", "job.sub"],
    ):
        assert await pool_user.output(await pool_user.submit(*arguments)) == b"sent\nown\n"
