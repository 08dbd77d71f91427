import os
import sys

import pytest

# Container images often set these. One has every process compile jobtrail anew, and the other hides a missing flush.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.pop("PYTHONUNBUFFERED", None)
sys.dont_write_bytecode = False

# So that an assertion that fails in a helper shows its values, as one in a test does.
pytest.register_assert_rewrite("tests.support")
