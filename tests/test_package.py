"""jobtrail works when it is installed outside the checkout, with only the dependencies that it declares."""

import asyncio
import contextlib
import os
import sys
import tomllib
import zipfile

import pytest

from tests.support.daemon import eventually, run_command
from tests.support.logs import append, whole_life
from tests.support.packages import TOP, copy_source, run
from tests.support.programs import need


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--no-compile", wheel)
    return venv


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed_script(request, venv, tmp_path_factory):
    """The path of `jobtrail`, as pip installs it from the wheel or from a git repository."""
    if request.param == "git":
        need("git")
        git = "git", "-C", copy_source(repository := tmp_path_factory.mktemp("repository"))
        run(*git, "init")
        run(*git, "add", ".")
        run(*git, "-c", "user.name=Test", "-c", "user.email=test@example.org", "commit", "--no-gpg-sign", "-m", "All")
        run(venv / "bin/pip", "install", "--force-reinstall", "--no-deps", f"git+file://{repository}")
    return venv / "bin/jobtrail"


def test_the_wheel_has_every_file_of_the_package_and_no_other(wheel):
    wanted = [path for path in (TOP / "monitor").rglob("*") if path.is_file() and "__pycache__" not in path.parts]

    with zipfile.ZipFile(wheel) as archive:
        found = {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}

    assert found.keys() == {str(path.relative_to(TOP)) for path in wanted} >= {"monitor/py.typed"}
    assert found["monitor/cli/install/files/jobtrail.service"] == (TOP / "systemd/jobtrail.service").read_bytes()


def test_the_scripts_that_keep_ssh_from_trying_passwords_can_be_run(installed_script, venv):
    scripts = list(venv.glob("lib/*/site-packages/monitor/hosts/batch_mode/*"))
    assert len(scripts) == 3 and all(os.access(script, os.X_OK) for script in scripts)


async def test_its_commands_work_from_another_folder(installed_script, daemon, log, folder):
    def jobtrail(*arguments):
        return run_command(installed_script, *arguments, cwd=folder)

    async def is_answering():
        with contextlib.suppress(ConnectionError):
            return await daemon.client.refresh()

    version = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]["version"]
    assert (await jobtrail("--version")).stdout == f"jobtrail, version {version}\n"
    assert (await jobtrail("--help")).code == 0
    demo = asyncio.create_task(jobtrail("demo"))

    assert (await jobtrail("service", "install", "--user")).code == 0
    assert f"ExecStart={installed_script} run" in (folder / ".config/systemd/user/jobtrail.service").read_text()

    append(log, whole_life())
    command = installed_script, "run", log, "--poll-interval", "off", "--socket", daemon.socket
    daemon.process = await asyncio.create_subprocess_exec(*command, cwd=folder)
    await eventually(is_answering, 60)
    assert (await jobtrail("wait", "1.0", "--socket", daemon.socket)).code == 0

    assert (await demo).code == 0 and "completed" in demo.result().stdout
