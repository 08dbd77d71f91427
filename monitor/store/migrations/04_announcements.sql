-- Ends up to the event `seq` are in the tallies. Those up to `old_seq` are from before groups were announced.
CREATE TABLE tallied (source TEXT PRIMARY KEY, seq INTEGER NOT NULL, old_seq INTEGER NOT NULL DEFAULT 0);
INSERT INTO tallied SELECT source, 0, last_seq FROM sources, meta;

CREATE TABLE tallies (
    source TEXT NOT NULL, kind TEXT NOT NULL, key NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (source, kind, key)) WITHOUT ROWID;

-- What has been said of a job: each alert's latest episode, and 'missing' if its group was announced without its end.
CREATE TABLE said (job INTEGER NOT NULL, what TEXT NOT NULL, episode INTEGER, PRIMARY KEY (job, what)) WITHOUT ROWID;
CREATE TRIGGER forget_said AFTER DELETE ON jobs BEGIN DELETE FROM said WHERE job = old.id; END;
