"""`config check --connect` at the sites that the testbed can be made into, and with stand-ins for the rest."""

import asyncio

from tests.support.cluster import LIMIT_RANGE, SECOND_CLUSTER
from tests.support.config_check import check, check_flags, said
from tests.support.daemon import run_command
from tests.support.recorded_site import RecordedSite
from tests.support.sources import pool_login, source


async def test_schedds_that_are_remote_several_or_no_longer_the_default(two_schedds, pool, folder):
    first, second = two_schedds.first, two_schedds.second
    await two_schedds.submit(first, "0 0", "hold = true")
    await two_schedds.submit(second, "0 0", "hold = true", "+MaxRuntime = 60")
    (_, local), (_, every), (code, unknown) = await asyncio.gather(
        *(check_flags(*pool.ssh_arguments, *flags) for flags in ([], ["--schedd=*"], ["--schedd=no@where"]))
    )
    assert f"on the schedd {first}" in said(local, "scheduler") and not said(local, "spool")
    assert f"warning: You have jobs on {second}" in said(local, "schedd") and 'schedd = "*"' in said(local, "schedd")
    assert said(every, "scheduler").count("ok: ") == 2 and not said(every, "schedd")
    assert code == 1 and second in said(unknown, "schedd")

    await two_schedds.configure_login(f"SCHEDD_HOST = {second}", "FILESYSTEM_DOMAIN = laptop.example.org")
    _, changed = await check_flags(*pool.ssh_arguments)
    assert f"on the remote schedd {second}" in said(changed, "scheduler")
    assert f"You have jobs on {first}." in said(changed, "schedd")
    assert "laptop.example.org" in said(changed, "spool") and "spool = true" in said(changed, "spool")
    assert 'time_attribute = "MaxRuntime"' in said(changed, "submit")


async def test_htcondor_tries_the_submit_defaults_and_the_owners_and_makes_no_job(pool, folder):
    tables = ['memory = "1G"', 'extra = ["+A = ("]', 'extra = ["requst_cpus = 2"]', 'workdir = "/etc"']
    text = "".join(
        source(f"s{n}", **pool_login(pool, folder, "alice"), owners=["alice", *["Bob"][:n]])
        + f"[sources.s{n}.submit]\n{table}\n"
        for n, table in enumerate(tables)
    )
    before = await pool.run("ls -A")
    code, lines = await check(folder, text)
    good, bad, typo, closed = (line for line in said(lines, "submit").splitlines() if "time limit" not in line)
    assert code == 1 and good.startswith("ok") and bad.startswith("failed: condor_submit refuses")
    assert typo.startswith("warning") and "requst_cpus" in typo and closed.startswith("failed: alice can't write in")
    assert said(lines, "owners").count("no user Bob.") == 3
    assert await pool.run("ls -A; condor_q -af ClusterId -constraint 'JobtrailKey == \"check\"'") == before


async def test_the_transport_a_jump_host_and_a_control_master_are_explained(pool, folder):
    async def lines_with(*options):
        return (await check(folder, source(poll_interval="off", **pool_login(pool, folder, "alice", *options))))[1]

    assert said(await lines_with(), "transport") == "ok: asyncssh, because no setting needs OpenSSH itself"
    jumping = await lines_with("Host ap", "ProxyJump gate")
    assert said(jumping, "transport") == "ok: ssh, because ssh_config sets proxyjump; it jumps through 127.0.0.1"
    refused = await lines_with("Host gate", "User nobody", "Host ap", "ProxyJump gate")
    assert "refused by the jump host nobody@" in said(refused, "login")

    master = "ControlMaster auto", f"ControlPath {folder}/master"
    assert "no ControlMaster is running" in said(await lines_with(*master), "master")
    ssh = "ssh", "-F", pool_login(pool, folder, "alice", *master)["ssh_config"], "ap"
    await run_command("sh", "-c", '"$@" -oControlPersist=120 true >/dev/null 2>&1', "sh", *ssh)
    try:
        assert "Set ControlPersist" in said(await lines_with(*master), "master")
        assert "ok: your ControlMaster is in use" in said(await lines_with(*master, "ControlPersist 1h"), "master")
    finally:
        assert (await run_command(*ssh, "-O", "exit")).code == 0


async def test_slurm_with_two_clusters_an_allocation_and_submit_defaults(cluster, folder):
    await cluster.as_root(SECOND_CLUSTER)

    async def lines_with(*lines):
        return (await check(folder, cluster.source(*lines)))[1]

    plain = await lines_with("[sources.slurm.submit]", 'partition = "nope"')
    assert "warning: This source follows only testbed, and the site also has second" in said(plain, "cluster")
    assert said(plain, "history") == "ok: sacct answers" and not said(plain, "variables")
    assert "failed: sbatch refuses the defaults: invalid partition" in said(plain, "submit")
    chosen = await lines_with('cluster = "second"', "[sources.slurm.submit]", 'partition = "main"')
    assert said(chosen, "cluster").startswith("ok: second") and said(chosen, "submit").startswith("ok")
    assert "Set `cluster` to one of: second, testbed" in said(await lines_with('cluster = "third"'), "cluster")
    inside = await lines_with('setup = "export SLURM_JOB_ID=77 SLURM_CLUSTERS=all"')
    assert "allocation 77" in said(inside, "variables") and "SLURM_CLUSTERS is all" in said(inside, "cluster")
    assert not await cluster.run("squeue -h -t all; sacct -nX -M all")


async def test_slurm_whose_accounting_limits_its_range_or_is_closed(cluster, folder):
    await cluster.as_root(LIMIT_RANGE)
    code, lines = await check(folder, cluster.source())
    assert code == 0 and "MaxQueryTimeRange), but answers about 4 minutes" in said(lines, "history")
    await cluster.as_root("install -m700 /usr/bin/sacct /run/sacct; mount --bind /run/sacct /usr/bin/sacct")
    code, lines = await check(folder, cluster.source())
    assert code == 0 and said(lines, "history").startswith("warning: sacct can't be used")
    code, lines = await check(folder, cluster.source(poll_interval="2h"))
    assert code == 1 and "Set poll_interval to" in said(lines, "history")


async def test_a_schedd_that_takes_only_spooled_jobs_and_shows_no_history(folder, monkeypatch):
    site = RecordedSite(folder / "site", "spool.example.org")
    site.script("condor_history", "echo 'Remote history is disabled' >&2; exit 1")
    site.script(
        "condor_config_val", 'case "$*" in *-dump*) echo; echo "SUBMIT_REQUIREMENT_A_REASON = Use -spool";; esac'
    )
    monkeypatch.setenv("PATH", site.env["PATH"])
    code, lines = await check_flags()
    assert code == 0 and "on the remote schedd spool.example.org" in said(lines, "scheduler")
    assert said(lines, "history").startswith("warning: condor_history failed: Remote history is disabled")
    assert "speaks of spooling" in said(lines, "spool")


async def test_a_condor_q_that_asks_several_schedds_needs_them_told_apart(folder, monkeypatch):
    site = RecordedSite(folder / "site", "a.example.org", "b.example.org")
    site.script("condor_q", 'case "$*" in *-totals) printf -- "-- Schedd: %s.example.org : <1>\\n" a b ;; esac')
    monkeypatch.setenv("PATH", site.env["PATH"])
    _, lines = await check_flags()
    assert "no one default schedd, and the site has a.example.org, b.example.org" in said(lines, "schedd")
    _, lines = await check_flags("--schedd=*")
    assert "`submit` needs --source" in said(lines, "schedd")


async def test_a_ticket_that_has_expired_here_or_is_missing_on_the_host(schedd, ssh_server, folder, monkeypatch):
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    schedd.script("klist", '[ "$1" != -s ] && echo krbtgt/EXAMPLE.ORG')
    _, lines = await check_flags("--poll-interval=off")
    assert said(lines, "ticket") == "warning: The Kerberos ticket on this machine has expired. Run `kinit`."

    schedd.script("klist", '[ -z "$ON_THE_HOST" ]')
    schedd.script("condor_q", "echo 'Failed to authenticate using KERBEROS' >&2; exit 1")
    ssh_server.env["ON_THE_HOST"] = "yes"
    _, lines = await check_flags(*ssh_server.arguments)
    assert "has no Kerberos ticket. Set GSSAPIAuthentication yes" in said(lines, "ticket")
