-- Which job is a rerun of which. `old` and `new` are rows of `jobs`, as ids can be reused, and `policy` is NULL for a
-- rerun by hand. `new` is NULL until the job with the id `new_id` is stored, which a factory can put off for days.
-- `origin` is the job in whose cluster a policy's rerun is counted: the last before it that no policy made.
CREATE TABLE reruns (
    old INTEGER PRIMARY KEY, source TEXT NOT NULL, old_id TEXT NOT NULL, old_cluster NOT NULL,
    new_id TEXT NOT NULL, new_cluster NOT NULL, policy TEXT, origin INTEGER,
    submitted_at REAL NOT NULL, stored_at REAL NOT NULL, new INTEGER);
CREATE INDEX reruns_by_new ON reruns (new, source, new_id);
CREATE INDEX reruns_by_old_cluster ON reruns (old_cluster);
CREATE INDEX reruns_by_new_cluster ON reruns (new_cluster);

-- It is 'policy' or 'hand' for the jobs that have been rerun, and NULL for a job's latest try.
ALTER TABLE categories ADD COLUMN rerun_by TEXT;

-- Output files that were moved aside for a rerun. `kept_as` has what the jobs up to the row `last_row` that had ended
-- by `kept_at` wrote to `path`.
CREATE TABLE kept_outputs (
    source TEXT NOT NULL, path TEXT NOT NULL, kept_as TEXT NOT NULL, last_row INTEGER NOT NULL, kept_at REAL NOT NULL,
    PRIMARY KEY (source, path, kept_as));
