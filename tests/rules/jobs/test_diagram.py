from tests.support import diagram


def test_the_manual_shows_the_rule_table():
    assert diagram.PAGE.read_text() == diagram.redrawn(), "run `python -m tests.support.diagram`"
