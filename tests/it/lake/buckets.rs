//! URLs in the place of paths.

use std::fs;

use serde_json::Value;

use super::{Bucket, files, has_trace};
use crate::project::{Project, counts, listed};

#[test]
fn a_url_never_becomes_a_local_folder() {
    let project = &Project::new();
    project.write("a.csv", "id\n1\n").ok("load t a.csv --key id");
    let before = listed(&project.path(""));
    for url in ["ftp://host/x.csv", "s3:/bucket/x.csv"] {
        for command in [
            "publish",
            "backup",
            "restore --yes",
            "load t",
            "diff --key id a.csv",
            "show t --to-file",
            "import u --layout dbt --from",
            "forget t --yes --keys-from",
            "report",
        ] {
            project.run(&format!("{command} {url}")).expect(2, "s3://bucket/path");
        }
        for command in ["demo", "man", "load t a.csv --warehouse"] {
            project.run(&format!("{command} {url}")).expect(2, "must be on a local disk");
        }
    }
    assert_eq!(listed(&project.path("")), before);
    project.write("annals.toml", "publish = 'ftp://host/x'").run("load t a.csv").expect(2, "starts with ftp:");
    project
        .write("annals.toml", "[sources.s]\npath = 'ftp://host/x'\n[tables.t]")
        .run("run")
        .expect(2, "starts with ftp:");
}

#[test]
fn a_folder_in_a_bucket_is_read_as_a_local_one_is() {
    let (Some(bucket), local, remote) = (Bucket::new(), &Project::new(), &Project::new()) else { return };
    let tables = "[tables.t]\nkey = ['id']\n[tables.parts]\nkey = ['id']\n";
    local.write("annals.toml", format!("[sources.s]\npath = 'in'\n{tables}"));
    remote.write("annals.toml", format!("[sources.s]\npath = '{}'\n{}\n{tables}", bucket.url("in"), bucket.options()));
    let run = |files: &[(&str, &str)], statuses: &[&str]| {
        let _ = fs::remove_dir_all(remote.path("in"));
        for (name, text) in files {
            local.write(&format!("in/{name}"), text);
            remote.write(&format!("in/{name}"), text);
        }
        bucket.upload(remote, "in");
        fs::remove_dir_all(remote.path("in")).unwrap();
        for project in [local, remote] {
            let report: Value = serde_json::from_str(&project.run("run --output json").stdout).unwrap();
            assert_eq!(
                report["runs"].as_array().unwrap().iter().map(|run| &run["status"]).collect::<Vec<_>>(),
                statuses
            );
        }
        for table in ["t", "parts"] {
            assert_eq!(
                remote.csv(&format!("sql 'SELECT * EXCLUDE (version_id) FROM {table} ORDER BY ALL'")),
                local.csv(&format!("sql 'SELECT * EXCLUDE (version_id) FROM {table} ORDER BY ALL'"))
            );
        }
    };
    let first = [
        ("t_2024-01-02.csv", "id,v\n1,b\n"),
        ("t/é #1 %20 2024-01-01.csv", "id,v\n1,a\n"),
        ("parts/dt=2024-01-01/region=eu/part-0.csv", "id\n1\n"),
        ("parts/dt=2024-01-01/region=us/part-0.csv", "id\n2\n"),
        ("parts/dt=2024-01-01/_SUCCESS", ""),
    ];
    run(&first, &["loaded"; 3]);
    // A bucket's times are whole seconds, and a file whose time and tag stand is not even looked at.
    std::thread::sleep(std::time::Duration::from_secs(1));
    // The same bytes again are no new file, and an export without its marker waits.
    run(&[first[0], ("parts/dt=2024-01-02/region=eu/part-0.csv", "id\n1\n2\n")], &["skipped"; 2]);
    run(&[("parts/dt=2024-01-02/_SUCCESS", ""), ("t_2024-01-02.csv", "id,v\n1,c\n")], &["loaded", "refused"]);
    assert_eq!(remote.query("SELECT input FROM _annals.runs WHERE run = 3"), bucket.url("in/t_2024-01-02.csv"));
}

#[test]
fn each_command_that_takes_a_file_takes_a_url() {
    let (Some(bucket), project) = (Bucket::new(), &Project::new()) else { return };
    let line = |line: &str| format!("{} {}", bucket.environment(), line.replace('@', &bucket.url("")));
    project.write("in/2024-01-01.csv", "id,v\n1,a\n2,b\n").write("in/2024-01-02.csv", "id,v\n1,c\n2,b\n");
    project.write("in/keys.txt", "2\n").write("in/job/part-0.csv", "id,v\n1,x\n").write("in/job/_temporary/0", "x");
    bucket.upload(project, "in");
    assert_eq!(project.json(&line("load t @in/2024-*.csv --key id"))["runs"][1]["updated"], 1);
    project.run(&line("load t @in/2024-01-03.csv")).expect(2, "no such object");
    for unfinished in ["@in/job", "@in/job/part-0.csv"] {
        project.run(&line(&format!("load t {unfinished}"))).expect(3, "still being written");
    }
    project.run(&line("diff @in/2024-01-01.csv @in/2024-01-02.csv --key id")).expect(0, "1 changed");

    project.ok(&line("sql 'SELECT id, v, valid_from, valid_to FROM t' --to-file @out/t.parquet"));
    let imported =
        project.json(&line("import u --from @out/t.parquet --key id --valid-from valid_from --valid-to valid_to"));
    assert_eq!(
        (counts(&imported), &imported["runs"][0]["input"]),
        ([2, 1, 0].into(), &bucket.url("out/t.parquet").into())
    );
    project.ok(&line("report @out/report.html"));

    // It is large enough to be sent in parts.
    project.query(
        "COPY (SELECT id, unhex(sha256(id::TEXT) || sha256('x' || id)) AS v FROM range(300000) r(id)) TO 'big.parquet'",
    );
    project.ok("load big big.parquet --key id");
    project.ok(&line("backup @out/backup.duckdb"));
    project.run(&line("backup @out/backup.duckdb")).expect(2, "exists already");
    project.ok(&line("forget t --keys-from @in/keys.txt --yes"));
    project.ok("load t in/2024-01-01.csv --as-of 2024-01-05");
    project.ok(&line("restore @out/backup.duckdb --yes"));
    assert_eq!(project.query("SELECT *, (SELECT count(*) FROM big) FROM t_current"), "1,c,300000");
    bucket.download(project, "out");
    assert!(
        project.path("out/backup.duckdb").metadata().unwrap().len() > 16 << 20
            && project.path("out/report.html").exists()
    );

    let refused =
        project.run(&line("AWS_SECRET_ACCESS_KEY=wr0ng AWS_SESSION_TOKEN=wr0ng publish @out")).expect(1, "the keys");
    assert!(!refused.stderr.contains("wr0ng"));
}

#[test]
fn a_copy_in_a_bucket_is_switched_by_its_manifest_and_forget_reaches_it() {
    let (Some(bucket), project) = (Bucket::new(), &Project::new()) else { return };
    let run = |line: &str| project.run(&format!("{} {}", bucket.environment(), line.replace('@', &bucket.url("out"))));
    let published = || {
        bucket.download(project, "out");
        let script = "import duckdb, json, pyarrow.parquet as pq\n\
            listed = ['out/' + file['path'] for file in json.load(open('out/manifest.json'))['tables']['t']['files']]\n\
            db = duckdb.connect('out/history.duckdb', read_only=True); db.sql(\"SET VARIABLE annals_folder = 'out'\")\n\
            assert db.sql('FROM t').shape[0] == pq.read_table(listed).num_rows\n\
            print(*sorted(pq.read_table(listed)['v'].to_pylist()), end='')";
        project.python(script).unwrap()
    };
    for (month, value) in (1..).zip(["a", "b", "c", "d"]) {
        project
            .write("t.csv", format!("id,v\n1,{value}\n2,zz-secret\n"))
            .ok(&format!("load t t.csv --key id --as-of 2024-0{month}-01"));
        assert_eq!(run("ANNALS_FAILPOINT=generation-written publish @").code, None);
        run("publish @").expect(0, &format!("is at generation {month}"));
    }
    assert_eq!(published(), "a b c d zz-secret");
    let kept = ["current", "2024-*"].map(|partition| files(project, &format!("out/_annals/*/t/{partition}/*")).len());
    assert_eq!(kept, [2, 3]);
    run("forget t 2 --yes").expect(0, "");
    assert_eq!((published().as_str(), has_trace(project, "out", "zz-secret")), ("a b c d", false));
    run("load t t.csv --key id --warehouse other.duckdb").expect(0, "");
    run("publish @ --warehouse other.duckdb").expect(2, "another warehouse");
}
