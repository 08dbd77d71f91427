"""`service install`, and the units by this machine's systemd-analyze, which on Debian 12 is 252."""

import os
import sys

import pytest

from monitor.cli.install import units
from monitor.daemon import config
from tests.support.api import assert_refused
from tests.support.daemon import JOBTRAIL, jobtrail, run_command
from tests.support.packages import TOP
from tests.support.programs import need


@pytest.fixture
def unit(folder):
    return folder / ".config/systemd/user/jobtrail.service"


async def verify(*arguments, **options):
    need("systemd-analyze")
    # Without that flag, a misspelt key passes.
    result = await run_command("systemd-analyze", "verify", "--recursive-errors=yes", *arguments, **options)
    assert (result.code, result.stderr) == (0, "")


def test_the_package_has_no_copy_of_its_own_that_could_drift():
    packaged = {path.resolve() for path in (TOP / "monitor/cli/install/files").iterdir()}

    units = {path for path in (TOP / "systemd").rglob("*") if path.is_file()}
    assert packaged == units | {TOP / "config/jobtrail.toml", TOP / "config/ssh_config"}


async def test_the_system_units_are_valid_and_hardened(folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", [JOBTRAIL])
    for file in units.system_files():
        (folder / file.path.name).write_text(file.text)

    await verify(folder / "jobtrail.service", folder / "jobtrail.socket")
    rated = await run_command(
        "systemd-analyze", "security", "--offline=yes", "--threshold=25", folder / "jobtrail.service"
    )

    assert rated.code == 0, rated.stdout
    assert (folder / "jobtrail.service").read_text().count(f"={JOBTRAIL} ") == 1


async def test_the_user_units_name_this_installation_and_a_config_wherever_it_is(folder, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home := folder / "100% my $tuff"))

    result = await jobtrail("service", "install", "--user")

    unit = home / "systemd/user/jobtrail.service"
    assert f'ExecStart={JOBTRAIL} run --config "{folder}/100%% my $$tuff/jobtrail/jobtrail.toml"' in unit.read_text()
    assert (
        result.code == 0
        and "systemctl --user enable --now jobtrail" in result.stdout
        and "enable-linger" in result.stdout
    )
    assert config.load(home / "jobtrail/jobtrail.toml").sources
    await verify("--user", unit, unit.with_suffix(".socket"), env=os.environ | {"XDG_RUNTIME_DIR": str(folder)})


async def test_run_as_a_module_it_names_its_python(unit):
    await run_command(sys.executable, "-m", "monitor", "service", "install", "--user")

    assert f"ExecStart={sys.executable} -P -m monitor run" in unit.read_text()


async def test_a_changed_unit_is_replaced_only_by_force_and_a_config_never(folder, unit):
    await jobtrail("service", "install", "--user")
    again = await jobtrail("service", "install", "--user")
    assert again.code == 0 and "wrote" not in again.stdout
    mine = folder / ".config/jobtrail/jobtrail.toml"
    for path in (unit, mine):
        path.write_text("# mine\n")
    unit.with_suffix(".socket").unlink()

    assert_refused(await jobtrail("service", "install", "--user"), 2, unit, "--force")
    assert unit.read_text() == "# mine\n" and not unit.with_suffix(".socket").exists()

    assert (await jobtrail("service", "install", "--user", "--force")).code == 0
    assert "ExecStart" in unit.read_text() and mine.read_text() == "# mine\n"


@pytest.mark.parametrize(
    ("written", "found"),
    [
        ("credentials/key", "copies/credentials_key"),
        ("credentials/newer", "credentials/newer"),
        ("$CREDENTIALS_DIRECTORY/own", "copies/own"),
        ("${CREDENTIALS_DIRECTORY}/own", "copies/own"),
        ("key", "key"),
    ],
)
def test_a_path_to_a_credential_leads_to_systemds_copy(folder, monkeypatch, written, found):
    (folder / "copies").mkdir()
    (folder / "copies/credentials_key").touch()
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(folder / "copies"))
    (folder / "c.toml").write_text(f'[daemon]\nstate_dir = "{written}"')

    assert config.load(folder / "c.toml").daemon.state_dir == folder / found
