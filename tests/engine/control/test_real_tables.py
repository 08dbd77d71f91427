"""Tables on real schedulers: one that is split, and one whose files take several pieces over SSH."""

import os

from tests.support.daemon import jobtrail


async def test_a_split_table_is_waited_for_and_cleaned_as_a_whole(cluster, daemon):
    await cluster.configure("MaxArraySize=2")
    folder = await cluster.workdir()
    await daemon.start_with(cluster.source())
    flags = "--each=-", "--wait", f"--workdir={folder}", "--stdout={n}.txt"
    words = "submit", f"--socket={daemon.socket}", *flags, "--", "sh", "-c", "echo {n}; exit {code}"

    done = await jobtrail(*words, stdin=b"n,code\na,0\nb,0\nc,3\n", timeout=600)

    arrays = done.stdout.split()
    assert (done.code, len(arrays)) == (1, 2)
    await daemon.client.refresh()
    jobs = (await daemon.jobs(*arrays)).values()
    assert [(job.params["n"], job.exit_code, job.stdout) for job in jobs] == [
        (n, code, f"{folder}/{n}.txt") for n, code in [("a", 0), ("b", 0), ("c", 3)]
    ]
    assert (await daemon.cli("remove", "--clean", *arrays)).code == 0
    assert (await cluster.run(f"ls -A {folder}")).split() == ["a.txt", "b.txt", "c.txt"]


async def test_a_table_of_several_megabytes_reaches_the_host_whole(cluster, daemon):
    folder, rows = await cluster.workdir(), [{"noise": os.urandom(50_000).hex()} for _ in range(30)]
    await daemon.start_with(cluster.source())

    submitted = await daemon.client.submit("echo", "{noise}", each=rows, workdir=folder)

    last = (await daemon.client.wait(submitted.ids))[-1]
    assert last.params == rows[-1]
    assert (await daemon.cli("output", last.job)).stdout == rows[-1]["noise"] + "\n"
