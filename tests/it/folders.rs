//! How `run` knows the files that it has loaded, and the parts of a snapshot.

use std::fs::{self, File};

use serde_json::json;

use crate::project::{Project, counts};

fn project(settings: &str) -> Project {
    let project = Project::new();
    project.write("annals.toml", format!("[sources.e]\npath = 'exports'\n[tables.t]\nkey = ['id']\n{settings}"));
    project
}

#[test]
fn a_file_that_changes_under_the_same_size_and_time_is_loaded() {
    let project = project("");
    project.write("exports/t.csv", "id,n\n1,a\n").ok("run");
    let written = fs::metadata(project.path("exports/t.csv")).unwrap().modified().unwrap();
    let rewrite = |content| {
        let file = File::options().write(true).open(project.write("exports/t.csv", content).path("exports/t.csv"));
        file.unwrap().set_modified(written).unwrap();
        project.json("run")
    };
    assert_eq!(counts(&rewrite("id,n\n1,b\n")), json!([0, 1, 0]));
    let stats = || project.query("SELECT file_stat FROM _annals.runs");
    let before = stats();
    assert_eq!(rewrite("id,n\n1,b\n")["runs"][0]["status"], "skipped");
    assert_ne!(stats(), before, "it need not be read again");
}

#[test]
fn a_snapshot_in_parts_is_loaded_whole_or_not_at_all_once_it_is_complete() {
    let project = project("");
    let night =
        |day: u8, name: &str, content: &str| project.write(&format!("exports/t/2024-01-0{day}/{name}"), content);
    night(1, "part-0.csv", "id,n\n1,a\n");
    night(1, "part-1.csv", "id,n\n2,b\n");
    night(1, "part-2.csv", "");
    night(1, ".part-0.csv.crc", "x");
    night(1, "_SUCCESS", "").ok("run");
    night(2, "part-0.csv", "id,n\n1,A\n").run("run").expect(0, "no _SUCCESS");
    // The ledger remembers that there was one.
    fs::remove_dir_all(project.path("exports/t/2024-01-01")).unwrap();
    project.run("run").expect(0, "no _SUCCESS");
    night(2, "_temporary/0/part-1.csv", "id,n\n").run("run").expect(3, "still being written");
    fs::remove_dir_all(project.path("exports/t/2024-01-02/_temporary")).unwrap();
    night(2, "part-1.csv", "id,n\n2,b,x\n");
    night(2, "_SUCCESS", "").run("run").expect(3, "line 2 of exports/t/2024-01-02/part-1.csv");
    assert_eq!(project.query("SELECT count(*) FROM t"), "2");
    assert_eq!(counts(&night(2, "part-1.csv", "id,n\n2,b\n").json("run")), json!([0, 1, 0]));
    assert_eq!(project.json("run")["runs"][0]["status"], "skipped");
    assert_eq!(project.json("load t exports/t/2024-01-02")["runs"][0]["status"], "skipped");
}

#[test]
fn an_undated_folder_is_one_snapshot_each_time_that_it_is_written() {
    let project = project("");
    project.write("exports/t/a.json", r#"[{"id":1}]"#).write("exports/t/b.json", r#"[{"id":2,"n":"b"}]"#);
    project.write("exports/t/archive/old.json", r#"[{"id":9}]"#).write("exports/t/a.json.md5", "x");
    let outcome = project.ok("run");
    assert!(outcome.stderr.contains("a.json.md5 was passed over"), "{outcome:?}");
    assert_eq!(project.query("FROM t_current ORDER BY id"), "1,\n2,b");
    assert_eq!(counts(&project.write("exports/t/a.json", r#"[{"id":3}]"#).json("run")), json!([1, 0, 1]));
    project.write("old/0.csv", "id,n\n1,a\n").write("old/1.csv", "id,n\n2,b\n");
    project.run("diff old exports/t/b.json --key id").expect(0, "0 new, 0 changed, 1 deleted, 1 unchanged");
}

#[test]
fn deltas_and_scoped_files_of_one_time_are_each_loaded_once() {
    for settings in ["delta = true", "scope = ['region']"] {
        let project = project(settings);
        project.write("exports/t_2024-01-01_eu.csv", "id,region\n1,eu\n").ok("run");
        let report = project.write("exports/t_2024-01-01_us.csv", "id,region\n2,us\n").json("run");
        assert_eq!((&report["runs"][0]["read"], counts(&report)), (&json!(1), json!([1, 0, 0])), "{settings}");
    }
}

#[test]
fn only_what_a_path_does_not_share_with_the_warehouse_dates_it() {
    let project = Project::new();
    project.write("2020-05-05/in/t.csv", "id\n1\n").write("t_2021.csv", "id\n1\n");
    project.ok("load t 2020-05-05/in/t.csv --key id --warehouse 2020-05-05/w.duckdb");
    assert_ne!(project.json("runs --warehouse 2020-05-05/w.duckdb")[0]["as_of"], "2020-05-05T00:00:00Z");
    assert_eq!(project.json("load t 2020-05-05/in/t.csv --key id")["runs"][0]["as_of"], "2020-05-05T00:00:00Z");
    project.run("load t t_2021.csv").expect(0, "dated now, though 2021 in its path");
}
