//! `T_known_at`, `--known-at` and `--restated-since`.

use crate::altering::load_days;
use crate::database::Source;
use crate::erasing::search::traces;
use crate::formats::unpacked;
use crate::logs::{Follower, eventually};
use crate::project::{Project, in_repository};

/// The time at which a run ended, as `annals runs` gives it.
fn after(project: &Project, run: usize) -> String {
    project.json("runs")[run - 1]["finished_at"].as_str().unwrap().into()
}

fn known(project: &Project, at: &str, columns: &str) -> String {
    project.query(&format!("SELECT {columns} FROM t_known_at('{at}') ORDER BY ALL")).replace('\n', " ")
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339()
}

/// Days 1 and 3, and then a late day 2.
fn restated() -> Project {
    let project = Project::new();
    load_days(&project, "--key id", 1, &["id,v 1,A 2,X 3,P"]);
    load_days(&project, "", 3, &["id,v 1,C 2,X 3,P"]);
    load_days(&project, "", 2, &["id,v 1,B 3,P 4,N"]);
    project
}

#[test]
fn the_commands_tell_what_was_believed_and_which_run_changed_that() {
    let project = restated();
    let [first, before, late] = [1, 2, 3].map(|run| after(&project, run));
    assert_eq!(project.csv(&format!("show t --as-of 2024-01-02 --known-at '{before}'")), "id,v\n1,A\n2,X\n3,P\n");
    assert_eq!(project.csv(&format!("show t --as-of 2024-01-02 --known-at '{late}'")), "id,v\n1,B\n3,P\n4,N\n");
    assert_eq!(project.csv(&format!("show t --known-at '{first}' --where 'id = 1'")), "id,v\n1,A\n");
    assert_eq!(project.csv("show t --known-at 2024-01-03"), "id,v\n");

    let runs = |flags: &str| {
        let versions = project.json(&format!("history t 1 {flags}"));
        versions
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{}{}", it["v"].as_str().unwrap(), it["run"]))
            .collect::<String>()
    };
    assert_eq!([runs(""), runs(&format!("--known-at '{before}'"))], ["A1B3C2", "A1C2"]);
    assert_eq!(project.json("history t 1")[1]["loaded_at"], late);

    load_days(&project, "", 4, &["id,v 1,D 2,X 5,Q"]);
    let restated =
        |flags: String| project.csv(&format!("changes t {flags}")).replace(" 00:00:00+00", "").replace("2024-01-0", "");
    assert_eq!(
        restated(format!("--restated-since '{before}'")),
        "change,id,v,valid_from,valid_to\nwas,1,A,2,3\nnow,1,B,2,3\nwas,2,X,2,3\nnow,4,N,2,3\n"
    );
    // A night in order restates nothing.
    assert_eq!(restated(format!("--restated-since '{late}'")).lines().count(), 1);
    assert_eq!(restated(format!("--restated-since '{first}' --known-at '{before}'")).lines().count(), 1);
    project.run(&format!("changes t --restated-since '{late}' --known-at '{first}'")).expect(2, "swap them");
}

#[test]
fn a_night_in_order_keeps_nothing_for_it() {
    let source = Source::sqlite();
    source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'A'), (2, 'X')");
    source.configure("[tables.t]\ncapture = 'trigger'").ok("capture install");
    source.ok("run");
    source
        .execute("UPDATE t SET v = 'B' WHERE id = 1; UPDATE t SET v = 'C' WHERE id = 1; DELETE FROM t WHERE id = 2")
        .ok("run");
    let kept = "SELECT count(displaced) + (SELECT count(*) FROM _annals.placed) FROM _annals.tables";
    assert_eq!(source.query(kept), "0");
    assert_eq!(known(&source, &after(&source, 1), "v, is_current"), "A,true X,true");
}

#[test]
fn values_stay_though_an_undo_narrows_or_takes_away_their_column() {
    let project = Project::new();
    load_days(&project, "--key id --as-is", 1, &["id,n 1,5", "id,n,extra x9,7, 1,n/k,e"]);
    project.ok("undo 2 --yes");
    assert_eq!(project.query("SELECT typeof(id), typeof(n) FROM t"), "BIGINT,BIGINT");
    let wrong = after(&project, 2);
    assert_eq!(known(&project, &wrong, "id, n, is_current"), "1,5,false 1,n/k,true x9,7,true");
    load_days(&project, "", 3, &["id,n,extra 1,6,f"]);
    assert_eq!(known(&project, &wrong, "n, extra"), "5, 7, n/k,e");

    // With no run left, the table starts afresh.
    project.ok("undo 4 --yes");
    project.ok("undo 1 --yes");
    load_days(&project, "", 4, &["n,id 8,2"]);
    assert_eq!(known(&project, &wrong, "id, n"), "1,5 1,n/k x9,7");
    project.ok("forget t 2 --yes");
    assert_eq!(known(&project, &wrong, "id, n"), "1,5 1,n/k");
}

#[test]
fn each_erasure_reaches_what_was_displaced() {
    for erasure in [
        "forget t 2",
        "forget t --where \"v = 'SECRET'\"",
        "alter t --drop-column v",
        "alter t --drop-column extra --drop-column v",
        "alter t --strategy overwrite",
        "prune t --before now",
        "drop t",
    ] {
        let project = Project::new();
        let extra = if erasure.contains("--drop-column v") && !erasure.contains("extra") { "x" } else { "SECRET" };
        load_days(&project, "--key id", 1, &["id,v 1,A", &format!("id,v,extra 1,A, 2,SECRET,{extra}")]);
        project.ok("undo 2 --yes");
        project.write("t.csv", "id,v\n1,A\n").ok("load t t.csv");
        assert_eq!(known(&project, &after(&project, 2), "v"), "A SECRET");
        project.ok(&format!("{erasure} --yes"));
        assert_eq!(traces(&[&project], &["SECRET"]), [""; 0], "{erasure}");
    }
}

#[test]
fn so_does_a_hash_and_a_reload_under_one() {
    for undone in [&[2][..], &[2, 1]] {
        let project = Project::new();
        load_days(
            project.write("annals.toml", "hash_key = 'k'"),
            "--key id",
            1,
            &["id,v 1,SECRET1", "id,v,w 1,SECRET2,SECRET3"],
        );
        undone.iter().for_each(|run| drop(project.ok(&format!("undo {run} --yes"))));
        load_days(&project, "--hash v,w", 3, &["id,v,w 1,SECRET2,SECRET3"]);
        assert_eq!(traces(&[&project], &["SECRET"]), [""; 0]);
    }
}

#[test]
fn it_is_in_the_tables_present_shape() {
    let project = restated();
    let before = after(&project, 2);
    project.ok("alter t --rename-column v=value --key value,id --strategy change-table --yes");
    assert_eq!(known(&project, &before, "id, value, day(valid_to)"), "1,A,3 1,C, 2,X, 3,P,");
    project.ok("alter t --keyless --drop-column value --yes");
    assert_eq!(known(&project, &before, "id, day(valid_to)"), "1,3 1, 2, 3,");
    assert_eq!(known(&project, &now(), "id, day(valid_to)"), "1, 2,2 2, 3, 4,3");
}

#[test]
fn a_time_of_which_nothing_is_kept_is_refused() {
    let project = restated();
    project.ok("backup b.duckdb");
    load_days(&project, "", 4, &["id,v 1,D 2,X 3,P"]);
    let (kept, lost) = (after(&project, 2), after(&project, 4));
    project.ok("restore b.duckdb --yes");
    project.run(&format!("show t --known-at '{lost}'")).expect(2, "the backup in its place lacks");
    assert_eq!(known(&project, &kept, "count(*)"), "4");
    project.ok("alter t --strategy overwrite --yes");
    project.run("show t --known-at now").expect(2, "keeps no past");
    project.ok("alter t --strategy new-row --yes");
    project.run(&format!("sql \"FROM t_known_at('{kept}')\"")).expect(2, "it had the strategy overwrite");
    assert_eq!(known(&project, &now(), "count(*)"), "3");

    let (released, before) = (Project::new(), now());
    released.write("warehouse.duckdb", unpacked(&in_repository("fixtures/formats/1.duckdb.gz")));
    released.run("show new_row --known-at now").expect(2, "format 1");
    released.write("t.csv", "id\n1\n").ok("load t t.csv --key id");
    released.run(&format!("sql \"FROM new_row_known_at('{before}')\"")).expect(2, "was in format 1");
    assert_eq!(
        released.query("FROM new_row_known_at(now()) ORDER BY ALL"),
        released.query("FROM new_row ORDER BY ALL")
    );
}

#[test]
fn a_followers_batches_are_told_apart_though_they_are_one_run() {
    let Some(source) = Source::on_postgres().next() else { return };
    source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t VALUES (1, 0)");
    source.configure("[tables.t]\ncapture = 'log'").ok("capture install");
    source.ok("run");
    let follower = Follower::start(&source, "");
    let times = [1, 2, 3].map(|value| {
        source.execute(&format!("UPDATE t SET v = {value}"));
        eventually("it has the change", || source.query("SELECT v FROM t_current") == value.to_string());
        now()
    });
    follower.stop().expect(0, "");
    assert_eq!(
        times.clone().map(|at| known(&source, &at, "count(*), max(v) FILTER (is_current)")),
        ["2,1", "3,2", "4,3"]
    );
    let loaded_at = source.json("history t 1")[1]["loaded_at"].as_str().unwrap().to_owned();
    assert_eq!(source.query(&format!("SELECT TIMESTAMPTZ '{loaded_at}' <= '{}'", times[0])), "true");
}
