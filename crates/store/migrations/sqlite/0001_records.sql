-- One row. Every write updates it first, which puts all writes in one order.
CREATE TABLE revision (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    epoch BIGINT NOT NULL,
    revision BIGINT NOT NULL,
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
