"""Real jobs, while the daemon is killed, SSH is cut and the schedd is restarted. `make chaos` runs it at full size.

The seed fixes the jobs, and the order and spacing of the faults. Where in the daemon's work each one lands is up to the
machine.
"""

import asyncio
import json
import os
import random
import time
from collections import Counter

from tests.support.daemon import assert_unbroken, eventually
from tests.support.relay import Relay
from tests.support.sources import is_up, outages, pool_login, source

JOBS = int(os.environ.get("CHAOS_JOBS", 40))
SEED = int(os.environ.get("CHAOS_SEED", 1))
HOST = "chaos@ap"
BATCH = 10
# The last kind never ends by itself, so that no removal races an exit.
FATES = ["0 0"] * 4 + ["1 0", "2 0", "0 7", "1 3", "0 KILL", "3600 0"]
STYLES = [
    ["log = shared.log"],
    ["log = $(Cluster).log"],
    [],
    ["log = $(Cluster).$(Process).log", "hold = true", "+BornHeld = 1"],
    ["log = shared.log", "max_materialize = 4"],
]


class User:
    """Submits, holds, releases and removes."""

    def __init__(self, pool, folder):
        self._pool, self._folder, self._random = pool, folder, random.Random(f"user {SEED}")
        self._meddling = random.Random(f"meddling {SEED}")
        # A submit that the schedd's death interrupts may or may not have happened.
        self.submitting = asyncio.Lock()

    async def work(self):
        for number in range(JOBS // BATCH):
            fates = self._random.sample(FATES, BATCH) if number % 2 == 0 else self._random.choices(FATES, k=BATCH)
            lines = ["executable = work.sh", "request_memory = 32", "arguments = $(seconds) $(ending)"]
            # A schedd killed as a job starts can leave it reconnecting until its lease ends, by default in 40 minutes.
            lines += [
                "job_lease_duration = 20",
                *STYLES[number % len(STYLES)],
                "queue seconds,ending from (",
                *fates,
                ")",
            ]
            await eventually(lambda: self._meddle(until_at_most=3 * BATCH), 600)
            async with self.submitting:
                await eventually(self._schedd_answers, 120)
                text = "\n".join(lines)
                await self._pool.run(f"cd {self._folder}; cat >job.sub <<'.'\n{text}\n.\ncondor_submit job.sub", HOST)

    async def see_all_out(self):
        await eventually(lambda: self._meddle(until_at_most=0), 600)

    async def _schedd_answers(self):
        return await self._pool.run("condor_q -totals >/dev/null 2>&1 && echo yes || true", HOST)

    async def _meddle(self, until_at_most):
        ask = "condor_q -factory -af ClusterId && echo : && condor_q -af:j JobStatus Args && echo : || true"
        answer = (await self._pool.run(ask, HOST)).split(":")
        if len(answer) != 3:
            return False
        jobs, commands = [line.split() for line in answer[1].strip().splitlines()], []
        for job, status, seconds, _ in jobs:
            luck = self._meddling.random()
            if seconds == "3600" and luck < (0.7 if status == "2" else 0.1):
                commands.append(f"condor_rm {job}")
            elif status == "5" and luck > 0.3:
                commands.append(f"condor_release {job}")
            elif status in "12" and luck > 0.98:
                commands.append(f"condor_hold {job}")
        await self._pool.run("".join(f"{command} || true\n" for command in commands) + "sleep 1", HOST)
        return len(jobs) + len(answer[0].split()) <= until_at_most


class Faults:
    def __init__(self, pool, daemon, relay, user):
        self._pool, self._daemon, self._relay, self._user = pool, daemon, relay, user
        self._random = random.Random(f"faults {SEED}")
        self.counts = Counter()

    async def strike_until(self, finished):
        """In whole rounds, so that even a short run has every kind."""
        while not finished():
            kinds = [self.kill_daemon, self.kill_daemon, self.kill_daemon, self.cut_ssh, self.cut_ssh, self.freeze_ssh]
            for fault in self._random.sample([*kinds, self.restart_schedd], len(kinds) + 1):
                await self._a_while()
                await fault()
                self.counts[fault.__name__] += 1

    async def kill_daemon(self):
        assert self._daemon.process.returncode is None, self._daemon.output
        await self._daemon.kill()
        await self._a_while()
        await self._daemon.start()

    async def cut_ssh(self):
        self._relay.cut()
        await self._a_while()
        self._relay.mend()

    async def freeze_ssh(self):
        self._relay.freeze()
        await self._a_while()
        self._relay.mend()

    async def restart_schedd(self):
        async with self._user.submitting:
            # The master starts it again.
            await self._pool.as_root(f"pkill -{self._random.choice(['KILL', 'QUIT'])} -x condor_schedd || true")
            await self._pool.as_root("sleep 1")

    async def _a_while(self):
        await asyncio.sleep(self._random.uniform(0, 2 if JOBS < 100 else 5))


def ending(ad):
    if ad["JobStatus"] == 3:
        return "removed", None, None
    if ad["ExitBySignal"]:
        return "failed", None, ad["ExitSignal"]
    return "failed" if ad["ExitCode"] else "completed", ad["ExitCode"], None


async def test_every_job_ends_as_the_history_says_whatever_breaks_meanwhile(pool, daemon, folder):
    began, archive, user = time.monotonic(), folder / "events.jsonl", User(pool, await pool.workdir(HOST))
    async with Relay(pool.ssh_port) as relay:
        login = pool_login(pool, folder, "chaos", port=relay.port)
        await daemon.start_with(source(**login) + f'[sinks.archive]\ntype = "jsonl"\npath = "{archive}"')
        await is_up(daemon)
        faults = Faults(pool, daemon, relay, user)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(faults.strike_until(tasks.create_task(user.work()).done))
        await user.see_all_out()
        await is_up(daemon)
        await daemon.client.refresh()
        await is_up(daemon)
        jobs, events, health = await daemon.jobs(), await daemon.events(), await outages(daemon, "ap")
        await eventually(lambda: archive.read_bytes().count(b"\n") >= len(events))
        await daemon.stop()

    wanted = "ClusterId,ProcId,JobStatus,ExitBySignal,ExitCode,ExitSignal,NumHolds,NumShadowStarts,BornHeld"
    history = json.loads(await pool.run(f"condor_history chaos -json -attributes {wanted}", HOST))
    # A killed schedd can write a job's record twice. The newest is listed first.
    ads = {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in reversed(history)}
    transitions = [event for event in events if event.type == "job.transition"]
    entered = Counter((event.job, event.to) for event in transitions)
    report = {
        "seed": SEED,
        "seconds": round(time.monotonic() - began),
        "faults": faults.counts,
        "endings": Counter(ending(ad)[0] for ad in ads.values()),
        "transitions": Counter(event.to for event in transitions),
        "via": Counter(event.via for event in transitions),
        "outages": health.count("source.down"),
    }
    print("chaos:", json.dumps(report))

    def story(job):
        return ads[job], [(event.to, event.cause, event.via, str(event.time)) for event in events if event.job == job]

    assert len(ads) == JOBS
    assert jobs.keys() ^ ads.keys() == set()
    ends = {id: (job.status, job.exit_code, job.signal) for id, job in jobs.items()}
    assert {id: story(id) for id, ad in ads.items() if ends[id] != ending(ad)} == {}
    submissions = Counter(job for job, _ in {(event.job, event.submission) for event in transitions})
    assert [story(id) for id, count in submissions.items() if count > 1] == []
    assert_unbroken(events)
    assert [story(id) for id, status in entered if status == "missing"] == []
    # A repeat could still form a chain, so the schedd's own counts bound ours.
    assert [story(id) for id, ad in ads.items() if entered[id, "running"] > ad.get("NumShadowStarts", 0)] == []
    holds = {id: ad.get("NumHolds", 0) + ad.get("BornHeld", 0) for id, ad in ads.items()}
    assert [story(id) for id in ads if entered[id, "held"] > holds[id]] == []
    assert health == ["source.down", "source.up"] * max(1, len(health) // 2)
    # An outage that the faults don't explain would otherwise hide among those that they do.
    assert "garbled" not in daemon.output
    archived = [json.loads(line) for line in archive.read_text().splitlines()]
    assert [(line["id"], line.get("job"), line.get("to")) for line in archived] == [
        (event.id, event.job, event.to) for event in events
    ]
