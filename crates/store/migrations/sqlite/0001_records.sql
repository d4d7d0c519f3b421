-- One row. Writers take turns, and each moves it on by one revision.
CREATE TABLE revision (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    epoch BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    commit_id BIGINT NOT NULL,
    -- Names the key that the sealed records need.
    key_id TEXT NOT NULL
);

-- One JSON document for each object. A sealed one is encrypted, and `key_id` names its key.
CREATE TABLE records (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    key_id TEXT,
    body BLOB NOT NULL,
    -- The revision that last wrote the record.
    revision BIGINT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX records_by_revision ON records (revision);

-- The latest revisions, each with a random id, by which a controller knows its own past.
CREATE TABLE commits (
    revision BIGINT PRIMARY KEY,
    commit_id BIGINT NOT NULL
);

-- What those revisions deleted.
CREATE TABLE removals (
    revision BIGINT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (revision, kind, name)
);
