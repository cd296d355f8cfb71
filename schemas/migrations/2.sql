-- From format 1 to 2. ../warehouse.sql describes the result.
ALTER TABLE _annals.runs ADD source VARCHAR;
ALTER TABLE _annals.runs ADD verified BIGINT DEFAULT 0;
ALTER TABLE _annals.runs ADD repaired BIGINT DEFAULT 0;
ALTER TABLE _annals.runs ADD file_traits VARCHAR;
CREATE TABLE _annals.sources (table_name VARCHAR NOT NULL, run BIGINT NOT NULL, identity VARCHAR NOT NULL);
ALTER TABLE _annals.delivered ADD relies_on UBIGINT;
ALTER TABLE _annals.tables ADD left_out VARCHAR DEFAULT '{}';
ALTER TABLE _annals.format ADD purge_due BOOLEAN;
UPDATE _annals.format SET purge_due = EXISTS (FROM _annals.runs WHERE kind IN ('forget', 'prune'));
ALTER TABLE _annals.tables ADD last_change BIGINT;
CREATE TABLE _annals.sink_offsets (table_id BIGINT NOT NULL, sink VARCHAR NOT NULL, sequence BIGINT NOT NULL);
ALTER TABLE _annals.format ADD restored_at TIMESTAMPTZ;
ALTER TABLE _annals.tables ADD restatements BIGINT DEFAULT 1;
