-- The number of each pack, by the key of its submit. A number is never given out twice.
CREATE TABLE pack_numbers (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE);
-- `record` is JSON. `made` is how many of its tasks are stored as jobs, and is NULL until they are asked for.
CREATE TABLE packs (
    id TEXT PRIMARY KEY, source TEXT NOT NULL, key TEXT NOT NULL UNIQUE, table_id TEXT, stored_at REAL NOT NULL,
    made INTEGER, record BLOB NOT NULL);
-- The arrays of a pack's `PackTasks`.
CREATE TABLE pack_arrays (
    pack TEXT PRIMARY KEY, estimates BLOB NOT NULL, blocker_rows BLOB NOT NULL, blocker_starts BLOB NOT NULL);

-- `job` and `submission` are those of the scheduler's job, and `job_row` is its key in `jobs`. `journal` is how far its
-- journal has been read, as JSON, and `read_status` and `read_since` are the job's when the daemon stopped expecting more.
CREATE TABLE allocations (
    pack TEXT NOT NULL, number INTEGER NOT NULL, source TEXT NOT NULL, key TEXT,
    job TEXT, submission TEXT, job_row INTEGER, is_closed INTEGER NOT NULL DEFAULT 0,
    read_status TEXT, read_since REAL, journal BLOB, stopped_for TEXT, is_settled INTEGER NOT NULL,
    record BLOB NOT NULL, PRIMARY KEY (pack, number));
CREATE INDEX unsettled_allocations ON allocations (source, pack) WHERE NOT is_settled;
CREATE INDEX open_allocations ON allocations (source) WHERE NOT is_closed;
CREATE INDEX allocations_by_job ON allocations (job_row);
CREATE INDEX allocations_by_key ON allocations (key);
-- The rows that an allocation was given, as an array. They are apart so that a change above does not rewrite them.
CREATE TABLE allocation_rows (pack TEXT NOT NULL, number INTEGER NOT NULL, rows BLOB NOT NULL, PRIMARY KEY (pack, number));
CREATE INDEX tasks_by_allocation ON jobs (cluster, allocation, proc) WHERE allocation IS NOT NULL;

-- Each task's blockers. `outcome` is the blocker's final status, and is news until the task has been told of it.
-- A blocker that succeeded is then deleted.
CREATE TABLE task_blockers (
    pack TEXT NOT NULL, row INTEGER NOT NULL, blocker INTEGER NOT NULL, outcome TEXT, is_news INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (pack, row, blocker)) WITHOUT ROWID;
CREATE INDEX task_blockers_by_blocker ON task_blockers (pack, blocker);
CREATE INDEX ended_task_blockers ON task_blockers (pack) WHERE is_news;

-- What the daemon has decided to do to a job, stored before it is done. `actor` is the pack or policy that decided.
CREATE TABLE intents (id TEXT PRIMARY KEY, source TEXT NOT NULL, actor TEXT NOT NULL, record BLOB NOT NULL);
CREATE INDEX intents_by_actor ON intents (actor);

CREATE TRIGGER parts_go_with_pack AFTER DELETE ON packs BEGIN
    DELETE FROM pack_numbers WHERE key = old.key;
    DELETE FROM pack_arrays WHERE pack = old.id;
    DELETE FROM allocations WHERE pack = old.id;
    DELETE FROM allocation_rows WHERE pack = old.id;
    DELETE FROM task_blockers WHERE pack = old.id;
    DELETE FROM factories WHERE source = old.source AND cluster = old.id;
    DELETE FROM intents WHERE actor = old.id;
END;
