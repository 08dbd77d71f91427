-- What a sink has failed at, refused and lost.
CREATE TABLE sink_troubles (name TEXT PRIMARY KEY, record BLOB NOT NULL);
