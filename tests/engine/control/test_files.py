"""`submit --send` and `fetch` from a laptop, on every back end."""

import os

FIT = '#!/bin/sh\ncat "my data/in.txt"; echo trouble >&2; echo "made $JOBTRAIL_INDEX" >"fit-$JOBTRAIL_INDEX.root"\n'


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_files_are_sent_the_jobs_run_on_them_and_their_outputs_come_back(site):
    project = site.laptop / "project"
    (project / "my data").mkdir(parents=True)
    (project / "my data" / "in.txt").write_bytes(data := os.urandom(1_500_000))
    (project / "fit.sh").write_text(FIT)
    (project / "fit.sh").chmod(0o750)
    command = (
        "--send",
        "project/fit.sh",
        "--send",
        "project/my data/",
        "--count",
        "2",
        "--memory",
        "64M",
        "--",
        "./fit.sh",
    )

    planned = await site.cli("submit", "--workdir", f"{site.workdir}/new", "--dry-run", *command)
    assert planned.code == 0, planned
    assert planned.stdout.startswith(f"# Would send to {site.workdir}/new: fit.sh, my data\n")
    assert "fit.sh" in planned.stdout.partition("\n")[2]
    assert not (site.files / "new").exists()

    submitted = await site.cli("submit", *command)
    assert submitted.code == 0, submitted
    assert submitted.stderr.startswith("jobtrail: Sent 2 files (1.4 MiB) to /")
    jobs = await site.reach(submitted.stdout.strip(), "completed", "completed")
    assert await site.run(f"cd {jobs[0].workdir}; basename $(dirname $PWD); stat -c %a fit.sh") == "jobtrail-jobs\n750"

    fetched = await site.cli("fetch", submitted.stdout.strip(), "--to", "results", "--file", "*.root")
    assert (fetched.code, fetched.stderr) == (0, ""), fetched
    files = contents(site.laptop / "results")
    for index, job in enumerate(jobs):
        own = b"".join(content for name, content in files.items() if name.startswith(f"{job.job}/"))
        assert data in own and b"trouble\n" in own
        assert [content for name, content in files.items() if name.endswith(f"/fit-{index}.root")] == [
            b"made %d\n" % index
        ]

    again = await site.cli("fetch", submitted.stdout.strip(), "--to", "results", "--file", "*.root")
    assert again.stdout == f"Fetched 0 files (0 B) to results. {len(files)} were there already.\n"
