-- The bookkeeping of a warehouse. docs/storage.md describes it, and the three tables that each user's table adds.
CREATE SCHEMA _annals;

-- `id` tells this warehouse's published files from another's. `salt` is for the digests of forgotten keys.
-- `purge_due` says that erased values may still be among the file's bytes. `restored_at` is when `restore` last put it in place.
CREATE TABLE _annals.format AS
SELECT 2 AS version, CAST(uuid() AS VARCHAR) AS id, CAST(uuid() AS VARCHAR) AS salt, false AS purge_due,
       CAST(NULL AS TIMESTAMPTZ) AS restored_at;

CREATE TABLE _annals.tables (
    table_id        BIGINT NOT NULL,
    table_name      VARCHAR NOT NULL,
    strategy        VARCHAR NOT NULL,
    settings        VARCHAR NOT NULL,  -- JSON: the settings that later loads inherit
    source_columns  VARCHAR NOT NULL,  -- JSON: every name that an input has had, to tell a dropped column from a typo
    next_version_id BIGINT NOT NULL,
    newest          TIMESTAMPTZ,       -- no observation is later than this
    undoable_run    BIGINT,            -- under `overwrite`, the one run whose before-images are kept
    views_digest    VARCHAR,
    pruned_to       TIMESTAMPTZ,       -- the versions that had ended by then are dropped
    forgets         BOOLEAN NOT NULL,  -- it has had a key in _annals.forgotten
    imported        BOOLEAN NOT NULL,  -- another tool may have respelt its columns' names
    generation      VARCHAR,           -- on the Spark engine, the folder of its files
    left_out        VARCHAR DEFAULT '{}', -- JSON: the columns that were erased, and the ignored ones that the source has dropped
    last_change     BIGINT,            -- the last sequence number given in t<table_id>_changes; NULL if there is no such table
    restatements    BIGINT DEFAULT 1,  -- grows with each change that `run` and `end_run` do not show, so that a copy is compared
    former_names    VARCHAR DEFAULT '{}', -- JSON: the names that `alter` has taken from it and from its columns
    transforms      VARCHAR DEFAULT '{}', -- JSON: by column_id, how its stored values are normalized and hashed
    first_load      VARCHAR,           -- JSON: its earliest runs, and whether one was a poll; NULL if that is yet to be looked up
    displaced       VARCHAR            -- JSON: the former types in t<table_id>_displaced; NULL if there is no such table
);

CREATE TABLE _annals.stored_columns (
    table_id    BIGINT NOT NULL,
    column_id   BIGINT NOT NULL,       -- the values are in column c<column_id> of the table's storage
    position    BIGINT NOT NULL,
    column_name VARCHAR NOT NULL,
    type        VARCHAR NOT NULL,
    role        VARCHAR NOT NULL,      -- key, tracked, overwrite, punch_through, stamp or ignored
    in_scope    BOOLEAN NOT NULL,
    filled_at   TIMESTAMPTZ            -- up to this time, a value in place of NULL makes no version
);

CREATE TABLE _annals.runs (
    run         BIGINT NOT NULL,
    table_name  VARCHAR NOT NULL,
    kind        VARCHAR NOT NULL,      -- snapshot, delta, poll or log, which observe; undo, forget, prune, alter or drop
    status      VARCHAR NOT NULL,      -- loaded, undone, refused or failed; or dropped, with its table
    input       VARCHAR NOT NULL,
    as_of       TIMESTAMPTZ,
    started_at  TIMESTAMPTZ NOT NULL,
    finished_at TIMESTAMPTZ NOT NULL,
    read        BIGINT NOT NULL,
    inserted    BIGINT NOT NULL,
    updated     BIGINT NOT NULL,
    deleted     BIGINT NOT NULL,
    unchanged   BIGINT NOT NULL,
    rejected    BIGINT NOT NULL,
    undone_by   BIGINT,
    error       VARCHAR,
    scoped      BOOLEAN NOT NULL,
    file_name   VARCHAR,               -- with the next two, how `run` knows a file that it has loaded
    file_stat   VARCHAR,
    file_digest VARCHAR,
    pruned      BOOLEAN NOT NULL,      -- some of its observations are dropped, so it cannot be undone
    source      VARCHAR,               -- the database, folder or broker that `run` read
    verified    BIGINT DEFAULT 0,      -- rows that verification compared with the source's
    repaired    BIGINT DEFAULT 0,      -- those of inserted, updated and deleted that only verification found
    file_traits VARCHAR,               -- JSON: how the table's files up to this one were written
    shard       VARCHAR                -- the source that it read, if the table has a `source_column`
);

CREATE TABLE _annals.run_columns (
    table_id  BIGINT NOT NULL,
    run       BIGINT NOT NULL,
    column_id BIGINT NOT NULL,
    position  BIGINT NOT NULL,
    type      VARCHAR NOT NULL,        -- what this run's values alone need, so that undo can narrow the column
    canonical BOOLEAN NOT NULL,        -- every value was spelt as annals would spell it
    stamp     BOOLEAN NOT NULL         -- the column dated the rows
);

CREATE TABLE _annals.positions (
    table_name   VARCHAR NOT NULL,
    last_load    TIMESTAMPTZ NOT NULL, -- the next window starts here, less the overlap
    current_load TIMESTAMPTZ NOT NULL, -- the source's clock at the start of the last run that committed
    held_by      VARCHAR,              -- what kept last_load behind that clock
    origin       VARCHAR NOT NULL,     -- a digest of what was read; when it differs, the next run reads everything
    cursor       VARCHAR NOT NULL,     -- JSON: open transactions, the place in a log or a topic, where verification stands
    shard        VARCHAR
);

-- How far each of a table's sinks has come.
CREATE TABLE _annals.sink_offsets (
    table_id BIGINT NOT NULL,
    sink     VARCHAR NOT NULL,
    sequence BIGINT NOT NULL           -- it has committed the table's changes up to this one
);

-- The databases that each table has been read from. The last row of a table, or of a shard, is its present source.
CREATE TABLE _annals.sources (
    table_name VARCHAR NOT NULL,
    run        BIGINT NOT NULL,        -- the first run that read it
    identity   VARCHAR NOT NULL,       -- JSON: its address, server and database
    shard      VARCHAR
);

-- The change events that are stored, so that one that is delivered again changes nothing. A transaction that may go on in
-- the next input also has a row for each key that it has inserted or deleted.
CREATE TABLE _annals.delivered (
    table_id   BIGINT NOT NULL,
    run        BIGINT NOT NULL,
    stamped_at TIMESTAMPTZ NOT NULL,   -- as the source gave it
    digest     UBIGINT NOT NULL,
    relies     BOOLEAN NOT NULL,       -- it is a truncate or leaves a value out, so nothing may be put before it
    relies_on  UBIGINT                 -- a digest of the one key for which that holds; NULL if it does for all
);

-- The audit trail: the statements of a source's statement log, or of its binlog.
CREATE TABLE _annals.statements (
    source       VARCHAR NOT NULL,
    fino_id      BIGINT,               -- its number in a statement log
    place        VARCHAR,              -- or its place in a binlog
    exec_time    TIMESTAMPTZ,
    command_type VARCHAR,
    tables       VARCHAR[] NOT NULL,   -- those that it may have written
    sql_fulltext VARCHAR,              -- NULL if it may hold an ignored column's value, or a forgotten key's
    run          BIGINT NOT NULL       -- the run that read it
);

CREATE TABLE _annals.rejects (
    run        BIGINT NOT NULL,
    table_name VARCHAR NOT NULL,
    input      VARCHAR NOT NULL,
    line       BIGINT,
    reason     VARCHAR NOT NULL,
    record     VARCHAR                 -- JSON; NULL if it may hold an ignored or an erased value
);

CREATE TABLE _annals.retired (
    table_name VARCHAR NOT NULL,
    version_id BIGINT NOT NULL,
    successor  BIGINT,
    run        BIGINT NOT NULL
);

-- The segments that were put in place by a later run than the one that observed them.
CREATE TABLE _annals.placed (
    table_id    BIGINT NOT NULL,
    version_id  BIGINT NOT NULL,
    observed_at TIMESTAMPTZ NOT NULL,
    run         BIGINT NOT NULL
);

-- Each batch of a run but its last, which the ledger has.
CREATE TABLE _annals.batches (
    table_id    BIGINT NOT NULL,
    run         BIGINT NOT NULL,
    finished_at TIMESTAMPTZ NOT NULL,
    newest      TIMESTAMPTZ NOT NULL   -- the run's later batches are all after this
);

-- The load times for which T_known_at has no answer.
CREATE TABLE _annals.gaps (
    table_id  BIGINT,                  -- NULL for every table
    starts_at TIMESTAMPTZ NOT NULL,
    ends_at   TIMESTAMPTZ NOT NULL,
    reason    VARCHAR NOT NULL
);

CREATE TABLE _annals.forgotten (
    table_id    BIGINT NOT NULL,
    digest      VARCHAR NOT NULL,      -- SHA-256 of the salt and the key
    key_columns VARCHAR                -- JSON: the columns that the key had then; NULL if they are its present ones
);

-- The views that `drop` and `alter` have taken away, so that each sink erases its copy however long it has been down.
CREATE TABLE _annals.dropped (
    table_id   BIGINT NOT NULL,
    table_name VARCHAR NOT NULL,
    view_name  VARCHAR NOT NULL
);

-- What a topic is still to be sent in a shape that its table no longer has. The changes are in outbox_<outbox_id>.
CREATE TABLE _annals.outboxes (
    outbox_id BIGINT NOT NULL,
    table_id  BIGINT NOT NULL,
    sink      VARCHAR NOT NULL,
    shape     VARCHAR NOT NULL         -- JSON: the table's name, the topic, the mode, the columns, the key and the last sequence number
);

-- One row for each stretch of time in which a column was collected. `collected_to` is NULL while it still is.
CREATE VIEW _annals.columns AS
WITH presence AS (
    SELECT t.table_name, c.column_name, c.type, c.role, r.as_of, count(rc.run) > 0 AS collected
    FROM _annals.tables t
    JOIN _annals.stored_columns c ON c.table_id = t.table_id
    JOIN _annals.runs r ON r.table_name = t.table_name AND r.status = 'loaded' AND r.kind IN ('snapshot', 'delta', 'poll', 'log')
    LEFT JOIN _annals.run_columns rc ON rc.run = r.run AND rc.column_id = c.column_id
    GROUP BY t.table_name, c.column_name, c.type, c.role, r.as_of
), turns AS (
    SELECT * FROM presence
    QUALIFY collected IS DISTINCT FROM lag(collected) OVER (PARTITION BY table_name, column_name ORDER BY as_of)
)
SELECT table_name, column_name, type, role, as_of AS collected_from,
       lead(as_of) OVER (PARTITION BY table_name, column_name ORDER BY as_of) AS collected_to
FROM turns
QUALIFY collected;
