CREATE TABLE meta (store_id TEXT NOT NULL, last_seq INTEGER NOT NULL, pruned_seq INTEGER NOT NULL);
INSERT INTO meta VALUES (
    lower(printf('%s-%s-4%.3s-a%.3s-%s', hex(randomblob(4)), hex(randomblob(2)), hex(randomblob(2)),
                 hex(randomblob(2)), hex(randomblob(6)))), 0, 0);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, cluster INTEGER NOT NULL, proc INTEGER NOT NULL,
    born REAL NOT NULL, status TEXT NOT NULL, since REAL NOT NULL,
    owner TEXT, batch TEXT, dag INTEGER, log TEXT,
    stored_at REAL NOT NULL, record BLOB NOT NULL, memory BLOB NOT NULL);
CREATE INDEX jobs_by_id ON jobs (cluster, proc);
CREATE INDEX jobs_by_status ON jobs (status, source, stored_at);

CREATE TABLE job_logs (job INTEGER NOT NULL, log TEXT NOT NULL, PRIMARY KEY (job, log)) WITHOUT ROWID;

CREATE TABLE factories (
    source TEXT NOT NULL, cluster INTEGER NOT NULL, open INTEGER NOT NULL, unmade INTEGER, since REAL NOT NULL,
    owner TEXT, batch TEXT, dag INTEGER, log TEXT, record BLOB NOT NULL, PRIMARY KEY (source, cluster));

CREATE TABLE events (
    seq INTEGER PRIMARY KEY, job INTEGER, source TEXT NOT NULL, status TEXT, time REAL NOT NULL,
    stored_at REAL NOT NULL, record BLOB NOT NULL);
CREATE INDEX events_by_job ON events (job);

CREATE TABLE sources (source TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE patterns (source TEXT, pattern TEXT, record BLOB NOT NULL, PRIMARY KEY (source, pattern));
CREATE TABLE positions (source TEXT, path BLOB, record BLOB NOT NULL, PRIMARY KEY (source, path));
CREATE TABLE sinks (name TEXT PRIMARY KEY, cursor INTEGER NOT NULL);
