"""`show` and `report` of a DAG that fails on the real pool."""

DESCRIPTION = """\
JOB bad fail.sub
JOB flaky flaky.sub
RETRY flaky 1
JOB checked good.sub
SCRIPT POST checked /bin/false
JOB early good.sub
SCRIPT PRE early /bin/false
SPLICE late late.dag
JOB plot good.sub
PARENT bad flaky CHILD late
PARENT early CHILD plot
"""
FLAKY = "#!/bin/sh\n[ -e again ] || { touch again; exit 7; }\n"


async def test_the_failed_nodes_those_that_never_ran_and_the_rescue_file_are_named(pool_user):
    daemon, client = pool_user.daemon, pool_user.client
    await pool_user.write("flaky.sh", FLAKY, "755")
    for name, program in {"fail": "work.sh\narguments = 0 1", "good": "/bin/true", "flaky": "flaky.sh"}.items():
        await pool_user.write(f"{name}.sub", f"executable = {program}\nshould_transfer_files = no\nqueue\n")
    await pool_user.write("late.dag", "JOB a good.sub\nJOB b good.sub\nPARENT a CHILD b\n")
    await pool_user.write("job.dag", DESCRIPTION)
    dag = await pool_user.run("condor_submit_dag job.dag | sed -n 's/.*submitted to cluster \\([0-9]*\\).*/\\1/p'")

    assert not (await client.wait(dag, timeout=300)).success
    await client.refresh()
    report = await client.report(dag)

    [result] = report.dag_results
    assert {node.name: node.problem and node.problem.kind for node in result.failed} == {
        "bad": "exit_code",
        "checked": "script_failed",
        "early": None,
    }
    assert (sorted(result.never_ran), result.recovered) == (["late+a", "late+b", "plot"], ["flaky"])
    assert result.rescue_file == f"{pool_user.workdir}/job.dag.rescue001"
    causes = {"exit 1": 1, "POST script failed with exit 1": 1}
    assert {each.cause: each.jobs for each in report.failures} == (await client.board(dag)).failures == causes
    for command in "show", "report":
        text = (await daemon.cli(command, dag)).stdout
        assert "3 nodes failed" in text and "3 nodes never ran" in text and result.rescue_file in text
