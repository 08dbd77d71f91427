"""Works out where the `notify` sink sends one owner's messages, from `{owner}` in its URLs and from `recipients`.

Apprise decodes a URL before it splits it at commas and spaces, so escaping a name is not enough: `a,b@example.org`
would go to b. Each URL is therefore also made with a plain word, and the two must differ in just that word.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from apprise import Apprise, AppriseAsset, NotifyBase
from apprise.plugins.email import NotifyEmail
from apprise.utils.parse import is_email

from monitor.model.errors import UsageError
from monitor.sinks.delivery.secrets import OWNER, url_without_secrets

_PLAIN_WORD = "plainowner"
# With these, a name could lead a web server to another path, or a mail relay to another host.
_ROUTING = re.compile(r"[/\\?#%!]|^\.*$")


class Recipients:
    """The destinations of each owner. Raises UsageError for URLs or a table that can't give each their own."""

    def __init__(self, urls: Sequence[str], table: Mapping[str, str | list[str] | dict[str, Any]]) -> None:
        self._templates = [url for url in urls if OWNER in url]
        self._relays = []
        for number, url in enumerate(urls, 1):
            service = make_service(url.replace(OWNER, _PLAIN_WORD), f"URL number {number}")
            if is_mail := isinstance(service, NotifyEmail):
                self._relays.append(url)
            if OWNER not in url and not (is_mail and table):
                raise UsageError(
                    f"URL number {number} would get everybody's messages. "
                    f"Put {OWNER} in it, or give a mail URL and a table `recipients`"
                )
            if OWNER in url:
                _check_name_counts(service, f"URL number {number}")
        self._table: dict[str, list[str]] = {}
        for owner, given in table.items():
            if isinstance(given, dict):
                raise UsageError(f'in recipients, put a name with a dot in quotes: "{owner}.{next(iter(given), "")}"')
            self._table[owner] = [given] if isinstance(given, str) else given
            try:
                self.services(owner)
            except UsageError as error:
                raise UsageError(f'recipients has "{owner}", but {error}') from None

    @property
    def own_urls(self) -> list[str]:
        """The table's whole URLs, those that its names make, and the templates' fixed parts. Each can hold a token."""
        values = [value for values in self._table.values() for value in values]
        # A slash for the name makes what stands beside it a piece of its own, to be hidden beside any owner's name.
        names = [*values, "/"]
        named = [url.replace(OWNER, name) for url in self._templates for name in names if url not in self._relays]
        return [*(value for value in values if "://" in value), *named]

    def has(self, owner: str) -> bool:
        """Says whether this owner is to get messages."""
        return bool(self._table.get(owner, self._templates))

    def services(self, owner: str) -> list[NotifyBase]:
        """Returns Apprise's senders for an owner. Raises UsageError if the name can't be part of an address."""
        if owner in self._table:
            return [service for value in self._table[owner] for service in self._listed(owner, value)]
        try:
            return [_with_name(url, owner) for url in self._templates]
        except UsageError as error:
            raise UsageError(f"{error}. Give this owner an address in the sink's `recipients`.") from None

    def describe(self) -> list[str]:
        """Returns a line for each owner in the table and for all the others, with no secret in it."""
        lines = [
            f"{owner}: {', '.join(map(describe_service, self.services(owner))) or 'nothing'}" for owner in self._table
        ]
        others = (make_service(url.replace(OWNER, _PLAIN_WORD), "its URL") for url in self._templates)
        described = ", ".join(map(describe_service, others)).replace(_PLAIN_WORD, OWNER)
        return [*lines, f"{'any other' if lines else 'each'} owner: {described or 'nothing'}"]

    def _listed(self, owner: str, value: str) -> list[NotifyBase]:
        """Returns the senders for a value in the table: a whole URL, a mail address, or a name for `{owner}`."""
        if "://" in value:
            return [_with_name(value, owner) if OWNER in value else make_service(value, "its URL")]
        if "@" in value and self._relays:
            return [_with_address(url, owner, value) for url in self._relays]
        if not self._templates:
            raise UsageError(
                f"its value is no URL, and `url` has neither {OWNER} for a name nor a relay for an address"
            )
        try:
            return [_with_name(url, value) for url in self._templates]
        except UsageError:
            # It may be a mistyped URL, with a token in it.
            raise UsageError(f"its value is no URL, and can't stand for {OWNER} in `url`") from None


def make_service(url: str, what: str) -> NotifyBase:
    """Returns Apprise's sender for a URL. An error calls the URL `what`, as a URL can hold a secret."""
    asset = AppriseAsset(app_id="jobtrail", app_desc="jobtrail", async_mode=False, service_timeout=0)
    service = Apprise.instantiate(url, asset=asset)
    if service is None:
        raise UsageError(f"Apprise can't use {what}. See why with: apprise --dry-run -v -b test URL")
    return service


def describe_service(service: NotifyBase) -> str:
    """Says where a sender sends to, with no secret."""
    if isinstance(service, NotifyEmail):
        return f"{', '.join([*_addresses(service), *service.invalid_targets])} through {service.smtp_host}"
    return f"{service.service_name} at {url_without_secrets(_url_of(service, privacy=True))}"


def _check_name_counts(plain: NotifyBase, what: str) -> None:
    """Raises UsageError if Apprise has dropped the name, as it does a Mattermost webhook's `channel=@name`."""
    # In `to={owner}` the plain word is no address, and so is left out of the URL.
    if _PLAIN_WORD not in " ".join([_url_of(plain), *getattr(plain, "invalid_targets", ())]).lower():
        raise UsageError(f"{what} would get everybody's messages, as Apprise ignores the part that has {OWNER}")


def _with_name(url: str, name: str) -> NotifyBase:
    """Returns the sender for a URL with this name for `{owner}`, unless Apprise takes the name for anything else."""
    refusal = UsageError(f'the name "{name[:80]}" can\'t stand for {OWNER} in the URL')
    if not name.isprintable() or _ROUTING.search(name):
        raise refusal
    plain = make_service(url.replace(OWNER, _PLAIN_WORD), "its URL")
    try:
        named = make_service(url.replace(OWNER, quote(name, safe="")), "its URL")
    except UsageError:
        raise refusal from None
    if isinstance(named, NotifyEmail) and isinstance(plain, NotifyEmail):
        expected = {each.replace(_PLAIN_WORD, name).lower() for each in (*_addresses(plain), *plain.invalid_targets)}
        is_whole = expected == {each.lower() for each in _addresses(named)}
    else:
        places = unquote(_url_of(plain)).count(_PLAIN_WORD)
        is_whole = len(named) == len(plain) and unquote(_url_of(named)).lower().count(name.lower()) >= places
    if not is_whole:
        raise refusal
    return named


def _with_address(url: str, owner: str, address: str) -> NotifyBase:
    """Returns the sender for a mail URL, with this address in place of those that the URL sends to."""
    parsed = is_email(address)  # type: ignore[no-untyped-call]
    if not parsed or parsed["full_email"] != address:
        raise UsageError("its value is not one mail address, such as al@example.org. Give several as a list")
    # The name may be in a header too. One that is not plain is often why the owner is in the table.
    service = make_service(url.replace(OWNER, re.sub(r"[^\w.-]", "_", owner, flags=re.ASCII)), "its URL")
    # The table says that the name does not give this owner's address, so a copy to it could reach somebody else.
    plain = vars(make_service(url.replace(OWNER, _PLAIN_WORD), "its URL"))
    copies = {kind: {each for each in plain[kind] if _PLAIN_WORD not in each} for kind in ("cc", "bcc")}
    vars(service).update(targets=[(False, address)], invalid_targets=[], **copies)
    return service


def _url_of(service: NotifyBase, privacy: bool = False) -> str:
    """Returns the URL as Apprise has understood it."""
    return str(service.url(privacy=privacy))  # type: ignore[no-untyped-call]


def _addresses(service: NotifyEmail) -> list[str]:
    return [*(address for _, address in service.targets), *sorted(service.cc), *sorted(service.bcc)]
