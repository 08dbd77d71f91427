"""`wait` on the real pool, straight after a submission, at the default poll interval."""

import asyncio

FLAKY = "#!/bin/sh\\n[ -e again ] || { touch again; exit 1; }\\n"


async def submit_dag(pool, dag, node):
    return await pool.run(f"""cd {await pool.workdir()}
        printf '{FLAKY}' >flaky.sh; chmod +x flaky.sh
        printf 'executable = flaky.sh\\nshould_transfer_files = no\\n{node}\\nqueue\\n' >node.sub
        printf 'JOB A node.sub\\n{dag}\\n' >job.dag
        condor_submit_dag job.dag | sed -n 's/.*submitted to cluster \\([0-9]*\\).*/\\1/p'""")


async def test_each_outcome_has_its_exit_code(pool, daemon):
    await daemon.start(*pool.ssh_arguments)
    await daemon.client.refresh()
    waits, left_over = {}, []

    def wait(name, cluster, *flags):
        waits[name] = tasks.create_task(daemon.cli("wait", cluster, *flags, timeout=240))
        return cluster

    try:
        async with asyncio.TaskGroup() as tasks:
            wait("dag with a retry", await submit_dag(pool, "RETRY A 1", ""))
            wait("failed dag", await submit_dag(pool, "", ""))
            left_over.append(wait("held node", await submit_dag(pool, "", "hold = true"), "--fail-on-hold"))
            wait("success", await pool.submit("1 0"))
            wait("exit 3", await pool.submit("1 3"))
            left_over.append(
                wait("hold", await pool.submit("600 0", "periodic_hold = JobStatus == 2"), "--fail-on-hold")
            )
            left_over.append(wait("timeout", await pool.submit("0 0", "requirements = false"), "--timeout", "2"))
            await pool.run(f"condor_rm {wait('removal', await pool.submit('600 0'))}")
            wait("never existed", "999999")
        why = (await daemon.cli("show", left_over[-1], "--why")).stdout
    finally:
        ids = " ".join(left_over)
        await pool.run(f'condor_rm {ids}; while [ -n "$(condor_q {ids} -af ClusterId)" ]; do sleep 0.5; done')

    assert {name: each.result().code for name, each in waits.items()} == {
        "success": 0,
        "dag with a retry": 0,
        "exit 3": 1,
        "removal": 1,
        "failed dag": 1,
        "hold": 1,
        "held node": 1,
        "timeout": 124,
        "never existed": 4,
    }
    assert "(node A) held" in waits["held node"].result().stdout
    assert "is idle" in why and "requirements" in why.lower()
