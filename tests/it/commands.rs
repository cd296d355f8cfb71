//! Each command's results, messages and exit codes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::project::{Project, counts};

fn shop() -> Project {
    let project = Project::new();
    project.write("2024-01-01.csv", "id,city,tier\n1,Oslo,basic\n2,Lima,gold\n");
    project.write("2024-02-01.csv", "id,city,tier\n1,Bergen,gold\n3,Accra,\n");
    project
}

fn loaded_shop() -> Project {
    let project = shop();
    project.ok("load t 2024-02-01.csv 2024-01-01.csv --key id");
    project
}

#[test]
fn the_demo_leaves_a_working_project() {
    let project = Project::new();
    assert!(project.ok("demo shop").stdout.contains("city: Oslo -> Bergen"));
    assert_eq!(counts(&project.json("run --config shop/annals.toml")), json!([0, 0, 0]));
    project.run("demo shop").expect(2, "not an empty folder");
}

#[test]
fn show_history_and_changes_read_the_past() {
    let project = loaded_shop();
    assert_eq!(project.csv("show t"), "id,city,tier\n1,Bergen,gold\n3,Accra,\n");
    assert_eq!(project.json("show T --as-of 2024-01-31")[1], json!({"id": 2, "city": "Lima", "tier": "gold"}));
    assert_eq!(project.csv("show t --as-of 2023-01-01"), "id,city,tier\n");
    let history = project.json("history t 1");
    assert_eq!(history[1]["what_changed"], "city: Oslo -> Bergen; tier: basic -> gold");
    assert_eq!(history[1]["valid_from"], "2024-02-01T00:00:00Z");
    project.run("history t 1.2").expect(0, "no version of the key 1.2");
    let at = "2024-02-01 00:00:00+00";
    let changes = format!(
        "change,id,city,tier,changed_at\nchanged,1,Bergen,gold,{at}\ndeleted,2,Lima,gold,{at}\nnew,3,Accra,,{at}\n"
    );
    assert_eq!(project.csv("changes t"), changes);
    assert_eq!(project.csv("changes t --from 2024-01-01 --to 2024-02-01"), changes);
    assert_eq!(project.ok("changes t --run 1 --output jsonl").stdout.matches("\"new\"").count(), 2);
    project.run("show tt").expect(2, "did you mean t?");
}

#[test]
fn diff_compares_two_files_without_a_warehouse() {
    let project = shop();
    let found = project
        .run("diff 2024-01-01.csv 2024-02-01.csv --key id --output csv")
        .expect(0, "1 new, 1 changed, 1 deleted");
    let expected = r#"change,id,attribute,old_value,new_value
changed,1,city,Oslo,Bergen
changed,1,tier,basic,gold
deleted,2,,"{""city"":""Lima"",""tier"":""gold""}",
new,3,,,"{""city"":""Accra"",""tier"":null}"
"#;
    assert_eq!(found.stdout, expected);
    assert!(!project.path("warehouse.duckdb").exists());

    project.write("a.csv", "id,price\n1,1.50\n2,2.50\n").write("b.csv", "id,price\n1,1.50\n2,free\n");
    assert!(project.csv("diff a.csv b.csv --key id").ends_with("new_value\nchanged,2,price,2.50,free\n"));
}

#[test]
fn a_dry_run_reports_each_file_against_those_before_it_and_writes_nothing() {
    let project = shop();
    let load = "load t 2024-01-01.csv 2024-01-15.csv 2024-02-01.csv --key id --dry-run --output json";
    let outcome = project.write("2024-01-15.csv", "id,city,tier\n").run(load).expect(3, "no live rows");
    let runs = &serde_json::from_str::<serde_json::Value>(&outcome.stdout).unwrap()["runs"];
    assert_eq!([0, 1, 2].map(|at| runs[at]["status"].clone()), ["dry-run", "refused", "dry-run"]);
    assert_eq!((&runs[2]["updated"], &runs[2]["deleted"]), (&json!(1), &json!(1)));
    assert!(!project.path("warehouse.duckdb").exists());

    project.ok("load t 2024-01-01.csv --key id");
    project.ok("load t 2024-02-01.csv --dry-run");
    assert_eq!(project.query("SELECT (SELECT count(*) FROM _annals.runs), count(*) FROM t"), "1,2");
}

#[test]
fn in_a_dry_run_a_file_with_nothing_new_does_not_repeat_the_changes_before_it() {
    let project = Project::new();
    for (day, city) in [(1, "Oslo"), (2, "Lima"), (3, "Lima")] {
        project.write(&format!("2024-01-0{day}.csv"), format!("id,city\n1,{city}\n"));
    }
    let runs = &project.json("load t 2024-01-01.csv 2024-01-02.csv 2024-01-03.csv --key id --dry-run")["runs"];
    let found = [0, 1, 2].map(|at| json!([runs[at]["inserted"], runs[at]["updated"], runs[at]["unchanged"]]));
    assert_eq!(found, [json!([1, 0, 0]), json!([0, 1, 0]), json!([0, 0, 1])]);
}

#[test]
fn undo_asks_first_and_stays_in_the_ledger() {
    let project = loaded_shop();
    project.run("undo 2").expect(2, "--yes");
    assert_eq!(counts(&project.json("undo 2 --dry-run")), json!([0, 2, 2]));
    assert_eq!(project.query("SELECT count(*) FROM t"), "4");
    project.ok("undo 2 --yes");
    assert_eq!(project.csv("show t"), "id,city,tier\n1,Oslo,basic\n2,Lima,gold\n");
    assert_eq!(
        project.query("SELECT kind, status, undone_by FROM _annals.runs ORDER BY run"),
        "snapshot,loaded,\nsnapshot,undone,3\nundo,loaded,"
    );
    project.run("undo 2 --yes").expect(2, "its status is undone");
    project.run("undo 9 --yes").expect(2, "there is no run 9");

    project.ok("undo 1 --yes");
    project.ok("load t 2024-01-01.csv --key city --strategy overwrite");
    project.ok("load t 2024-02-01.csv");
    project.run("undo 5 --yes").expect(3, "only its last run, 6");
}

#[test]
fn a_folder_loads_each_file_once_and_an_undone_one_only_when_it_changes() {
    let project = Project::new();
    project.write("annals.toml", "[sources.drop]\npath = 'in'\n[tables.t]\nkey = ['id']\n");
    project.run("run").expect(1, "no data file in in matches");
    project
        .write("in/t_2024-01-01.csv", "id,v\n1,A\n")
        .write("in/t_2024-01-02.csv", "id,v\n1,junk\n")
        .write("in/tt.csv", "other");
    let statuses = |line| {
        project.json(line)["runs"].as_array().unwrap().iter().map(|run| run["status"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(statuses("run"), ["loaded", "loaded"]);
    project.ok("undo 3 --yes");
    project.write("in/t_2024-01-02.csv", "id,v\n1,junk\n");
    assert_eq!(statuses("run"), ["skipped"]);
    project.write("in/t_2024-01-02.csv", "id,v\n1,B\n");
    assert_eq!(statuses("run"), ["loaded"]);
    project.write("in/t_2024-01-01.csv", "id,v\n1,Z\n").run("run").expect(3, "--replace");
    project.ok("run --replace");
    assert_eq!(project.query("SELECT v FROM t ORDER BY valid_from"), "Z\nB");
}

#[test]
fn wrong_usage_exits_2_with_the_way_out() {
    let project = loaded_shop();
    project.run("load t 2024-02-01.csv --key city").expect(2, "built with the key id");
    project.run("load t 2024-02-01.csv --strategy type1").expect(2, "built with the strategy new-row");
    project.run("load u 2024-02-01.csv").expect(2, "--key");
    project.run("load t absent.csv").expect(2, "cannot read absent.csv");
    project.run("load t_current 2024-02-01.csv --key id").expect(2, "another name");
    project.run("sql 'DELETE FROM _annals.runs'").expect(2, "can only read");
    project.run("run").expect(2, "no table is configured");
    project.write("clash.csv", "id,Valid_From\n1,x\n").run("load u clash.csv --key id").expect(2, "--rename");
    project.ok("load u clash.csv --key id --rename Valid_From=since");
    project
        .write("annals.toml", "[tables.t]\nstratgy = 'new-row'\n")
        .run("status")
        .expect(2, "line 2: unknown key \"stratgy\"");
}

#[test]
fn the_mass_delete_guard_counts_keys_live_before_the_snapshot() {
    let project = Project::new();
    let keys = |count: u32| (1..=count).fold("id\n".to_owned(), |text, id| format!("{text}{id}\n"));
    project.write("2024-01-01.csv", keys(30)).write("2024-01-02.csv", keys(14)).write("2024-01-03.csv", keys(15));
    project
        .run("load t 2024-01-01.csv 2024-01-02.csv 2024-01-03.csv --key id")
        .expect(3, "would end 16 of 30 live keys");
    assert_eq!(project.query("SELECT count(*) FROM t_current"), "15");
    project.ok("load t 2024-01-02.csv --max-delete-percent 60");
}

#[test]
fn a_busy_warehouse_exits_4_and_names_its_holder() {
    let project = loaded_shop();
    let _holder = duckdb::Connection::open(project.path("warehouse.duckdb")).unwrap();
    project.run("status --wait 0").expect(4, &format!("PID {}", std::process::id()));
}

#[test]
fn check_finds_a_damaged_history_and_a_newer_format_is_refused() {
    let project = loaded_shop();
    let tamper = |sql| duckdb::Connection::open(project.path("warehouse.duckdb")).unwrap().execute_batch(sql).unwrap();
    tamper("UPDATE _annals.t1_closed SET valid_to = '2024-03-01' WHERE c1 = 1");
    project.run("check").expect(3, "\"versions never overlap\" is broken 1 time, first at key id=1");
    tamper("INSERT INTO _annals.t1_open FROM _annals.t1_open");
    project.run("check").expect(3, "at most one open version");
    tamper("UPDATE _annals.format SET version = 99");
    project.run("load t 2024-02-01.csv").expect(1, "upgrade annals");
}

#[test]
fn names_and_values_stay_text() {
    let project = Project::new();
    project.write("a.csv", "select,\"a \"\"b\"\"; --\",change\n'); DROP TABLE x; --,\u{1b}[31m,c\n");
    for strategy in ["new-row", "new-column", "change-table"] {
        let table = format!("\"it's {strategy}.\\\"x\"");
        project.ok(&format!("load {table} a.csv --key select --strategy {strategy}"));
        let shown = project.ok(&format!("history {table} \"'); DROP TABLE x; --\"")).stdout;
        assert!(shown.contains(r"\u{1b}[31m") && shown.contains("a \"b\"; --"), "{shown}");
        assert!(project.csv(&format!("changes {table}")).starts_with("_annals_change,select,"));
    }
    project.ok("check");
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let project = loaded_shop();
    let mut child = project.command("sql 'FROM range(1000000)' --output csv").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "range");
    assert!(child.wait().unwrap().success());
}
