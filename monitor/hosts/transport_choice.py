"""Decides, before connecting, whether asyncssh would log in just as the user's `ssh` does.

It goes by a list of what is known to be the same. A setting that is not on the list, as any new one, needs OpenSSH.
"""

import os
from importlib.util import find_spec
from shlex import join

from monitor.hosts.credentials import Credentials
from monitor.hosts.local_scripts import run_here
from monitor.hosts.ssh_settings import SshSettings, expand_home

# These are passed on to asyncssh.
_PASSED_ON = {
    *("host", "user", "hostname", "port", "hostkeyalias", "userknownhostsfile", "globalknownhostsfile"),
    *("identityfile", "identitiesonly", "gssapiauthentication", "gssapidelegatecredentials"),
    *("compression", "sendenv", "setenv"),
}
# These are for a login by hand, or are ones that we set ourselves with either transport.
_WITHOUT_EFFECT = {
    *("batchmode", "passwordauthentication", "kbdinteractiveauthentication", "challengeresponseauthentication"),
    *("numberofpasswordprompts", "addkeystoagent", "hashknownhosts", "updatehostkeys", "visualhostkey"),
    *("forwardagent", "forwardx11", "forwardx11trusted", "forwardx11timeout", "xauthlocation"),
    *("localforward", "remoteforward", "dynamicforward", "clearallforwardings", "exitonforwardfailure"),
    *("requesttty", "remotecommand", "escapechar", "loglevel", "fingerprinthash"),
    *("connecttimeout", "connectionattempts", "serveraliveinterval", "serveralivecountmax", "tcpkeepalive"),
    *("controlmaster", "controlpersist"),
}
# These are passed on as long as they only take algorithms away.
ALGORITHM_LISTS = ("kexalgorithms", "ciphers", "macs", "hostkeyalgorithms")
# With any of these, asyncssh could reach the host through a password prompt, or trust a key that ssh would not.
# Each has its harmless values, where an empty one means that it is not set.
_UNSAFE = {
    "proxyjump": ("",),
    "proxycommand": ("",),
    "revokedhostkeys": ("",),
    "knownhostscommand": ("",),
    "checkhostip": ("no",),
    "verifyhostkeydns": ("false", "no"),
    "requiredrsasize": ("", "1024"),
}
_PLAIN_KEY_TYPES = ("ssh-ed25519", "ssh-rsa", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521")
# In base64. ssh refuses an RSA key of under 1,024 bits.
_SHORTEST_RSA_KEY = 204
NO_SHARED_ALGORITHM = "asyncssh and the host could not agree on their algorithms"


class NeedsOpenSsh(Exception):
    """asyncssh might not do what `ssh` does. The text completes "because"."""


def check_safety(settings: SshSettings) -> None:
    """Raises NeedsOpenSsh if there is a jump host, or a rule about host keys that asyncssh lacks."""
    if not settings.get("hostname"):
        raise NeedsOpenSsh("`ssh -G` gives no settings")
    for keyword, harmless in _UNSAFE.items():
        if settings.get(keyword) not in harmless:
            raise NeedsOpenSsh(f"ssh_config sets {keyword}")


def check_settings(settings: SshSettings, defaults: SshSettings, credentials: Credentials) -> None:
    """Raises NeedsOpenSsh unless asyncssh is known to treat these settings and credentials as ssh does."""
    for keyword in sorted((settings.values.keys() | defaults.values.keys()) - _PASSED_ON - _WITHOUT_EFFECT):
        if keyword in ALGORITHM_LISTS:
            is_alike = set(settings.get(keyword).split(",")) <= set(defaults.get(keyword).split(","))
        elif keyword == "stricthostkeychecking":
            # A host that is not known yet goes to ssh anyway. Only "no" lets a changed key pass.
            is_alike = settings.get(keyword) in ("ask", "yes", "true", "accept-new")
        else:
            is_alike = settings.get_all(keyword) == defaults.get_all(keyword)
        if not is_alike:
            raise NeedsOpenSsh(f"ssh_config sets {keyword}")
    # A server allows few tries, so the order of the keys matters.
    if len(credentials.agent_keys) > (0 if settings.is_on("identitiesonly") else 1):
        raise NeedsOpenSsh("there is a choice among the agent's keys")
    if settings.is_on("gssapiauthentication") and credentials.ticket.state == "valid" and not find_spec("gssapi"):
        raise NeedsOpenSsh("there is a Kerberos ticket, and the `kerberos` extra is not installed")


def private_key_files(settings: SshSettings, credentials: Credentials) -> list[str]:
    """Returns the files of the keys that ssh would offer after the agent's. Raises NeedsOpenSsh for an unusual one."""
    files = []
    for path in map(_plain_path, settings.get_all("identityfile")):
        if os.path.exists(f"{path}-cert.pub") or (os.path.exists(path) and path.endswith((".pub", "_sk"))):
            raise NeedsOpenSsh(f"{path} is not a plain private key")
        if os.access(path, os.R_OK) and _public_key(path) not in credentials.agent_keys:
            files.append(path)
    return files


async def known_host_keys(settings: SshSettings) -> list[str]:
    """Returns the host's keys as OpenSSH itself finds them. Raises NeedsOpenSsh unless there are only plain ones."""
    host, port = settings.get("hostname"), settings.get("port")
    name = settings.get("hostkeyalias") or (host if port == "22" else f"[{host}]:{port}")
    named = f"{settings.get('userknownhostsfile')} {settings.get('globalknownhostsfile')}".split()
    files = [path for path in map(_plain_path, named) if os.path.exists(path)]
    script = "\n".join([":", *(join(["ssh-keygen", "-F", name, "-f", path]) for path in files)])
    result = await run_here(script, doing="the search in known_hosts")
    if result.errors:
        raise NeedsOpenSsh("known_hosts has a line that can't be read")
    keys = []
    for line in result.output.decode(errors="replace").splitlines():
        match line.split():
            case [first, *_] if first.startswith("#"):
                pass
            case [_, kind, key, *_] if kind in _PLAIN_KEY_TYPES and (
                kind != "ssh-rsa" or len(key) >= _SHORTEST_RSA_KEY
            ):
                keys.append(f"{kind} {key}")
            case _:
                raise NeedsOpenSsh(f"known_hosts has more than plain keys for {name}")
    if not keys:
        raise NeedsOpenSsh(f"known_hosts has no key for {name}")
    return keys


def _plain_path(text: str) -> str:
    # A path with a space in it can't be told from two in a list, so the second half does not begin as a path does.
    if "%" in text or "$" in text or not text.startswith(("/", "~/")):
        raise NeedsOpenSsh(f"ssh_config names the file {text}")
    return expand_home(text)


def _public_key(private_key_file: str) -> str | None:
    try:
        with open(f"{private_key_file}.pub", errors="replace") as file:
            return file.readline().split()[1]
    except (OSError, IndexError):
        return None
