"""Marks as `real` each test that needs root or the network, and says which of them must share a worker."""

import pytest

SLURM_FIXTURES = {"cluster", "cluster_of_five", "cluster_without_accounting"}
# Every testbed but PBS's needs `pool`, and every installed package needs `wheel`, whose build downloads setuptools.
REAL_FIXTURES = {"pool", "pbs_cluster", "wheel"}
TESTBED_FIXTURES = {"htcondor": ("pool",), "slurm": ("pool", "cluster"), "pbs": ("pbs_cluster",)}
# The first test to use a testbed also builds it.
REAL_TIMEOUT_SECONDS = 1200


def fixtures_of(test):
    """Returns the names of a test's fixtures, with that of the testbed which its `site` asks for only when it runs."""
    parameters = test.callspec.params if hasattr(test, "callspec") else {}
    return {*test.fixturenames, *TESTBED_FIXTURES.get(parameters.get("scheduler"), ())}


def is_real(test):
    """Says whether a test is marked `real` or `needs_root`, or uses a real fixture, even through another one."""
    needs_root = any(mark.kwargs.get("reason", "").startswith("needs root") for mark in test.iter_markers("skipif"))
    return needs_root or bool(test.get_closest_marker("real") or REAL_FIXTURES & fixtures_of(test))


# It must run before `-m` selects tests, and before pytest-xdist reads their groups.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for test in filter(is_real, items):
        test.add_marker(pytest.mark.real)
        if config.getoption("timeout") is None:
            test.add_marker(pytest.mark.timeout(REAL_TIMEOUT_SECONDS))
        # A file's fixtures are then set up only once, and Slurm is installed in at most two workers' testbeds.
        group = test.module.__name__
        if SLURM_FIXTURES & fixtures_of(test):
            group = "slurm" if ".slurm." in group else "others-on-slurm"
        test.add_marker(pytest.mark.xdist_group("pbs" if "pbs_cluster" in fixtures_of(test) else group))
