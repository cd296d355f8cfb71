//! The files of a table on Spark, the commands that read them, and moving a table between the engines.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{Twins, contents, shared_cluster};
use crate::lake::{Readers, local_sink};
use crate::project::{Project, counts, listed};

/// Each public folder holds just what the view of its name does.
#[track_caller]
pub(super) fn assert_published_as_queried(project: &Project, storage: &str) {
    let folders = listed(&project.path(storage));
    let views: Vec<_> = folders
        .iter()
        .map(|folder| folder.file_name().unwrap().to_str().unwrap())
        .filter(|name| *name != "_annals")
        .collect();
    assert!(!views.is_empty());
    for view in views {
        let rows = |from: &str| project.json(&format!("sql \"FROM {from} ORDER BY ALL\""));
        assert_eq!(rows(&format!("'{storage}/{view}/**/*.parquet'")), rows(view));
    }
}

/// By partition.
fn inodes(project: &Project, folder: &str) -> BTreeMap<String, Vec<u64>> {
    let of = |partition: std::path::PathBuf| {
        (
            partition.file_name().unwrap().to_str().unwrap().into(),
            listed(&partition).iter().map(|file| file.metadata().unwrap().ino()).collect(),
        )
    };
    listed(&project.path(folder)).into_iter().map(of).collect()
}

fn with_months(twins: &Twins) {
    twins.write("2024-01-10.csv", "id,v\n1,A\n2,X\n3,P\n").write("2024-02-10.csv", "id,v\n1,B\n2,X\n3,P\n");
    twins.write("2024-03-10.csv", "id,v\n1,B\n2,Y\n").write("2024-04-10.csv", "id,v\n1,B\n2,Y\n");
}

#[test]
#[ignore = "needs Spark"]
fn only_what_changed_is_written_and_every_command_reads_it() {
    let twins = Twins::new("key = ['id']\nstrategy = 'history-table'");
    let project = &twins.spark;
    with_months(&twins);
    twins.run("load t 2024-01-10.csv 2024-02-10.csv").expect(0, "");
    let february = inodes(project, "warehouse.spark/t_history");
    twins.run("load t 2024-03-10.csv").expect(0, "");
    let march = inodes(project, "warehouse.spark/t_history");
    assert_eq!(Vec::from_iter(march.keys()), ["2024-02", "2024-03", "current"]);
    assert!(march["2024-02"] == february["2024-02"] && march["current"] != february["current"]);
    twins.run("load t 2024-04-10.csv").expect(0, "");
    assert_eq!(inodes(project, "warehouse.spark/t_history"), march);
    assert_published_as_queried(project, "warehouse.spark");
    let script = "import pyarrow.parquet as p; print(p.read_table('warehouse.spark/t_history').num_rows)";
    assert!(project.python(script).is_none_or(|rows| rows == "5\n"));

    for command in
        ["show t", "show t --as-of 2024-01-15", "changes t --run 3", "check", "prune t --before 2024-02-20 --yes"]
    {
        twins.run(command).expect(0, "");
    }
    assert_eq!(Vec::from_iter(inodes(project, "warehouse.spark/t_history").keys()), ["2024-03", "current"]);
    assert_eq!(project.json("history t 2").as_array().unwrap().len(), 2);
    for command in ["status", "runs", "report", "publish"] {
        project.ok(command);
    }
    project.run("backup copy.duckdb").expect(0, "its rows are not in the backup");
    project.run("forget t 1 --yes").expect(2, "does not support forget");

    let holder = duckdb::Connection::open(project.path("warehouse.duckdb")).unwrap();
    assert_eq!(project.run("show t --output csv").expect(0, "the published copy").stdout, "id,v\n1,B\n2,Y\n");
    drop(holder);
}

#[test]
#[ignore = "needs Spark"]
fn a_table_moves_to_spark_and_back_with_its_history() {
    let twins = Twins::new("key = ['id']");
    let project = &twins.spark;
    let configure =
        |more: &str| project.write("annals.toml", format!("{}{more}\n[tables.t]\nkey = ['id']", shared_cluster()));
    let both = |line: &str, engine: &str| {
        assert_eq!(project.csv(&format!("{line} {engine}")), twins.duckdb.csv(line));
        assert_eq!(contents(project), contents(&twins.duckdb));
    };
    let is_on_spark = || project.query("SELECT generation IS NOT NULL FROM _annals.tables") == "true";
    configure("");
    with_months(&twins);
    both("load t 2024-01-10.csv 2024-03-10.csv", "");
    let ids = project.query("SELECT version_id, id, valid_from FROM t ORDER BY 1");

    both("load t 2024-02-10.csv --dry-run", "--engine spark");
    assert!(!is_on_spark());
    both("load t 2024-03-10.csv", "--engine spark");
    assert!(is_on_spark());
    assert_eq!(project.query("SELECT version_id, id, valid_from FROM t ORDER BY 1"), ids);
    fs::copy(project.path("warehouse.duckdb"), project.path("earlier.duckdb")).unwrap();

    fs::rename(project.path("warehouse.spark"), project.path("it's 湖 %20")).unwrap();
    project.run("load t 2024-02-10.csv").expect(1, "set storage under [spark]");
    twins.duckdb.run("load t 2024-02-10.csv --format parquet").expect(3, "");
    configure("storage = \"it's 湖 %20\"");
    both("load t 2024-02-10.csv", "");
    project.run("load t 2024-04-10.csv --warehouse earlier.duckdb").expect(1, "another copy of it has loaded since");

    both("load t 2024-04-10.csv", "--engine duckdb");
    assert!(!is_on_spark());
    assert_eq!(glob::glob(project.path("it*/**/*.parquet").to_str().unwrap()).unwrap().count(), 0);
    both("undo 4 --yes", "");
    project.ok("check");
}

#[test]
#[ignore = "needs Spark"]
fn run_takes_each_folder_of_parts_once() {
    let project = Project::new();
    let table = "[sources.lake]\npath = 'exports'\n[tables.t]\nengine = 'spark'\nkey = ['id']";
    project.write("annals.toml", format!("{}{table}", shared_cluster()));
    for (name, rows) in
        [("01-10/part-0.csv", "1,A\n"), ("01-10/part-1.csv", "2,X\n"), ("01-20/part [0].csv", "2,Y\n1,A\n")]
    {
        project.write(&format!("exports/t/2024-{name}"), format!("id,v\n{rows}"));
    }
    project.write("exports/t/2024-01-10/_SUCCESS", "").write("exports/t/2024-01-20/_SUCCESS", "");
    assert_eq!(counts(&project.json("run")), json!([2, 0, 0]));
    assert_eq!(project.query("SELECT string_agg(v, '' ORDER BY id, valid_from) FROM t"), "AXY");
    assert_eq!(project.json("run")["runs"][0]["status"], "skipped");

    project
        .write("exports/t/2024-01-30/part-0.csv", "id,v\n1,A\n")
        .write("exports/t/2024-01-30/_temporary/0/part-1.csv", "");
    project.run("run").expect(3, "is still being written");
    fs::remove_dir_all(project.path("exports/t/2024-01-30/_temporary")).unwrap();
    project
        .write("exports/t/2024-01-30/part-1.csv", "v,id\nY,2\n")
        .write("exports/t/2024-01-30/_SUCCESS", "")
        .run("run")
        .expect(3, "does not have the columns of");
    assert_eq!(counts(&project.json("load u exports/t/2024-01-10 --key id")), json!([2, 0, 0]));
}

#[test]
#[ignore = "needs Spark"]
fn a_table_on_spark_reaches_the_lakes() {
    let twins = Twins::new("key = ['id']\nstrategy = 'history-table'\nsink = 'delta'");
    let (project, readers) = (&twins.spark, Readers::start());
    with_months(&twins);
    let sinks = ["delta", "iceberg", "parquet"].map(local_sink).concat().replacen("tables = ['*']", "", 1);
    project.write("annals.toml", fs::read_to_string(project.path("annals.toml")).unwrap() + "\n" + &sinks);
    for line in ["load t 2024-01-10.csv", "load t 2024-03-10.csv", "load t 2024-02-10.csv", "undo 2 --yes"] {
        project.ok(line);
        readers.iter().for_each(|readers| readers.compare_local(project, &["t", "t_history"]));
        let rows = |from: &str| project.query(&format!("FROM {from} ORDER BY ALL"));
        assert_eq!(rows("'parquet/t_history/*/*.parquet'"), rows("t_history"));
    }
}
