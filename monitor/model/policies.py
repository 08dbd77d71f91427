"""What the socket says of the policies that retry jobs."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

# A policy releases a held job, reruns an ended one, and raises the request of one that has yet to start.
PolicyAction = Literal["release", "rerun", "raise"]
# The `alert` of the event that says that a policy has paused itself.
POLICY_PAUSED = "policy_paused"


class PolicyStatus(Struct, kw_only=True):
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
