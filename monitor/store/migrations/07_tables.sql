-- The tables of parameters that clients have sent. An id is a hash of the content, and `columns` is a JSON array.
CREATE TABLE param_tables (id TEXT PRIMARY KEY, stored_at REAL NOT NULL, columns BLOB NOT NULL);
-- Their rows, some hundreds at a time: a JSON array on each line, compressed.
CREATE TABLE param_pages (
    table_id TEXT NOT NULL, first_row INTEGER NOT NULL, lines BLOB NOT NULL, PRIMARY KEY (table_id, first_row));
CREATE TRIGGER param_pages_go_with_table AFTER DELETE ON param_tables
    BEGIN DELETE FROM param_pages WHERE table_id = old.id; END;
-- The table of each submit that has one, by the key of its intent or record.
CREATE TABLE param_table_uses (key TEXT PRIMARY KEY, table_id TEXT NOT NULL);
