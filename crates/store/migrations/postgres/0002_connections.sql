-- The record of connections. It is outside the revisions, and no backup holds it.
CREATE TABLE connections (
    id TEXT PRIMARY KEY,
    shelf BIGINT NOT NULL,
    -- This and `began` are milliseconds since the Unix epoch.
    seen BIGINT NOT NULL,
    namespace TEXT NOT NULL,
    service TEXT NOT NULL,
    person TEXT NOT NULL,
    body TEXT NOT NULL,
    series TEXT NOT NULL,
    began BIGINT NOT NULL
);
CREATE INDEX connections_by_series ON connections (series);
CREATE INDEX connections_by_time ON connections (seen);
CREATE INDEX connections_by_shelf ON connections (shelf, seen);
