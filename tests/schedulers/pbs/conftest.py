"""Leaves out the tests on a real OpenPBS unless there is one."""

from tests.support.pbs_cluster import HAS_OPENPBS

collect_ignore_glob = [] if HAS_OPENPBS else ["test_real_*.py"]
