"""The pauses that tests shorten, as they would otherwise spend most of their time in them."""

from monitor.engine.announce import announcer
from monitor.engine.control.policies import retrier
from monitor.engine.ingest import poll_schedule
from monitor.model.pacing import Pace

# Each is a module, the name of one of its constants, and the value that tests use.
SHORT_PAUSES = [
    (poll_schedule, "SHORTEST_GAP_SECONDS", 0.25),
    (retrier, "QUIET_SECONDS", 0.5),
    # These grow with the time that a pass took, which on a busy machine makes them half a minute.
    (announcer, "_GROUPS_PACE", Pace(0, shortest=0.2)),
    (announcer, "_ALERTS_PACE", Pace(0, shortest=0.2)),
]
