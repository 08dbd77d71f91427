"""The one rule for whether a group of jobs is over, and whether it succeeded."""

import pytest

from monitor.rules.verdicts.outcome import group_verdict


@pytest.mark.parametrize(
    ("counts", "factories", "verdict"),
    [
        ({"completed": 2, "running": 0}, {}, True),
        ({"completed": 2, "failed": 1}, {}, False),
        ({"completed": 2, "removed": 1}, {}, False),
        ({"completed": 2, "missing": 1}, {}, False),
        ({"completed": 2}, {"abandoned": True}, False),
        ({"completed": 2}, {"jobs_to_come": True}, None),
        ({"failed": 2, "held": 1}, {}, None),
        ({"completed": 2, "unmaterialized": 1}, {}, None),
    ],
)
def test_a_group_is_over_when_nothing_more_is_expected_and_succeeds_only_if_all_completed(counts, factories, verdict):
    assert group_verdict(counts, **factories) is verdict
