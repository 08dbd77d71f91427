"""Finished groups and alerts on the real pool."""

from tests.support.daemon import eventually

DAG = """JOB first first.sub
JOB second second.sub
PARENT first CHILD second
RETRY first 1
"""
POST_DAG = """JOB rejected node.sub
VARS rejected code="0"
SCRIPT POST rejected /bin/false
JOB forgiven node.sub
VARS forgiven code="1"
SCRIPT POST forgiven /bin/true
"""


async def test_a_real_dag_with_a_retry_makes_one_event(pool, daemon):
    await daemon.start(*pool.ssh_arguments, "--poll-interval", "1s")
    folder = await pool.workdir()
    submitted = await pool.run(f"""cd {folder}
        printf '#!/bin/sh\\nmkdir {folder}/tried && exit 1; exit 0\\n' >once.sh; chmod +x once.sh
        printf 'executable = once.sh\\nrequest_memory = 32\\nqueue\\n' >first.sub
        printf 'executable = work.sh\\narguments = 0 0\\nrequest_memory = 32\\nqueue 2\\n' >second.sub
        printf '{DAG}' >retry.dag
        condor_submit_dag -no_submit retry.dag >/dev/null; condor_submit -terse retry.dag.condor.sub""")
    dag = submitted.split()[0]

    await eventually(lambda: daemon.announced(dag=dag), timeout=180)
    # Whatever else the DAG made is announced before a later cluster.
    later = await pool.submit()
    await eventually(lambda: daemon.announced(later), timeout=120)

    [finished] = await daemon.announced(batch=f"retry.dag+{dag.partition('.')[0]}")
    assert (finished.kind, finished.name, finished.success) == ("dag", dag, True)
    assert finished.counts == {"failed": 1, "completed": 4}


async def test_with_polls_off_a_real_dag_has_its_nodes_and_fails_by_a_post_script(pool, daemon):
    folder = await pool.workdir()
    await daemon.start(*pool.ssh_arguments, f"{folder}/*.log", "--poll-interval", "off")
    submitted = await pool.run(f"""cd {folder}
        printf 'executable = work.sh\\narguments = 0 $(code)\\nlog = own.log\\nrequest_memory = 32\\nqueue\\n' >node.sub
        printf '{POST_DAG}' >post.dag
        condor_submit_dag -no_submit post.dag >/dev/null; condor_submit -terse post.dag.condor.sub""")
    dag = submitted.split()[0]

    [finished] = await eventually(daemon.announced, timeout=180)

    assert (finished.kind, finished.name, finished.success) == ("dag", dag, False)
    nodes = {job.node: job for job in (await daemon.jobs(dag=dag)).values() if job.node}
    assert {name: (job.dag, job.status, job.post_script.exit_code) for name, job in nodes.items()} == {
        "rejected": (dag, "completed", 1),
        "forgiven": (dag, "failed", 0),
    }
    assert [(await daemon.cli("wait", nodes[name].job)).code for name in ("rejected", "forgiven")] == [1, 0]


async def test_a_real_ad_gives_the_command_the_success_code_and_the_limits_for_alerts(pool, daemon):
    alerts = '[alerts]\ngroups = []\nnear_memory_limit = "0.1%"\nnear_time_limit = "1%"\n'
    await daemon.start_with(
        f'[sources.ap]\nssh = "ap"\nssh_config = "{pool.ssh_config}"\npoll_interval = "1s"\n{alerts}'
    )
    lines = "request_memory = ifThenElse(NumJobStarts > 3, 500, 100)", "+MaxRuntime = 2 * 60", "success_exit_code = 3"
    job = await pool.submit("\"20 3 'a b' 'it''s'\"", *lines) + ".0"

    ended = await daemon.reaches(job, "completed", timeout=180)

    assert (ended.exit_code, ended.command[1:]) == (3, ["20", "3", "a b", "it's"])
    assert {each.alert for each in await daemon.announced(job)} == {"near_memory_limit", "near_time_limit"}


async def test_htcondors_own_figures_tell_a_job_that_does_nothing_from_one_that_works(pool, daemon):
    # With no cgroups, HTCondor renews a job's CPU time only every 15 s, however often it reports it.
    alerts = '[alerts]\ngroups = []\nno_cpu_use = "30s"\n'
    await daemon.start_with(
        f'[sources.ap]\nssh = "ap"\nssh_config = "{pool.ssh_config}"\npoll_interval = "1s"\n{alerts}'
    )
    folder = await pool.workdir()
    await pool.run(f"cd {folder}; printf '#!/bin/sh\\nwhile :; do :; done\\n' >spin.sh; chmod +x spin.sh")
    working = await pool.submit("0", "executable = spin.sh", folder=folder)
    unmeasured = await pool.submit("600 0", "universe = local")
    await daemon.reaches(f"{working}.0", "running", timeout=180)
    sleeping = await pool.submit("600 0")
    try:
        await eventually(lambda: daemon.announced(f"{sleeping}.0"), timeout=180, pause=0.5)

        found = await daemon.announced(working, unmeasured, sleeping)
        assert [(each.job, each.alert) for each in found] == [(f"{sleeping}.0", "no_cpu_use")]
    finally:
        await pool.run(f"condor_rm {working} {unmeasured} {sleeping}")


async def test_a_job_that_asks_for_no_disk_gets_no_alert_about_it_when_it_is_evicted(pool, daemon):
    await daemon.start(*pool.ssh_arguments, "--poll-interval", "1s")
    job = await pool.submit("600 0") + ".0"

    async def has_started(times):
        found = (await daemon.jobs(job)).get(job)
        return found and found.status == "running" and found.starts == times and found.usage.disk_bytes

    try:
        await eventually(lambda: has_started(1), timeout=180)
        await pool.run(f"condor_vacate_job -fast {job}")
        await eventually(lambda: has_started(2), timeout=180)
    finally:
        await pool.run(f"condor_rm {job}")
    await daemon.reaches(job, "removed")

    assert "near_disk_limit" not in [each.alert for each in await daemon.announced(job)]
