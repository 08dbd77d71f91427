"""Reruns on the real pool. The witness is the schedd's own history."""

import asyncio
import json
import re
from pathlib import PurePosixPath

from tests.support.daemon import eventually
from tests.support.pool_user import TRANSFER

# It shows what it was given, and fails unless its first argument is `fine` or the folder has the file `mended`.
JOB = """#!/bin/sh
printf '[%s]' "$@"; env | grep -a -e ^T_ -e ^JOBTRAIL_INDEX | sort; cat; cat data 2>/dev/null
echo "$1" >result
[ "$1" = fine ] || [ -e {folder}/mended ]
"""
OWN_FILE = r"""executable = job.sh
arguments = "$(word) $(Process) 'a, b' $$(OpSys) ""q"" c\d $(DOLLAR)(x) 'costs 5$ or $$ é'"
environment = "T_PROC=$(Process) T_TEXT='x  y,' T_HOME=$(DOLLAR)ENV(HOME)"
initialdir = run$(Process)
input = in
output = out.$(Process)
error = ../err.$(Cluster).$(Process)
log = ../own.log
should_transfer_files = YES
transfer_input_files = ../data
transfer_output_files = result
transfer_output_remaps = "result=result.$(Process)"
request_memory = MY.Base * 2
requirements = TARGET.Cpus >= 1
accounting_group = physics
batch_name = scan
periodic_hold = JobStatus == 2 && MemoryUsage > RequestMemory
+Base = 20 + $(Process)
+Note = strcat("a\"b", "\c")
queue word in fine, bad, fine, worse
"""
OLDER_SYNTAX = r"""executable = job.sh
arguments = it's a\"b
env = T_OLD=a b;T_TOO=c
output = older.out
request_memory = 32
queue
"""
# Polls, which ask for JSON, still get the whole history.
ONLY_OWN_FILE = """case $* in *-long*) set -- "$@" -constraint 'regexp("^own", Out)' ;; esac
exec /usr/bin/condor_history "$@\""""
# Those of a submitted ad that belong to one submit, or that the schedd rounds.
OF_ONE_SUBMIT = {
    *("ClusterId", "ProcId", "QDate", "EnteredCurrentStatus", "GlobalJobId", "ServerTime", "TotalSubmitProcs"),
    *("JobSubmitFile", "JobtrailKey", "JobStatus", "ImageSize", "DiskUsage", "ImageSize_RAW", "DiskUsage_RAW"),
    *("ExecutableSize_RAW", "AutoClusterId", "AutoClusterAttrs"),
}
# Keeps the ad of each job as it was submitted, before the job can start.
SAVE_ADS = """/usr/bin/condor_submit "$@" -append hold=true || exit
echo >>$here/submits
condor_q -constraint 'HoldReasonCode == 15' -json >$here/submitted.json
condor_release -constraint 'HoldReasonCode == 15' >/dev/null"""


async def prepare(user):
    await user.write("job.sh", JOB.format(folder=user.workdir), "755")
    await user.write("data", "the data\n")


async def submit_plainly(user, text, *options, program="condor_submit"):
    await user.write("plain.sub", text)
    return (await user.run(f"{program} -terse {' '.join(options)} plain.sub")).partition(".")[0]


async def ended(user, *ids, count):
    """Waits until the daemon knows of that many ended jobs with these ids, and returns them."""

    async def all_ended():
        await user.client.refresh()
        jobs = await user.daemon.jobs(*ids, status=["completed", "failed", "removed"])
        return len(jobs) == count and jobs

    # A poll is costly, and the jobs need the same cores.
    return await eventually(all_ended, 180, 1.5)


async def history(user, job, attributes):
    return await eventually(lambda: user.run(f"condor_history {job} -limit 1 -af {attributes}"), 60, 0.3)


async def rerun(user, *words):
    done = await user.daemon.cli("rerun", *words)
    assert done.code == 0, done
    return done


def submitted_ads(user):
    ads = json.loads((user.files / "submitted.json").read_text())
    return [
        {name: value for name, value in ad.items() if name not in OF_ONE_SUBMIT and value is not None} for ad in ads
    ]


async def test_jobs_of_plain_condor_submits_run_again_as_they_did_in_one_submit(pool_user):
    user = pool_user
    await prepare(user)
    await user.wrap("condor_submit", SAVE_ADS)
    await user.run("for n in 0 1 2 3; do mkdir run$n; echo stdin $n >run$n/in; done")
    first = await submit_plainly(user, OWN_FILE, program="bin/condor_submit")
    as_submitted = submitted_ads(user)[1::2]
    older = await submit_plainly(user, OLDER_SYNTAX, program="bin/condor_submit")
    as_submitted += submitted_ads(user)
    await ended(user, first, older, count=5)
    outputs = [user.files / name for name in ("run1/out.1", "run3/out.3", "older.out")]
    before = [path.read_text() for path in outputs]
    assert before[1].startswith('[worse][3][a, b][LINUX]["q"][c\\d][$(x)][costs 5$ or $$ é]T_HOME=$ENV(HOME)\n')

    # Nothing but the ads says what the jobs were.
    await user.run("rm plain.sub run3/result.3 submits; touch mended")
    await rerun(user, first, older)
    new = {old: job.rerun_as for old, job in (await user.daemon.jobs(first, older)).items() if job.rerun_as}
    assert list(new) == [f"{first}.1", f"{first}.3", f"{older}.0"]
    assert (user.files / "submits").read_text() == "\n"
    means_nothing = {"TransferExecutable": True, "TransferIn": True, "TransferOut": True, "TransferErr": True}
    assert [means_nothing | ad for ad in submitted_ads(user)] == [means_nothing | ad for ad in as_submitted]

    assert {job.status for job in (await ended(user, *new.values(), count=3)).values()} == {"completed"}
    assert [path.read_text() for path in outputs] == before
    assert [path.with_name(f"{path.name}.try1").read_text() for path in outputs] == before
    assert (user.files / "run3/result.3").read_text() == "worse\n"
    assert await history(user, new[f"{first}.3"], "NumJobStarts RequestMemory AcctGroup") == "1 46 physics"


async def test_a_raised_request_takes_the_place_of_an_expression_and_of_a_sites_time_limit(pool_user):
    user = pool_user
    lines = (
        "request_memory = ifThenElse(MemoryUsage is undefined, 100, 100)",
        "+MaxRuntime = 600",
        "on_exit_hold = RequestMemory < 200",
        "periodic_remove = JobStatus == 5",
    )
    cluster = await user.pool.submit("0 0", *lines, folder=user.workdir, log=None)
    await ended(user, cluster, count=1)
    await rerun(user, cluster, "--memory", "2x", "--time", "1h", "--cpus", "2")
    new = (await user.daemon.jobs(cluster))[f"{cluster}.0"].rerun_as
    assert (await ended(user, new, count=1))[new].status == "completed"
    figures = await history(user, new, "MemoryProvisioned CpusProvisioned MaxRuntime AllowedJobDuration")
    assert figures == "256 2 3600 3600"


async def test_an_expression_keeps_the_old_id_and_a_factory_the_old_folder(pool_user):
    user = pool_user
    await prepare(user)
    await user.run("mkdir run")
    lines = "initialdir = run", "should_transfer_files = NO", "request_memory = 10 + MY.ProcId", '+Word = "ProcId"'
    lines += ("output = $$([ClusterId]).$(Process)",)
    flags = [word for line in lines for word in ("--extra", line)]
    await user.write("own.sub", "executable = job.sh\narguments = $$([ProcId*2]) $$([ClusterId]) $$([Word])\nqueue 3")
    cluster = await user.submit("--max-running", "1", *flags, "own.sub")
    await ended(user, cluster, count=3)
    [new] = (await user.client.rerun(f"{cluster}.1", f"{cluster}.2")).ids
    await ended(user, new, count=2)
    outputs = [(user.files / f"run/{cluster}.2{end}").read_text() for end in ("", ".try1")]
    assert outputs == [f"[4][{cluster}][ProcId]JOBTRAIL_INDEX=2\n"] * 2
    assert await history(user, f"{new}.1", "RequestMemory Iwd") == f"12 {user.workdir}/run"


async def test_each_kind_of_our_own_submits_runs_again_with_its_row(pool_user):
    user = pool_user
    await prepare(user)
    await user.write("own.sub", "executable = job.sh\narguments = $(word)\noutput = own.$(Process)\nqueue 2\n")
    table, lines, sent = (user.daemon.socket.with_name(name) for name in ("table.csv", "commands", "sent.sh"))
    table.write_text("word\nfine\n\"$$(x) 'a'\nb\"\n$ b\nworse\n")
    lines.write_text("true\n./job.sh \"$JOBTRAIL_INDEX\" $$ | cut -d ']' -f 1; test -e mended\n")
    sent.write_text(JOB.format(folder=user.workdir))
    sent.chmod(0o755)
    kinds = {
        "table": (4, "--each", table, "--max-running", "2", "--env", "T_WORD={word}", "--", "./job.sh", "{word}"),
        "lines": (2, "--commands", lines),
        "file": (2, "own.sub", "word=bad"),
        "sampled": (2, "--count", "2", "--sample", "1s", "--pre-run", "echo first", *TRANSFER, "--", "./job.sh", "x"),
        "sent": (1, "--send", sent, "--", "./sent.sh", "sent"),
    }

    async def story(count, *flags):
        cluster = await user.submit("--memory", "64M", *flags)
        jobs = [job for job in (await ended(user, cluster, count=count)).values() if job.status == "failed"]
        return {job.job: await user.output(job.job) for job in jobs}

    before = dict(zip(kinds, await asyncio.gather(*[story(*kind) for kind in kinds.values()]), strict=True))
    assert [len(outputs) for outputs in before.values()] == [3, 1, 2, 2, 1]
    outputs = {job: output for each in before.values() for job, output in each.items()}
    # The second round is a rerun of a rerun, for which the history has only the jobs of the user's own file.
    for status in "failed", "completed":
        if status == "completed":
            await user.run("touch mended")
            await user.wrap("condor_history", ONLY_OWN_FILE)
        old = await user.daemon.jobs(*outputs)
        report = await user.client.rerun(*outputs, **({"memory": "2x"} if status == "failed" else {}))
        new = {each.rerun_as: old[each.job] for each in report.jobs}
        # A factory has yet to make some of them.
        assert {each.result for each in (await user.client.rerun(*outputs)).jobs} == {"skipped"}
        for name, job in (await ended(user, *new, count=len(new))).items():
            assert (job.status, job.params) == (status, new[name].params)
            assert await user.output(name) == outputs[new[name].job]
            assert await history(user, name, "RequestMemory") == "128"
        outputs = {name: outputs[job.job] for name, job in new.items()}

    for job in (await user.daemon.jobs(*outputs)).values():
        if outputs[job.job].startswith(b"first\n"):
            assert PurePosixPath(job.stdout).name == f"{job.job}.out"
            journal = user.pool.root / job.stdout.lstrip("/").replace(".out", ".journal")
            assert '"journal":1' in journal.read_text()
        if job.params and "word" in job.params:
            assert await history(user, job.job, "JobMaterializeLimit") == "2"


async def test_a_spooled_job_is_spooled_again_from_its_own_folder(pool_user):
    user = pool_user
    await prepare(user)
    inputs = "--extra", "transfer_input_files = data"
    cluster = await user.submit("--spool", "--memory", "64M", *inputs, *TRANSFER, "--", "./job.sh", "spooled")
    await ended(user, cluster, count=1)
    await user.run("mv data elsewhere; touch mended")
    refused = await user.daemon.cli("rerun", cluster)
    assert refused.code and f"its input file {user.workdir}/data is gone" in refused.stdout + refused.stderr
    await user.run("mv elsewhere data")
    await rerun(user, cluster)
    new = (await user.daemon.jobs(cluster))[f"{cluster}.0"].rerun_as
    assert (await ended(user, new, count=1))[new].status == "completed"
    output = await user.run(f"condor_transfer_data {new} >/dev/null; cat .jobtrail/*/{new}.out")
    assert output == "[spooled]JOBTRAIL_INDEX=0\nthe data"


async def test_a_job_in_an_image_keeps_it_and_a_parallel_job_is_refused(pool_user):
    user = pool_user
    contained = await user.submit("--image", "docker://debian", "--", "/only/there", "a")
    parallel = await user.submit("--nodes", "2", "--", "./work.sh", "0", "0")
    await user.run(f"condor_rm {contained} {parallel}")
    await ended(user, contained, parallel, count=2)
    refused = await user.daemon.cli("rerun", contained, parallel)
    assert refused.code and "it is a parallel job" in refused.stdout + refused.stderr
    assert not await user.run("condor_q -constraint 'JobStatus != 3' -af ClusterId")
    await rerun(user, contained)
    attributes = "WantContainer ContainerImage WantDockerImage Cmd Arguments TransferExecutable -af:r Requirements"
    assert await user.run(f"condor_q -constraint 'JobStatus == 1' -af {attributes}") == await history(
        user, contained, attributes
    )


async def test_a_dag_goes_on_from_its_rescue_file_with_its_options(pool_user):
    user = pool_user
    await prepare(user)
    await user.write(
        "node.sub", "executable = job.sh\narguments = $(word)\noutput = $(JOB)\nrequest_memory = 32\nqueue"
    )
    nodes = {"A": "fine", "B": "bad", "C": "fine"}
    lines = [f'JOB {name} node.sub\nVARS {name} word="{word}"\n' for name, word in nodes.items()]
    await user.write("my.dag", "".join(lines) + "PARENT A CHILD B\nPARENT B CHILD C\n")
    submitted = await user.run("condor_submit_dag -force -AutoRescue 0 -maxjobs 3 my.dag 2>&1")
    dag = re.search(r"submitted to cluster (\d+)", submitted)[1]
    await ended(user, f"{dag}.0", count=1)
    node = await history(user, f"-constraint 'DAGManJobId == {dag} && ExitCode == 1'", "ClusterId")
    alone = await user.daemon.cli("rerun", node)
    assert f"a rerun of {dag}.0 runs the DAG's failed nodes again" in alone.stdout + alone.stderr

    await user.run("mv my.dag.rescue001 elsewhere; touch mended")
    refused = await user.daemon.cli("rerun", dag)
    assert refused.code and "it has no rescue file" in refused.stdout + refused.stderr
    await user.run("mv elsewhere my.dag.rescue001")
    await rerun(user, dag, node)
    new = (await user.daemon.jobs(f"{dag}.0"))[f"{dag}.0"].rerun_as
    await user.daemon.reaches(new, "completed", 180)
    cluster = new.partition(".")[0]
    figures = await history(user, new, "DAGMan_MaxJobs JobBatchName OtherJobRemoveRequirements")
    assert figures == f"3 my.dag+{cluster} DAGManJobId =?= {cluster}"
    ran = await user.run(f"condor_history -constraint 'DAGManJobId == {cluster}' -af DAGNodeName")
    assert sorted(ran.split()) == ["B", "C"]
    assert sorted(path.name for path in user.files.glob("[ABC]*")) == ["A", "B", "B.try1", "C"]
    assert [(await user.daemon.cli("wait", each)).code for each in (dag, cluster)] == [1, 0]
    assert [each.job for each in (await user.client.job(new)).tries] == [f"{dag}.0", new]


async def test_a_job_of_a_second_schedd_is_rerun_there_and_not_taken_for_the_firsts_with_its_id(two_schedds):
    site = two_schedds
    await site.align_ids()
    clusters = {await site.submit(site.first, "0 1"), await site.submit(site.second, "0 2")}
    [cluster] = clusters
    await site.start(schedd="*")

    async def have_failed():
        await site.daemon.client.refresh()
        return len(await site.statuses(cluster, status=["failed"])) == 2

    await eventually(have_failed, 120, 0.5)
    done = await site.daemon.cli("rerun", f"site.second/{cluster}")
    assert done.code == 0, done
    reruns = f"condor_history -name {site.second} -constraint 'ClusterId > {cluster}' -af ExitCode"
    assert await eventually(lambda: site.pool.run(reruns), 120, 0.5) == "2"
    assert not await site.on(site.first, f"condor_history -constraint 'ClusterId > {cluster}' -af ClusterId")
