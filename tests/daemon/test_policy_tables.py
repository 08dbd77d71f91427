"""The `[policies.NAME]` tables of the config file."""

import pytest

from monitor.daemon import config
from monitor.daemon.config.mistakes import find_mistakes
from monitor.model.errors import UsageError


def load(folder, text):
    path = folder / "jobtrail.toml"
    path.write_text(f"[sources.ap]\n[policies.more]\n{text}")
    return config.load(path)


@pytest.mark.parametrize(
    ("text", "description"),
    [
        (
            'problem = "out_of_memory"\nmemory = "2x"\nmax_memory = "32G"\nmax_retries = 3\nbatch = "scan*"',
            "Retries out_of_memory (--batch scan*) up to 3 times, with 2x memory up to 32 GB.",
        ),
        (
            'time = "8h"\nmax_retries = 1\nraise_pending = true',
            "Retries out_of_time once, with 8 h of time, and raises the jobs that wait.",
        ),
        (
            'disk = "2x"\ntime = "2x"',
            "Retries out_of_disk, out_of_time up to 3 times, with 2x disk up to 1 TB, 2x time up to 7 d.",
        ),
        ('problem = "node_failure"\nexit_code = [75, 99]', "Retries node_failure, exit code 75 or 99 up to 3 times."),
    ],
)
def test_a_table_is_described_as_it_was_meant(folder, text, description):
    assert load(folder, text).policies["more"].describe() == description


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("max_retry = 3", 'has no key "max_retry". Did you mean "max_retries"'),
        ('problem = "out_of_mem"', 'Did you mean "out_of_memory"'),
        ('problem = "by_user"', "problem: No policy retries by_user"),
        ('status = "running"', "status: .* none that is running"),
        ('dag = "12"', "dag: No policy touches"),
        ('source = "pa"', 'this file has no source "pa"'),
        ('memory = "lots"', 'memory: "lots" is not a size.* a factor'),
        ('memory = "1x"', "memory: A factor must be above 1"),
        ('max_memory = "4x"', 'max_memory: "4x" is not a size'),
        ('memory = "8G"\nmax_memory = "4G"', "memory: It is above max_memory"),
        ('problem = "node_failure"\nmax_time = "2d"', "max_time: This policy does not raise time"),
        ("time = 0", "time: It must be above zero"),
        ("max_retries = 0", "max_retries: Expected a whole number from 1 to 100"),
        ('max_retries = "3"', "max_retries: Expected a number"),
        ("exit_code = 0", "exit_code: Expected a whole number from 1 to 255"),
        ("exit_code = 1\nraise_pending = true", "raise_pending: This policy raises nothing"),
    ],
)
def test_a_mistake_is_named_with_its_table_and_key(folder, text, error):
    with pytest.raises(UsageError, match=rf"jobtrail.toml: \[policies.more\].*{error}"):
        load(folder, text)


def test_a_selector_that_can_never_match_is_reported(folder):
    [mistake] = find_mistakes(load(folder, 'owner = "$USER"'))
    assert mistake.startswith('[policies.more] owner has "$USER"')
