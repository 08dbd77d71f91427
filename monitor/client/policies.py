"""Reads the policies of a config file for a trial, and the socket's answers about policies."""

import os
import tomllib
from pathlib import Path

from msgspec import Struct

from monitor.model.errors import UsageError
from monitor.model.policies import PolicyStatus, TrialRequest
from monitor.model.text import valid_utf8


class PolicyList(Struct):
    policies: list[PolicyStatus]


class Resumed(Struct):
    was_paused: bool


def trial_request(config: str | os.PathLike[str] | None) -> TrialRequest:
    """Returns the request to try the policies of this file. Its other tables, which may hold secrets, stay here."""
    if config is None:
        return TrialRequest()
    path = Path(config)
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig")).get("policies", {})
    except OSError as error:
        raise UsageError(f"Can't read the config {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: it is not valid TOML: {error}.") from None
    return TrialRequest(policies=tables, folder=valid_utf8(str(path.absolute().parent)))
