"""Works out the figures of `jobtrail report` from jobs and their events."""
