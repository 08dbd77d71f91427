-- For a sink with `per = "owner"`, the cursor in `sinks` says how far its events have been sorted by owner.
-- An owner has a row here only while some of those events are yet to be sent to them. Each `record` is JSON.
CREATE TABLE owner_cursors (
    sink TEXT NOT NULL, owner TEXT NOT NULL, cursor INTEGER NOT NULL, record BLOB NOT NULL, PRIMARY KEY (sink, owner));
