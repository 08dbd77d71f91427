import pytest

# So that an assertion that fails in a helper shows its values, as one in a test does.
pytest.register_assert_rewrite("tests.support")
