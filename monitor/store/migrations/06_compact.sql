-- Every table of format 6, for an empty file. upgrade.py fills them from a store of format 5.
-- A `cluster` column has no type, because a cluster's id is a number or a word.

-- `commits` numbers the transactions, so that one that is tried again after an unclear failure is not applied twice.
CREATE TABLE meta (
    store_id TEXT NOT NULL, last_seq INTEGER NOT NULL, pruned_seq INTEGER NOT NULL, commits INTEGER NOT NULL);

-- `record` is the packed `TrackedJob`. The other columns repeat what queries select, sort and add up by.
-- `allocation` is only a task's: the number of its allocation within its pack, whose id is its `cluster`.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, category INTEGER NOT NULL, log_set INTEGER NOT NULL,
    source TEXT NOT NULL, cluster NOT NULL, proc INTEGER NOT NULL, name TEXT NOT NULL, submission TEXT NOT NULL,
    first_seen_at REAL NOT NULL, since REAL NOT NULL, stored_at REAL NOT NULL, cluster_began_at REAL,
    starts INTEGER NOT NULL, has_pending_eviction INTEGER NOT NULL,
    host TEXT, started_at REAL, wall_seconds INTEGER, cpu_seconds INTEGER, memory_bytes INTEGER,
    requested_cpus INTEGER, requested_gpus INTEGER, requested_memory_bytes INTEGER, allocation INTEGER,
    diagnosis BLOB, record BLOB NOT NULL);
CREATE INDEX jobs_by_id ON jobs (cluster, proc, source, first_seen_at);
CREATE INDEX jobs_by_category ON jobs (category, cluster, proc);
CREATE INDEX jobs_by_log_set ON jobs (log_set, cluster, proc);
CREATE INDEX jobs_by_cluster_start ON jobs (cluster, source, cluster_began_at) WHERE cluster_began_at IS NOT NULL;

-- A category is the jobs that agree in status, labels, kind of problem, and the hour of their `since`. Its id is a
-- digest of those. A new label that many jobs share needs only a new column here, and no job is rewritten for it.
-- `lowest_cluster` and the times are over all the jobs that have ever been in the category.
-- `role` is 'task' or 'allocation' for the jobs of a `pack`, and both are NULL for any other job.
CREATE TABLE categories (
    id INTEGER PRIMARY KEY, jobs INTEGER NOT NULL, earliest REAL, latest REAL, lowest_cluster, first_stored_at REAL,
    source TEXT, status TEXT, owner TEXT, batch TEXT, dag TEXT, dag_cluster, hour INTEGER, problem TEXT,
    pack TEXT, role TEXT);
CREATE INDEX categories_by_status ON categories (status, source);
CREATE INDEX empty_categories ON categories (id) WHERE jobs = 0;

-- A log set is the logs of a job. `paths` is a JSON array: the log that the job's record names, then the others.
CREATE TABLE log_sets (id INTEGER PRIMARY KEY, paths TEXT NOT NULL);
CREATE TABLE log_set_members (log TEXT, log_set INTEGER, PRIMARY KEY (log, log_set)) WITHOUT ROWID;

-- The counts of the categories, divided by log set, and then again by cluster.
CREATE TABLE log_counts (
    log_set INTEGER, category INTEGER, jobs INTEGER NOT NULL, earliest REAL, latest REAL,
    PRIMARY KEY (log_set, category)) WITHOUT ROWID;
CREATE INDEX empty_log_counts ON log_counts (log_set) WHERE jobs = 0;
CREATE TABLE cluster_counts (
    category INTEGER, log_set INTEGER, cluster, jobs INTEGER NOT NULL, earliest REAL, latest REAL,
    PRIMARY KEY (category, log_set, cluster)) WITHOUT ROWID;
CREATE INDEX empty_cluster_counts ON cluster_counts (category) WHERE jobs = 0;

-- `details` holds, packed, the few fields that neither the template nor the job gives, such as a reason.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, job INTEGER, template INTEGER NOT NULL, time REAL NOT NULL, stored_at REAL NOT NULL,
    details BLOB);
CREATE INDEX events_by_job ON events (job);

-- A template is what many events have in common, as the JSON of an event. Its id is a digest of that.
-- `status` is the one that a transition enters, and `problem` the kind that the job had then.
-- A group's event is stored against one of its jobs, but is not about it.
CREATE TABLE event_templates (
    id INTEGER PRIMARY KEY, last_seq INTEGER NOT NULL, source TEXT NOT NULL, status TEXT, backfill INTEGER NOT NULL,
    is_about_job INTEGER NOT NULL, problem TEXT, record BLOB NOT NULL);

-- From here on, each `record` is JSON.
CREATE TABLE factories (
    source TEXT NOT NULL, cluster NOT NULL, open INTEGER NOT NULL, unmade INTEGER, since REAL NOT NULL,
    owner TEXT, batch TEXT, dag TEXT, dag_cluster, log TEXT, record BLOB NOT NULL, PRIMARY KEY (source, cluster));
CREATE TABLE sources (source TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE patterns (source TEXT, pattern TEXT, record BLOB NOT NULL, PRIMARY KEY (source, pattern));
CREATE TABLE positions (source TEXT, path BLOB, record BLOB NOT NULL, PRIMARY KEY (source, path));

CREATE TABLE sinks (name TEXT PRIMARY KEY, cursor INTEGER NOT NULL);
CREATE TABLE sink_failures (name TEXT PRIMARY KEY, record BLOB NOT NULL);
-- The events that a sink's receiver has rejected. `record` is the whole event, so that it outlasts the retention.
CREATE TABLE rejected_events (
    sink TEXT NOT NULL, seq INTEGER NOT NULL, rejected_at REAL NOT NULL, job TEXT, reason TEXT NOT NULL,
    record BLOB NOT NULL, PRIMARY KEY (sink, seq));

-- The ends in each cluster, DAG and batch that has not been announced yet.
CREATE TABLE group_totals (
    source TEXT NOT NULL, kind TEXT NOT NULL, key NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (source, kind, key)) WITHOUT ROWID;
-- Ends up to the event `seq` are in those totals. Those up to `old_seq` are from before groups were announced.
CREATE TABLE group_cursors (source TEXT PRIMARY KEY, seq INTEGER NOT NULL, old_seq INTEGER NOT NULL);
-- Each alert's latest episode for a job, and 'missing' if the job's group was announced without its end.
CREATE TABLE announced (
    job INTEGER NOT NULL, what TEXT NOT NULL, episode INTEGER, PRIMARY KEY (job, what)) WITHOUT ROWID;

-- What `submit` made: its answer, in case it is asked again, and the files that `remove --clean` may delete.
CREATE TABLE submit_records (
    source TEXT NOT NULL, cluster NOT NULL, key TEXT NOT NULL, stored_at REAL NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (source, cluster, key));
CREATE INDEX submit_records_by_key ON submit_records (key);
CREATE INDEX submit_records_by_age ON submit_records (stored_at);
-- Submits that were begun, and of which it is not known yet whether they made jobs.
CREATE TABLE submit_intents (key TEXT PRIMARY KEY, stored_at REAL NOT NULL, record BLOB NOT NULL);

-- The end of a failed job's stderr, compressed, with its last telling line as it is and folded. An id is never reused.
CREATE TABLE stderr_tails (
    id INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL UNIQUE, line TEXT, folded TEXT, tail BLOB NOT NULL);
-- The stderr of each failure up to the event `seq` has been kept, or can't be.
CREATE TABLE stderr_cursors (source TEXT PRIMARY KEY, seq INTEGER NOT NULL);
