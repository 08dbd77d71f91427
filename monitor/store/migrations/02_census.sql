-- How many jobs there are of each kind. A kind is what selectors can ask for, but for ids and logs; `hour` is that of
-- `since`. A key can't be NULL, so "none" is a value of another type, which the view `kinds` hides.
CREATE TABLE census (
    status TEXT, source TEXT, owner, batch, dag, hour INTEGER, jobs INTEGER NOT NULL,
    -- Over all the jobs that have ever been of the kind.
    lowest_cluster INTEGER NOT NULL, earliest REAL NOT NULL, latest REAL NOT NULL,
    PRIMARY KEY (status, source, owner, batch, dag, hour)) WITHOUT ROWID;
INSERT INTO census
    SELECT status, source, ifnull(owner, 0), ifnull(batch, 0), ifnull(dag, ''), CAST(since / 3600 AS INTEGER),
           count(*), min(cluster), min(since), max(since)
    FROM jobs GROUP BY 1, 2, 3, 4, 5, 6;
CREATE VIEW kinds AS
    SELECT status, source, nullif(owner, 0) AS owner, nullif(batch, 0) AS batch, nullif(dag, '') AS dag, hour, jobs,
           lowest_cluster, earliest, latest
    FROM census;
CREATE INDEX jobs_by_kind ON jobs (
    status, source, owner, batch, dag, CAST(since / 3600 AS INTEGER), cluster, proc, id, since);
CREATE INDEX jobs_by_birth ON jobs (cluster, source, born)
    WHERE log IS NULL AND instr(memory, CAST('"global_id":' AS BLOB));

-- Now with the log that a job's record names, and in the order that jobs are listed in.
ALTER TABLE job_logs RENAME TO old_job_logs;
CREATE TABLE job_logs (
    job INTEGER NOT NULL, log TEXT NOT NULL, cluster INTEGER NOT NULL, proc INTEGER NOT NULL,
    PRIMARY KEY (job, log)) WITHOUT ROWID;
INSERT INTO job_logs SELECT job, old.log, cluster, proc FROM old_job_logs old JOIN jobs ON id = job;
INSERT OR IGNORE INTO job_logs SELECT id, log, cluster, proc FROM jobs WHERE log IS NOT NULL;
DROP TABLE old_job_logs;
CREATE INDEX jobs_by_log ON job_logs (log, cluster, proc);

CREATE TABLE log_census (log TEXT PRIMARY KEY, jobs INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO log_census SELECT log, count(*) FROM job_logs GROUP BY log;

CREATE TRIGGER job_logged AFTER INSERT ON job_logs BEGIN
    INSERT INTO log_census VALUES (new.log, 1) ON CONFLICT (log) DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER job_unlogged AFTER DELETE ON job_logs BEGIN
    UPDATE log_census SET jobs = jobs - 1 WHERE log = old.log;
    DELETE FROM log_census WHERE log = old.log AND jobs = 0;
END;

-- REPLACE would pass these triggers by, so a job's row is only ever inserted, updated or deleted.
CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO census VALUES (
        new.status, new.source, ifnull(new.owner, 0), ifnull(new.batch, 0), ifnull(new.dag, ''),
        CAST(new.since / 3600 AS INTEGER), 1, new.cluster, new.since, new.since)
    ON CONFLICT (status, source, owner, batch, dag, hour) DO UPDATE SET jobs = jobs + 1,
        lowest_cluster = min(lowest_cluster, new.cluster), earliest = min(earliest, new.since),
        latest = max(latest, new.since);
    INSERT INTO job_logs SELECT new.id, new.log, new.cluster, new.proc WHERE new.log IS NOT NULL
    ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER job_changed AFTER UPDATE ON jobs
WHEN (new.status, new.since, new.owner, new.batch, new.dag) IS NOT (old.status, old.since, old.owner, old.batch, old.dag)
BEGIN
    UPDATE census SET jobs = jobs - 1 WHERE (status, source, owner, batch, dag, hour) = (
        old.status, old.source, ifnull(old.owner, 0), ifnull(old.batch, 0), ifnull(old.dag, ''),
        CAST(old.since / 3600 AS INTEGER));
    INSERT INTO census VALUES (
        new.status, new.source, ifnull(new.owner, 0), ifnull(new.batch, 0), ifnull(new.dag, ''),
        CAST(new.since / 3600 AS INTEGER), 1, new.cluster, new.since, new.since)
    ON CONFLICT (status, source, owner, batch, dag, hour) DO UPDATE SET jobs = jobs + 1,
        lowest_cluster = min(lowest_cluster, new.cluster), earliest = min(earliest, new.since),
        latest = max(latest, new.since);
END;

CREATE TRIGGER job_log_named AFTER UPDATE ON jobs WHEN new.log IS NOT old.log AND new.log IS NOT NULL BEGIN
    INSERT INTO job_logs VALUES (new.id, new.log, new.cluster, new.proc) ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE census SET jobs = jobs - 1 WHERE (status, source, owner, batch, dag, hour) = (
        old.status, old.source, ifnull(old.owner, 0), ifnull(old.batch, 0), ifnull(old.dag, ''),
        CAST(old.since / 3600 AS INTEGER));
END;

CREATE TRIGGER kind_emptied AFTER UPDATE ON census WHEN new.jobs = 0 BEGIN
    DELETE FROM census WHERE (status, source, owner, batch, dag, hour) = (
        new.status, new.source, new.owner, new.batch, new.dag, new.hour);
END;
