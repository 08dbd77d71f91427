-- The runs of each job for which `rules.jobs.runs.is_plain` does not hold. Any other job's row in `jobs` says it all.
-- The columns from `host` on are the fields of a `Run`.
CREATE TABLE runs (
    job INTEGER NOT NULL, number INTEGER NOT NULL, flags INTEGER NOT NULL, host TEXT,
    queued_at REAL, started_at REAL NOT NULL, ended_at REAL, is_last INTEGER NOT NULL, loss INTEGER NOT NULL,
    seconds REAL, cores INTEGER, gpus INTEGER, cpu_seconds REAL, requested_memory_bytes INTEGER, memory_bytes INTEGER,
    host_count INTEGER NOT NULL, PRIMARY KEY (job, number)) WITHOUT ROWID;

-- What the jobs of a category that have the same `RunFlags` add up to, over their whole lives. Plain jobs that have not
-- ended are left out, and a run that is under way adds no time. `queued_sum` and `started_sum` add up the moments at which
-- the jobs' waits began and ended. The four bounds are over all the jobs that have ever been in the row.
CREATE TABLE usage_sums (
    category INTEGER, flags INTEGER, jobs INTEGER NOT NULL,
    seconds REAL, core_seconds REAL, cpu_seconds REAL, gpu_seconds REAL,
    requested_byte_seconds REAL, used_byte_seconds REAL, failed_core_seconds REAL, evicted_core_seconds REAL,
    queued_sum REAL, started_sum REAL, first_queued REAL, last_queued REAL, first_started REAL, last_ended REAL,
    PRIMARY KEY (category, flags)) WITHOUT ROWID;
CREATE INDEX empty_usage_sums ON usage_sums (category) WHERE jobs = 0;

-- What pruned jobs had added up to, so that the counters of the metrics don't fall. An owner that is not known is ''.
CREATE TABLE pruned_usage (
    source TEXT, owner TEXT, core_seconds REAL, cpu_seconds REAL, gpu_seconds REAL,
    failed_core_seconds REAL, evicted_core_seconds REAL, queue_seconds REAL, waits INTEGER,
    PRIMARY KEY (source, owner)) WITHOUT ROWID;

-- It has a row while jobs that an older format stored, from the row after `done` on, have yet to be added to the above.
CREATE TABLE usage_backfill (done INTEGER NOT NULL);
INSERT INTO usage_backfill SELECT 0 FROM jobs LIMIT 1;
