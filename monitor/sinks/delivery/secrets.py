"""Reading secrets from files, and keeping them out of what is shown."""

import base64
import json
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from monitor.model.errors import UsageError

MAX_SECRET_BYTES = 64 * 1024
# A shorter piece of a URL is no token, and a shorter secret is hidden only where it stands as a word.
_TOKEN_LENGTH = 8


def read_lines(key: str, path: Path) -> list[str]:
    """All but the blank ones."""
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
    line, *more = read_lines(key, path)
    if more:
        raise UsageError(f"the {key} {path} must have one line, and has {len(more) + 1}")
    return line


def read_urls(given: str | list[str] | None, file: Path | None) -> list[str]:
    """From a sink's `url` or its `url_file`, in which a line that starts with # is a comment."""
    if given and file:
        raise UsageError("give either url or url_file, not both")
    lines = read_lines("url_file", file) if file else [given] if isinstance(given, str) else given or []
    if not (urls := [line.strip() for line in lines if line.strip() and not line.startswith("#")]):
        raise UsageError(f"the url_file {file} has no URL" if file else "needs the key `url` or `url_file`")
    return urls


def is_url(url: str, *schemes: str) -> bool:
    """Checked here, because a library's complaint would quote it."""
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def url_secrets(url: str) -> list[str]:
    """The URL, and each piece of it that could be a password or a token."""
    rest = url.partition("://")[2]
    authority = re.split("[/?]", rest)[0]
    login, _, host = authority.rpartition("@")
    # Some services put a token where the host would be.
    pieces = [*re.split("[/?&=]", rest.removeprefix(authority)), login, "" if "." in host else host.partition(":")[0]]
    found = [url, login.partition(":")[2], *re.findall(r"(?i)[?&][\w-]*(?:pass|token|key|secret)\w*=([^&]+)", url)]
    found += [piece for piece in pieces if len(piece) >= _TOKEN_LENGTH and piece != "localhost"]
    # HTTP's basic authentication sends a login so.
    return [*found, *map(unquote, found), base64.b64encode(unquote_to_bytes(login)).decode()]


def conceal(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted({form for each in secrets if each for form in _spellings(each)}, key=len, reverse=True):
        edge = r"(?<![^\W_]){}(?![^\W_])" if len(secret) < _TOKEN_LENGTH else "{}"
        text = re.sub(edge.format(re.escape(secret)), "***", text)
    return text


def _spellings(secret: str) -> list[str]:
    """As it is, and as Python's bytes, a URL and JSON escape it."""
    data, in_json = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
    return [secret, repr(data)[2:-1], quote(data, safe=""), in_json, in_json.replace("/", r"\/")]
