"""Changes two defaults of `requests`, with which Apprise calls web services. Apprise has a setting for neither.

It would send a receiver the login that ~/.netrc has for its host, or for any host. And it would trust the authorities
of the package certifi, whereas mail and the other sinks trust the system's.
"""

from typing import Any

from requests import sessions
from requests.adapters import HTTPAdapter


class _SystemAuthorities(int):
    """A value for `verify` that counts as true. `requests` would replace True itself with a file of authorities."""


SYSTEM_AUTHORITIES: Any = _SystemAuthorities(1)


class _Adapter(HTTPAdapter):
    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        # A connection that is given no authorities checks the certificate against the system's.
        if not isinstance(verify, _SystemAuthorities):
            super().cert_verify(conn, url, verify, cert)


def install() -> None:
    """Makes every request of this process leave ~/.netrc unread, and understand `verify=SYSTEM_AUTHORITIES`."""
    vars(sessions).update(HTTPAdapter=_Adapter, get_netrc_auth=lambda *_, **__: None)
