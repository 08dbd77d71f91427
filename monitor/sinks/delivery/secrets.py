"""Reads a sink's secrets from files and URLs, and hides them in whatever is logged or shown."""

import base64
import json
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from monitor.model.errors import UsageError

# In a URL, this stands for the name of the owner whom a message is for.
OWNER = "{owner}"
MAX_SECRET_BYTES = 64 * 1024
# A shorter piece of a URL is no token, and a shorter secret is hidden only where it stands as a word.
_TOKEN_LENGTH = 8
_SECRET_PARAMETER = re.compile(r"[?&][\w-]*(?:pass|token|key|secret)\w*=([^&]+)", re.IGNORECASE)


def read_lines(key: str, path: Path) -> list[str]:
    """Returns the lines of a secret file, but for blank ones. `key` is the config key that named it, for errors."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SECRET_BYTES + 1)
        lines = [line.strip() for line in data.decode("utf-8-sig").splitlines() if line.strip()]
    except OSError as error:
        raise UsageError(f"can't read the {key} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"the {key} {path} is not UTF-8 text") from None
    if len(data) > MAX_SECRET_BYTES:
        raise UsageError(f"the {key} {path} is over {MAX_SECRET_BYTES >> 10} KiB")
    if not lines:
        raise UsageError(f"the {key} {path} is empty")
    return lines


def read_line(key: str, path: Path) -> str:
    """Returns the only line of a secret file, as `read_lines` reads it."""
    line, *more = read_lines(key, path)
    if more:
        raise UsageError(f"the {key} {path} must have one line, and has {len(more) + 1}")
    return line


def read_urls(given: str | list[str] | None, file: Path | None, *, per_owner: bool = False) -> list[str]:
    """Returns the URLs in a sink's `url` or in its `url_file`, where a line that starts with # is a comment."""
    if given and file:
        raise UsageError("give either url or url_file, not both")
    if isinstance(given, str):
        given = [given]
    lines = read_lines("url_file", file) if file else given or []
    urls = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if not urls:
        raise UsageError(f"the url_file {file} has no URL" if file else "needs the key `url` or `url_file`")
    if not per_owner and any(OWNER in unquote(url).lower() for url in urls):
        raise UsageError(f'its URL has {OWNER}, which is filled in only by a `notify` sink with per = "owner"')
    return urls


def is_url(url: str, *schemes: str) -> bool:
    """Says whether a URL has a host and one of these schemes. A library's own error would quote the URL's secrets."""
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def url_secrets(url: str) -> list[str]:
    """Returns the URL, and each piece of it that could be a password or a token."""
    rest = url.partition("://")[2]
    authority = re.split("[/?]", rest)[0]
    login, _, host = authority.rpartition("@")
    pieces = [*re.split("[/?&=]", rest.removeprefix(authority)), login]
    if "." not in host:
        # Some services put a token where the host would be.
        pieces.append(host.partition(":")[0])
    password = login.partition(":")[2]
    found = [url, password, *_SECRET_PARAMETER.findall(url)]
    found += [piece for piece in pieces if len(piece) >= _TOKEN_LENGTH and piece != "localhost"]
    # HTTP's basic authentication sends the login in base64.
    return [*found, *map(unquote, found), base64.b64encode(unquote_to_bytes(login)).decode()]


def url_without_secrets(url: str) -> str:
    """Returns a URL's scheme and host, with *** for whatever else it has."""
    scheme, _, rest = url.partition("://")
    # A password can have any character in it, so with an @ further on it is not certain which part is the host.
    host = re.split("[/?#]", rest)[0].rpartition("@")[2]
    is_certain = "@" not in rest.partition(host)[2] if host else False
    # Some services put a token where the host would be.
    if not (is_certain and re.fullmatch(r"(localhost|[\w-]+(\.[\w-]+)+)(:\d+)?", host)):
        return f"{scheme}://***"
    return f"{scheme}://{host}" + ("/***" if rest.partition(host)[2].strip("/") else "")


def conceal(text: str, secrets: Iterable[str]) -> str:
    """Returns the text with *** in place of each of these secrets, however it is escaped."""
    spellings = {spelling for secret in secrets if secret for spelling in _spellings(secret)}
    # The longest go first, since one secret can be a part of another.
    for spelling in sorted(spellings, key=len, reverse=True):
        pattern = re.escape(spelling)
        if len(spelling) < _TOKEN_LENGTH:
            pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
        text = re.sub(pattern, "***", text)
    return text


def _spellings(secret: str) -> list[str]:
    """Returns a secret as it is, and as it is escaped in Python's bytes, in a URL and in JSON."""
    data = secret.encode(errors="replace")
    in_json = json.dumps(secret)[1:-1]
    return [secret, repr(data)[2:-1], quote(data, safe=""), in_json, in_json.replace("/", r"\/")]
