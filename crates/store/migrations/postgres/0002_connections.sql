-- The record of connections. It is outside the revisions, and no backup holds it.
CREATE TABLE connections (
    id TEXT PRIMARY KEY,
    shelf BIGINT NOT NULL,
    -- Milliseconds since the Unix epoch.
    seen BIGINT NOT NULL,
    namespace TEXT NOT NULL,
    service TEXT NOT NULL,
    person TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX connections_by_time ON connections (seen);
CREATE INDEX connections_by_shelf ON connections (shelf, seen);
