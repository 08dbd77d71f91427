-- A job's samples, numbered in the order that they were read. `record` is the packed sample, and the two columns
-- before it repeat what thinning goes by.
CREATE TABLE samples (
    job INTEGER NOT NULL, number INTEGER NOT NULL, memory_bytes INTEGER, cpu_cores REAL, record BLOB NOT NULL,
    PRIMARY KEY (job, number));
-- How far each sampled job's journal has been read, as JSON. `closed_since` is the job's `since` when the daemon
-- stopped expecting more.
CREATE TABLE journals (job INTEGER PRIMARY KEY, closed_since REAL, record BLOB NOT NULL);
