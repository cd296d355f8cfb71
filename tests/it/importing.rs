//! `import`, on the tables in fixtures/imports that dbt, dlt and SQLMesh wrote.

use std::fs;

use serde_json::json;

use crate::database::Source;
use crate::project::{Project, counts, in_repository, listed};

fn fixtures() -> Project {
    let project = Project::new();
    for path in listed(&in_repository("fixtures/imports")) {
        project.write(path.file_name().unwrap().to_str().unwrap(), fs::read(&path).unwrap());
    }
    project
}

/// Writes a query's rows as `rows.parquet`.
fn with_rows(query: &str) -> Project {
    let project = Project::new();
    project.write("seed.csv", "id\n1\n").ok("load seed seed.csv --key id");
    project.query(&format!("COPY ({query}) TO 'rows.parquet'"));
    project
}

#[test]
fn each_tools_history_is_kept_and_the_next_load_continues_it() {
    for (file, layout, prefix) in
        [("dbt", "dbt", "dbt_"), ("dbt-markers", "dbt", "dbt_"), ("dlt", "dlt", "_dlt_"), ("sqlmesh", "sqlmesh", "")]
    {
        let project = fixtures();
        let import = format!("import t --from {file}.parquet --layout {layout} --key CustomerId");
        assert_eq!(counts(&project.json(&import)), json!([6, 2, 2]), "{file}");
        let live = if file == "dbt-markers" { "dbt_is_deleted = 'False'" } else { "true" };
        let theirs = format!(
            "SELECT COLUMNS('(?i)id$|name|city|balance|joined'), {prefix}valid_from::TIMESTAMPTZ, nullif({prefix}valid_to, '9999-12-31')::TIMESTAMPTZ
             FROM (SELECT COLUMNS(lambda c: c NOT IN ('dbt_scd_id', '_dlt_id', '_dlt_load_id')) FROM '{file}.parquet') WHERE {live} ORDER BY ALL"
        );
        assert_eq!(
            project.query("SELECT * EXCLUDE (is_current, version_id) FROM t ORDER BY ALL"),
            project.query(&theirs),
            "{file}"
        );
        assert_eq!(project.json(&import)["runs"][0]["status"], "skipped");

        let next = project.json("load t customers-3.csv");
        assert_eq!(json!([counts(&next), next["runs"][0]["warnings"]]), json!([[0, 0, 0], []]), "{file}");
        assert_eq!(counts(&project.json("load t customers-2.csv")), json!([1, 1, 1]), "{file}");
        project.ok("check");
    }
}

#[test]
fn a_configured_table_goes_on_from_dlts_respelt_columns() {
    let project = fixtures();
    project.write("annals.toml", "[sources.files]\npath = '.'\n[tables.t]\nfrom = 'customers-3.csv'\nkey = ['CustomerId']\nignore = ['JoinedOn']\noverwrite = ['FullName']");
    project.ok("import t --from dlt.parquet --layout dlt");
    assert_eq!(counts(&project.json("run")), json!([0, 0, 0]));
    assert!(project.csv("show t").starts_with("customer_id,full_name,city,balance\n"));
}

#[test]
fn duplicate_open_rows_that_dbt_left_are_reported_and_repaired() {
    let project = fixtures();
    let import = "import t --from dbt-duplicates.parquet --layout dbt --key CustomerId";
    let refused = project.run(import).expect(3, "a duplicate open row");
    assert!(refused.stderr.contains("CustomerId=1 from") && refused.stderr.contains("--repair"));
    assert!(!project.path("warehouse.duckdb").exists());
    project.run(&format!("{import} --repair")).expect(0, "kept in _annals.rejects");
    project.ok("check");
    assert_eq!(
        project.query("SELECT read, rejected > 0, rejected = (SELECT count(*) FROM _annals.rejects) FROM _annals.runs"),
        project.query("SELECT count(*), true, true FROM 'dbt-duplicates.parquet'")
    );
    project.ok("undo 1 --yes");
    assert_eq!(project.query("SELECT count(*) FROM t"), "0");
}

#[test]
fn named_columns_in_a_zone_with_every_kind_of_fault() {
    let project = with_rows(
        "FROM (VALUES (1, 'a', '2024-01-01', '2024-03-01'), (1, 'b', '2024-02-01', NULL), (2, 'c', '2024-02-01', '2024-01-01'),
                      (NULL, 'd', '2024-01-01', NULL), (3, 'e', NULL, NULL), (4, 'f', '2024-01-01', '2024-01-01'),
                      (5, 'g', '2024-01-01T00:00:00Z', '2024-01-02')) t(id, v, since, until)",
    );
    let import = "import t --from rows.parquet --key id --valid-from since --valid-to until --timezone Asia/Tokyo";
    let said = project.run(import).expect(3, "not a sound history").stderr;
    for fault in [
        "overlaps the next, 1 time (such as id=1",
        "ends before it starts",
        "without a key",
        "without a start",
        "ends as it starts",
    ] {
        assert!(said.contains(fault), "{fault}: {said}");
    }
    project.ok(&format!("{import} --repair"));
    assert_eq!(
        project.query("SELECT v, valid_from, valid_to FROM t ORDER BY v"),
        "a,2023-12-31 15:00:00+00,2024-01-31 15:00:00+00\nb,2024-01-31 15:00:00+00,\ng,2024-01-01 00:00:00+00,2024-01-01 15:00:00+00"
    );
    assert_eq!(project.query("SELECT string_agg(record ->> 'v', '' ORDER BY line) FROM _annals.rejects"), "cdef");
    project.run("import u --from rows.parquet --key id").expect(2, "--layout");
    project.run("import u --from rows.parquet --key id --layout dbt").expect(2, "no column dbt_valid_from");
    project.run("import u --from rows.parquet --layout sqlmesh").expect(2, "--key, from: id, v");
    project.run("import u --from rows.parquet --key id --valid-from v --valid-to until").expect(3, "must hold times");
    project.run("import u --from seed.csv --key id --layout dbt").expect(2, "a DuckDB database");
}

#[test]
fn a_table_is_found_in_a_database_even_the_warehouse_itself() {
    let project = fixtures();
    let tables = "CREATE SCHEMA snapshots; CREATE TABLE snapshots.t AS FROM 'dbt.parquet'; CREATE TABLE snapshots.u AS FROM 'dbt-markers.parquet'";
    if project.python(&format!("import duckdb; duckdb.connect('warehouse.duckdb').sql({tables:?})")).is_none() {
        return;
    }
    let import =
        |table: &str| project.run(&format!("import {table} --from warehouse.duckdb --layout dbt --key CustomerId"));
    import("t").expect(0, "");
    import("v").expect(2, "--from-table: snapshots.t, snapshots.u");
    import("v --from-table snapshots.u --strategy history-table").expect(0, "");
    assert_eq!(project.query("SELECT count(*) FROM main.t, v_history"), "64");
}

#[test]
fn a_polled_table_goes_on_from_its_import() {
    let project = Source::sqlite();
    project.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, price NUMERIC(9,2), at TIMESTAMP);
         INSERT INTO t VALUES (1, 2.5, '2024-02-01 10:00:00'), (2, 4, '2024-03-01 10:00:00')",
    );
    project.configure("[tables.t]\nkey = ['id']\ncapture = 'timestamp'\nupdated = 'at'");
    project.write("seed.csv", "id\n1\n").ok("load seed seed.csv --key id");
    project.query(
        "COPY (SELECT id, price::DOUBLE AS price, since::TIMESTAMP AS \"at\", since::TIMESTAMP AS dbt_valid_from, until::TIMESTAMP AS dbt_valid_to
               FROM (VALUES (1, 2, '2024-01-01 10:00', '2024-02-01 10:00'), (1, 2.5, '2024-02-01 10:00', NULL),
                            (2, 3, '2024-01-01 10:00', NULL), (3, 3, '2024-01-01 10:00', NULL)) t(id, price, since, until)) TO 'rows.parquet'",
    );
    project.ok("import t --from rows.parquet --layout dbt");
    assert_eq!(counts(&project.json("run")), json!([0, 1, 1]));
    assert_eq!(
        project.query("SELECT id, price, valid_from::DATE FROM t ORDER BY ALL"),
        "1,2,2024-01-01\n1,2.5,2024-02-01\n2,3,2024-01-01\n2,4,2024-03-01\n3,3,2024-01-01"
    );
}
