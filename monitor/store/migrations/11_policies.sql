-- A source has a row only while some policy can apply to its jobs. Every end and hold up to the event `seq` has been
-- passed over, or its job is in `pending_retries`.
CREATE TABLE policy_cursors (source TEXT PRIMARY KEY, seq INTEGER NOT NULL);

-- The jobs that a policy may be about to retry, each with the event of its end or hold. `record` is JSON, and is NULL
-- until it is decided. From then on it has the action and its absolute target.
CREATE TABLE pending_retries (job INTEGER PRIMARY KEY, source TEXT NOT NULL, seq INTEGER NOT NULL, record BLOB);
