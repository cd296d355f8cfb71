//! What a Delta or an Iceberg table has, in a local folder.

use std::fs;

use itertools::Itertools;
use serde_json::json;

use super::{Bucket, FORMATS, Readers, assert_up_to_date, files, has_trace, local_sink};
use crate::project::{Project, skips_long_tests};

fn with_sinks(settings: &str) -> Project {
    let project = Project::new();
    project.write("annals.toml", FORMATS.map(|format| format!("{}{settings}\n", local_sink(format))).join(""));
    project
}

/// Writes a night's file of 200 rows, of which one in fifty changes, and returns its name.
fn night(project: &Project, day: u32) -> String {
    let (name, rows) =
        (format!("2024-01-{day:02}.csv"), (0..200).map(|id| format!("{id},v{}\n", (id + day) / 50)).join(""));
    project.write(&name, format!("id,v\n{rows}"));
    name
}

fn load(project: &Project, day: u32) {
    project.ok(&format!("load t {} --key id", night(project, day)));
}

fn data_files(project: &Project, format: &str) -> Vec<std::path::PathBuf> {
    files(project, &format!("{format}/t/data/*[0-9a-f].parquet"))
}

#[test]
fn every_type_survives_and_no_statistic_hides_a_row() {
    let Some(readers) = Readers::start() else { return };
    let (project, bucket) = (&with_sinks(""), Bucket::new());
    if let Some(bucket) = &bucket {
        let remote = FORMATS.map(|format| bucket.sink(format).replace("[sinks.", "[sinks.remote-")).join("");
        project.write("annals.toml", fs::read_to_string(project.path("annals.toml")).unwrap() + &remote);
    }
    let columns = [
        ("BOOLEAN", "false", "true"),
        ("TINYINT", "-128", "127"),
        ("USMALLINT", "0", "65535"),
        ("UINTEGER", "0", "4294967295"),
        ("BIGINT", "-9223372036854775808", "9223372036854775807"),
        ("UBIGINT", "0", "18446744073709551615"),
        ("FLOAT", "-0.5", "nan"),
        ("DOUBLE", "-inf", "1e300"),
        ("DECIMAL(5, 2)", "-999.99", "0.01"),
        ("DECIMAL(18, 2)", "-0.05", "9999999999999999.99"),
        ("DECIMAL(38, 3)", "-1", "99999999999999999999999999999999999.999"),
        ("DATE", "1901-01-01", "2200-12-31"),
        ("TIMESTAMP", "1969-12-31 23:59:59.999999", "2200-01-01 00:00:00.000001"),
        ("TIMESTAMPTZ", "1969-12-31 23:59:59.999999+00", "2024-01-01 00:00:00.000501+00"),
        ("TIME", "00:00:00", "23:59:59.999999"),
        ("TIMESTAMP_NS", "1970-01-01", "2024-01-01 00:00:00.000000001"),
        ("UUID", "00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"),
        ("JSON", "[]", "{\"a\":1}"),
        ("VARCHAR", "", &"ÿ\"".repeat(60)),
        ("BLOB", "", "ab"),
    ];
    let values = columns
        .iter()
        .enumerate()
        .map(|(at, (kind, low, high))| format!("CAST(['{low}', '{high}'][id] AS {kind}) AS c{at}"));
    project.write("seed.csv", "id\n1\n").ok("load seed seed.csv --key id");
    project.query(&format!(
        "COPY (SELECT id, {}, id AS \"a b,c=(d)\" FROM range(1, 4) r(id)) TO '2024-01-01.parquet'",
        values.format(", ")
    ));
    project.ok("load t 2024-01-01.parquet --key id");
    readers.compare_local(project, &["t"]);
    if let Some(bucket) = &bucket {
        FORMATS.iter().for_each(|format| readers.compare(project, format, &bucket.url(format), &["t"]));
    }
    let conditions = [
        "c1 = -128",
        "c3 = 4294967295",
        "c4 > 9223372036854775806",
        "c8 = -999.99",
        "c9 = -0.05",
        "c11 = '2200-12-31'",
        "c12 > '2200-01-01T00:00:00'",
        "c13 > '2024-01-01T00:00:00.000500+00:00'",
        "c13 < '1970-01-01T00:00:00+00:00'",
        &format!("c18 = '{}'", columns[18].2),
        "c18 = ''",
        "c0 IS NULL",
        "valid_to IS NULL",
        "id > 3",
    ];
    for format in FORMATS {
        readers.call(json!([
            "compare_where",
            project.path("warehouse.duckdb"),
            format,
            project.path(format),
            "t",
            conditions
        ]));
    }
}

#[test]
fn a_night_writes_its_changes_and_an_added_column_rewrites_no_file() {
    let project = &with_sinks("");
    load(project, 1);
    let first = FORMATS.map(|format| data_files(project, format));
    load(project, 2);
    let wider =
        fs::read_to_string(project.path("2024-01-02.csv")).unwrap().replace('\n', ",\n").replacen("v,", "v,w", 1);
    project.write("2024-01-03.csv", wider).ok("load t 2024-01-03.csv");
    // Neither a quiet night nor a dry run commits.
    project.ok("load t 2024-01-03.csv --as-of 2024-01-04");
    project.ok(&format!("load t {} --dry-run", night(project, 5)));
    for (format, first) in FORMATS.iter().zip(first) {
        let rows = project.query(&format!("SELECT count(*) FROM '{format}/t/data/*[0-9a-f].parquet'"));
        assert_eq!((rows.as_str(), first[0].exists()), ("208", true));
    }
    assert_eq!(files(project, "delta/t/_delta_log/*").len(), 3);
    assert_eq!(fs::read_to_string(project.path("iceberg/t/metadata/version-hint.text")).unwrap(), "3");
    Readers::start().inspect(|readers| readers.compare_local(project, &["t"]));
}

#[test]
fn a_first_version_that_an_undo_has_reopened_is_not_written_twice() {
    let project = &with_sinks("");
    let load = |day: u8, value: &str| {
        project.write("t.csv", format!("id,v\n1,{value}\n"));
        project.ok(&format!("load t t.csv --key id --strategy change-table --as-of 2024-01-0{day}"));
    };
    load(1, "a");
    load(2, "b");
    project.ok("undo 2 --yes");
    load(3, "c");
    assert_up_to_date(project);
}

#[test]
fn files_are_compacted_and_old_ones_expire() {
    let Some(readers) = Readers::start().filter(|_| !skips_long_tests()) else { return };
    let (brief, lasting) = (&with_sinks("keep = '0s'"), &with_sinks(""));
    for day in 1..=25 {
        [brief, lasting].into_iter().for_each(|project| load(project, day));
    }
    for format in FORMATS {
        let versions = readers.call(json!(["count_versions", format, lasting.path(format).join("t")]));
        assert_eq!(versions, json!((0..25).map(|nights| 200 + 4 * nights).collect_vec()));
        assert!(data_files(brief, format).len() < 15 && data_files(lasting, format).len() > 45);
    }
    assert_eq!(readers.call(json!(["count_versions", "iceberg", brief.path("iceberg/t")])), json!([292, 296]));
    assert_eq!(files(brief, "delta/t/_delta_log/0*").len(), 6, "a checkpoint, and the commits from it on");
    [brief, lasting].into_iter().for_each(|project| readers.compare_local(project, &["t"]));
}

#[test]
fn rewriting_serves_a_reader_that_lacks_deletion_vectors() {
    let project = &with_sinks("");
    [1, 2].into_iter().for_each(|day| load(project, day));
    assert_eq!(["delta/t/*.bin", "iceberg/t/data/*-deletes.parquet"].map(|marks| files(project, marks).len()), [1, 1]);
    project.write("annals.toml", FORMATS.map(|format| local_sink(format) + "deletes = 'rewrite'\n").join(""));
    [3, 4].into_iter().for_each(|day| load(project, day));
    assert_eq!(["delta/t/*.bin", "iceberg/t/data/*-deletes.parquet"].map(|marks| files(project, marks).len()), [0, 0]);
    let by_pyarrow = project.python("import deltalake, os; print(deltalake.DeltaTable('delta/t').to_pyarrow_table().num_rows, flush=True); os._exit(0)");
    by_pyarrow.inspect(|rows| assert_eq!(rows, "212\n"));
    Readers::start().inspect(|readers| readers.compare_local(project, &["t"]));
}

#[test]
fn a_sink_has_the_tables_that_it_lists_or_that_name_it_and_erasures_reach_those_that_it_had() {
    let project = &Project::new();
    project.write("2024-01-01.csv", "id,v,w\n1,zz-key,a\n2,b,zz-column\n3,c,a\n");
    for table in ["sales_eu", "Sales_us", "named", "other"] {
        project.ok(&format!("load {table} 2024-01-01.csv --key id"));
    }
    for format in ["delta", "parquet"] {
        let config = format!("[sinks.lake]\npath = '{format}'\nformat = '{format}'\ntables = ['sales_*']\n");
        project
            .write("annals.toml", format!("{config}[tables.named]\nsink = 'lake'"))
            .ok("publish")
            .expect(0, "lake is up to date");
        let tables = ["sales_eu", "Sales_us", "named", "other"].map(|table| project.path(format).join(table).exists());
        assert_eq!(tables, [true, true, true, false]);
        assert!(!has_trace(project, format, "other") && !project.path("published").exists());
    }
    project.write("annals.toml", ["delta", "parquet"].map(|it| local_sink(it).replace("'*'", "'other'")).join(""));
    project.ok("load foreign 2024-01-01.csv --key id");
    project.write("delta/foreign/mine.csv", "x").ok("forget foreign 1 --yes");
    project.ok("forget named 1 --yes");
    project.ok("alter named --drop-column w --yes");
    assert!(!has_trace(project, "delta/named", "zz-") && has_trace(project, "delta/sales_eu", "zz-"));
    assert!(!project.path("parquet/named").exists());
    assert_eq!(project.query("SELECT count(*) FROM _annals.sink_offsets"), "0", "nothing is queued for a lake");
}

#[test]
fn a_lake_goes_back_only_with_a_restore_or_when_it_is_told_to() {
    let project = &with_sinks("");
    let readers = Readers::start();
    let compare = || readers.iter().for_each(|readers| readers.compare_local(project, &["t"]));
    load(project, 1);
    project.ok("backup backup.duckdb");
    load(project, 2);
    project.write("alone.toml", "").ok("restore backup.duckdb --yes --config alone.toml");
    load(project, 9);
    compare();

    fs::copy(project.path("backup.duckdb"), project.path("warehouse.duckdb")).unwrap();
    project.run("publish").expect(2, "has runs which this one lacks");
    project.run("load t 2024-01-02.csv").expect(2, "annals publish --replace");
    project.ok("publish --replace");
    compare();

    fs::remove_file(project.path("warehouse.duckdb")).unwrap();
    project.run("load t 2024-01-09.csv --key id").expect(2, "written by another warehouse");
    project.ok("publish --replace");
    compare();
}

#[test]
fn a_table_that_has_lost_a_file_or_has_moved_is_written_anew() {
    let project = &with_sinks("");
    [1, 2].into_iter().for_each(|day| load(project, day));
    fs::remove_file(&data_files(project, "delta")[0]).unwrap();
    fs::rename(project.path("iceberg"), project.path("moved")).unwrap();
    project.write(
        "annals.toml",
        local_sink("delta") + &local_sink("iceberg").replace("path = 'iceberg'", "path = 'x/../moved'"),
    );
    fs::create_dir(project.path("x")).unwrap();
    load(project, 2);
    let Some(readers) = Readers::start() else { return };
    readers.compare(project, "delta", project.path("delta").to_str().unwrap(), &["t"]);
    readers.compare(project, "iceberg", project.path("moved").to_str().unwrap(), &["t"]);
}

#[test]
fn what_another_tool_has_written_is_left_alone() {
    let project = &Project::new();
    let file = night(project, 1);
    for format in FORMATS {
        project.write("annals.toml", local_sink(format)).write(&format!("{format}/t/mine.csv"), "x");
        project.run(&format!("load t {file} --key id")).expect(2, "has the file mine.csv");
        fs::remove_file(project.path(&format!("{format}/t/mine.csv"))).unwrap();
        project.ok("publish");
    }
    project
        .write("annals.toml", local_sink("delta").replace("path = 'delta'", "path = 'iceberg'"))
        .run("publish")
        .expect(2, "no part of such a table");

    let commit = |number: u8, actions: &str| project.write(&format!("delta/t/_delta_log/{number:020}.json"), actions);
    commit(1, "{\"commitInfo\": {\"operation\": \"VACUUM END\"}}\n").write("annals.toml", local_sink("delta"));
    load(project, 2);
    commit(3, "{\"commitInfo\": {}}\n{\"remove\": {\"path\": \"x\"}}\n")
        .run("publish")
        .expect(2, "another tool has made or changed");
}

#[test]
fn a_wrong_sink_is_refused_with_the_way_out() {
    let project = &Project::new();
    load(project, 1);
    for (settings, said) in [
        ("path = 'lake'", "format = \"delta\""),
        ("url = 's3://bucket/x'\ntables = ['t']", "format = \"delta\""),
        ("format = 'delta'", "either url or path"),
        ("url = 'lake'\nformat = 'delta'", "or set path"),
        ("url = 'hdfs://host/x'\nformat = 'delta'", "s3://bucket/path"),
        ("url = 's3://me:hunter2@bucket/x'\nformat = 'delta'", "Keys go under options"),
        ("url = 's3://bucket/x'\nformat = 'delta'\noptions = { regoin = 'eu' }", "regoin is no option"),
        ("path = 'lake'\nformat = 'delta'\ncatalog = { url = 'x', namespace = 'y' }", "a catalog is for Iceberg"),
        ("path = 'lake'\nformat = 'iceberg'\ncatalog = { url = 'x', namespace = 'y' }", "https://host/path"),
        ("path = 'lake'\nformat = 'parquet'\ndeletes = 'mark'", "for Delta and Iceberg"),
        ("path = 'lake'\nformat = 'delta'\nkeep = 'long'", "30s, 5m"),
    ] {
        let outcome = project.write("annals.toml", format!("[sinks.lake]\n{settings}")).run("publish").expect(2, said);
        assert!(!outcome.stderr.contains("hunter2") && !project.path("lake").exists());
    }
}
