"""What the socket says of the policies that retry jobs."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field

from monitor.model.public_record import PublicRecord
from monitor.model.records import Request

# A policy releases a held job, reruns an ended one, and raises the request of one that has yet to start.
PolicyAction = Literal["release", "rerun", "raise"]
# The `alert` of the event that says that a policy has paused itself.
POLICY_PAUSED = "policy_paused"


class PolicyStatus(Struct, PublicRecord, kw_only=True):
    """One policy, and what it has done since it was first in force."""

    # The name of its table. The policy of a `submit --max-retries` is named as that submit's id, such as "ap/48".
    name: str
    # What it does, as one sentence.
    description: str
    since: datetime
    # Why it has paused itself, and when. Both are None while it is in force.
    paused: str | None = None
    paused_at: datetime | None = None
    # How many times it has done each thing to a job, and how many times that could not be done.
    released: int = 0
    rerun: int = 0
    raised: int = 0
    failed_actions: int = 0
    # How many of the jobs that it retried have since succeeded, and how many have gone wrong with no retry to follow.
    succeeded: int = 0
    gave_up: int = 0
    # How many jobs it is about to retry.
    pending: int = 0
    last_action_at: datetime | None = None


class TriedJob(Struct, PublicRecord, kw_only=True):
    """What a policy would do about one job."""

    source: str
    job: str
    status: str
    # The kind of its problem.
    problem: str
    policy: str
    # With the figures that it would raise. It is None if the job would be left alone, and `why_not` is then a clause.
    action: PolicyAction | None
    request: Request = Request()
    why_not: str | None = None


class PolicyTrial(Struct, PublicRecord, kw_only=True):
    """What some policies would do about the stored jobs."""

    # What each policy does, as one sentence, by its name.
    policies: dict[str, str]
    # Only those that some policy picks.
    jobs: list[TriedJob] = field(default_factory=list)


class TrialRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    """The body of POST /v1/policies/try."""

    # The `policies` table of a config file. None means the policies that the daemon has now.
    policies: dict[str, Any] | None = None
    # What relative paths in it are relative to.
    folder: str = "/"
