//! A Spark that is missing, fails or is killed changes nothing.

use std::process::{Command, Stdio};

use itertools::Itertools;
use serde_json::json;

use super::storage::assert_published_as_queried;
use super::{Twins, contents};
use crate::project::{Outcome, Project};

#[test]
fn what_spark_lacks_is_refused_when_the_config_is_read() {
    let project = Project::new();
    for (lines, said) in [
        ("strategy = 'change-table'", "the change-table strategy"),
        ("strategy = 'new-column'", "the new-column strategy"),
        ("capture = 'timestamp'\nupdated = 'u'", "timestamp capture"),
        ("format = 'xlsx'", "the format xlsx"),
        ("types = { id = 'uuid' }", "the type uuid"),
        ("encoding = 'gbk'", "encoding"),
        ("date_format = '%d/%m/%Y'", "date_format"),
        ("format = 'text'", "the format text"),
        ("quote = ''", "quote"),
        ("escape = '!'", "escape"),
        ("null = ['-']", "null"),
        ("header = ['id']", "header"),
        ("skip_footer = 1", "skip_footer"),
        ("sink = 'out'", "a sink that is no lake"),
        ("[sources.db]\nurl = 'sqlite://shop.db'", "a source with a url"),
        ("[spark]\nstorage = 's3a://lake/t'", "storage is a URL"),
        ("[spark]\nsubmit = ['spark-submit', '--deploy-mode', 'cluster']", "deploy mode is cluster"),
        ("[spark.conf]\nspark.submit.deployMode = 'cluster'", "deploy mode is cluster"),
    ] {
        project.write("annals.toml", format!("[tables.t]\nengine = 'spark'\n{lines}")).run("status").expect(2, said);
    }
}

#[test]
fn without_spark_a_table_stays_as_it_is() {
    let project = Project::new();
    project
        .write("2024-01-10.csv", "id,v\n1,A\n")
        .write("2024-01-20.csv", "id,v\n1,B\n")
        .ok("load t 2024-01-10.csv --key id");
    let before = contents(&project);
    project.write("annals.toml", "[spark]\nsubmit = 'bin/spark-submit'");
    project
        .run("load t 2024-01-20.csv --engine spark")
        .expect(1, "cannot start Spark with")
        .expect(1, "pip install pyspark");
    assert_eq!(contents(&project), before);
    assert_eq!(project.json("load t 2024-01-20.csv")["runs"][0]["updated"], 1);
}

/// With an application of its own, as a user has.
fn submitting(project: &Project, conf: &str) {
    let spark =
        "master = 'local-cluster[2,1,1024]'\n[spark.conf]\nspark.ui.enabled = false\nspark.sql.shuffle.partitions = 2";
    project.write("annals.toml", format!("[tables.t]\nengine = 'spark'\nkey = ['id']\n[spark]\n{spark}\n{conf}"));
}

fn snapshot(version: u32) -> String {
    let rows = (version..50_000 + version).map(|id| format!("{id},v{}\n", id % 9 * version));
    format!("id,v\n{}", rows.format(""))
}

#[test]
#[ignore = "needs Spark"]
fn a_run_that_fails_or_is_killed_changes_nothing_and_can_be_repeated() {
    let twins = Twins::new("key = ['id']");
    let project = &twins.spark;
    twins
        .write("2024-01-10.csv", snapshot(1))
        .write("2024-02-10.csv", snapshot(2))
        .write("2024-03-10.csv", "id,v\n3,A\n");
    twins.run("load t 2024-01-10.csv").expect(0, "");
    let (shared, before) = (std::fs::read(project.path("annals.toml")).unwrap(), contents(project));
    let is_unchanged = || {
        assert!(contents(project) == before);
        assert_published_as_queried(project, "warehouse.spark");
    };
    let load = "load t 2024-02-10.csv";

    submitting(project, "");
    project.run(&format!("JAVA_HOME=/nowhere {load}")).expect(1, "/nowhere/bin/java").expect(1, "Java 17");
    submitting(project, "spark.sql.parquet.compression.codec = 'lzo'");
    project.run(load).expect(1, "Spark's job failed").expect(1, "Lzo");
    is_unchanged();

    // Only a write of closed versions has folders of months, and Spark's own writes are under _temporary.
    submitting(project, &format!("spark.app.name = {}", json!(project.path(""))));
    let mut running = project.command(load).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let writing = project.path("warehouse.spark/_annals/*/work-*/*/_temporary/**/_annals_month=*");
    while glob::glob(writing.to_str().unwrap()).unwrap().flatten().next().is_none() {
        assert!(running.try_wait().unwrap().is_none(), "it ended before its write was seen");
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    let driver = format!("spark.app.name={}", project.path("").display());
    assert!(Command::new("pkill").args(["-KILL", "-f", &driver]).status().unwrap().success());
    Outcome::from(running.wait_with_output().unwrap()).expect(1, "Spark's job failed");
    is_unchanged();

    project.write("annals.toml", shared);
    for failpoint in ["public-written", "before-commit"] {
        assert_eq!(project.run(&format!("ANNALS_FAILPOINT={failpoint} {load}")).code, None);
        is_unchanged();
    }
    assert_eq!(project.run(&format!("ANNALS_FAILPOINT=after-commit {load}")).code, None);
    assert_eq!(project.json(load)["runs"][0]["status"], "skipped");
    twins.duckdb.ok(load);
    assert!(contents(project) == contents(&twins.duckdb));
    assert_published_as_queried(project, "warehouse.spark");
    assert_eq!(glob::glob(project.path("warehouse.spark/_annals/*/work-*").to_str().unwrap()).unwrap().count(), 0);
    project.run("load t 2024-03-10.csv").expect(3, "would end 49999 of 50000 live keys");
}
