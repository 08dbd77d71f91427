"""`group.finished`, for a DAG on the real pool."""

from tests.support.daemon import eventually

DAG = """JOB first first.sub
JOB second second.sub
PARENT first CHILD second
RETRY first 1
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
