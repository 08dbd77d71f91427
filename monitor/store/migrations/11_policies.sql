-- The policies in force. `id` is the name of a config's policy. That of a `submit --max-retries` is made from the
-- submit's `key`, and only such a one has `source`, `key` and `max_retries`. It came to be at `since`, by the daemon's
-- clock, just after the event `since_seq`. Its actions up to `resumed_after` no longer count towards a pause.
CREATE TABLE policies (
    id TEXT PRIMARY KEY, position INTEGER, picks TEXT NOT NULL, description TEXT NOT NULL,
    since REAL NOT NULL, since_seq INTEGER NOT NULL, resumed_after INTEGER NOT NULL, paused TEXT, paused_at REAL,
    source TEXT, key TEXT UNIQUE, max_retries INTEGER);

-- A source has a row only while some policy can apply to its jobs. Every end and hold up to the event `seq` has been
-- passed over, or its job is in `pending_retries`.
CREATE TABLE policy_cursors (source TEXT PRIMARY KEY, seq INTEGER NOT NULL);

-- The jobs that a policy may be about to retry, each with the event of its end or hold. `plan` is JSON, and is NULL
-- until it is decided. From then on it has the action and its absolute target. A job that waits for its `policy` to be
-- within its hourly limit again has no plan, and is decided at `due_at`.
CREATE TABLE pending_retries (
    job INTEGER PRIMARY KEY, source TEXT NOT NULL, seq INTEGER NOT NULL,
    policy TEXT, due_at REAL NOT NULL DEFAULT 0, plan BLOB);

-- What the policies have done, or failed to do. `job` is the row of the job that was acted on, and `first_job` that of
-- its first try. `cluster` and `proc` are of the job that carries on: the new try after a rerun, and else the same job.
-- `retries` counts the retries of all its tries up to this one, the first of which was decided at `began_at`.
-- `request` is the JSON of the figures that it raised.
CREATE TABLE policy_actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, policy TEXT NOT NULL, at REAL NOT NULL, action TEXT NOT NULL,
    is_done INTEGER NOT NULL, job INTEGER NOT NULL, first_job INTEGER NOT NULL,
    source TEXT NOT NULL, cluster NOT NULL, proc INTEGER NOT NULL, retries INTEGER NOT NULL, began_at REAL NOT NULL,
    request TEXT);
CREATE INDEX policy_actions_by_policy ON policy_actions (policy, id);
CREATE INDEX policy_actions_by_id ON policy_actions (cluster, proc, source);
CREATE INDEX policy_actions_by_job ON policy_actions (job);

-- The jobs that no policy may retry, as a person has removed them, or has held them in the hold from `held_since`.
CREATE TABLE called_off (job INTEGER PRIMARY KEY, held_since REAL);
