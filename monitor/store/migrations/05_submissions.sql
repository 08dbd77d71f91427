-- What `submit` made: its answer, in case it is asked again, and the files that `remove --clean` may delete.
CREATE TABLE submissions (
    source TEXT NOT NULL, cluster INTEGER NOT NULL, key TEXT NOT NULL, stored_at REAL NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (source, cluster, key));
CREATE INDEX submissions_by_key ON submissions (key);
CREATE INDEX submissions_by_age ON submissions (stored_at);
