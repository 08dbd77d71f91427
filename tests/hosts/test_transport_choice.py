"""Which settings asyncssh is trusted with."""

import pytest

from monitor.hosts.credentials import Credentials
from monitor.hosts.ssh_settings import SshSettings
from monitor.hosts.transport_choice import NeedsOpenSsh, check_settings

DEFAULTS = "user me\nciphers a,b\nstricthostkeychecking ask\npubkeyauthentication true\nforwardagent no"


def check(line, agent_keys=()):
    kept = [old for old in DEFAULTS.splitlines() if old.split()[0] != line.split()[0]]
    settings = SshSettings(answer="\n".join([line, *kept]))
    check_settings(settings, SshSettings(answer=DEFAULTS), Credentials(agent_keys=agent_keys))


@pytest.mark.parametrize(
    ("alike", "different"),
    [
        ("user you", "keywordofafutureversion yes"),
        ("ciphers b", "ciphers a,c"),
        ("stricthostkeychecking accept-new", "stricthostkeychecking false"),
        ("forwardagent yes", "pubkeyauthentication false"),
    ],
)
def test_only_what_is_known_to_be_alike_is_left_to_asyncssh(alike, different):
    check(alike)
    with pytest.raises(NeedsOpenSsh, match=f"ssh_config sets {different.split()[0]}"):
        check(different)


def test_a_choice_among_the_agents_keys_is_left_to_ssh():
    check("user me", agent_keys=("A",))
    for line, keys in [("user me", ("A", "B")), ("identitiesonly yes", ("A",))]:
        with pytest.raises(NeedsOpenSsh, match="agent's keys"):
            check(line, keys)
