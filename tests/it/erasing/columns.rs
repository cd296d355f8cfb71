//! `ignore` set on a stored column, an ignored column that is renamed, and `alter --drop-column`.

use serde_json::json;

use super::search::traces;
use crate::database::Source;
use crate::project::{Project, counts, skips_long_tests};

const STRATEGIES: [&str; 5] = ["new-row", "overwrite", "new-column", "change-table", "history-table"];
const NIGHTS: [&str; 3] = [
    "id,ssn,city\n1,Hidden1,Oslo\n2,Hidden2,Lima\n",
    "id,ssn,city\n1,Hidden3,Oslo\n2,Hidden2,Riga\n",
    "id,ssn,city\n1,Hidden4,Oslo\n2,Hidden2,Tema\n",
];

/// Loads the nights, the first two under `earlier` settings and the last under `later` ones.
fn loaded(strategy: &str, earlier: &str, later: &str) -> (Project, String) {
    let (project, mut said) = (Project::new(), String::new());
    for (night, settings) in [earlier, earlier, later].into_iter().enumerate() {
        project.write(
            "annals.toml",
            format!("publish = 'out'\n[tables.t]\nkey = ['id']\nstrategy = '{strategy}'\n{settings}"),
        );
        said = project.write("t.csv", NIGHTS[night]).ok(&format!("load t t.csv --as-of 2024-01-0{}", night + 1)).stderr;
    }
    (project, said)
}

/// All that users can see of the table, but for ids.
fn seen(project: &Project) -> String {
    let views =
        project.query("SELECT table_name FROM information_schema.tables WHERE table_schema = 'main' ORDER BY 1");
    let relations = views.lines().chain(["'out/t/*/*.parquet'"]);
    let rows = relations.map(|view| {
        project.csv(&format!("sql \"SELECT COLUMNS(lambda c: c <> 'version_id') FROM {view} ORDER BY ALL\""))
    });
    rows.chain(["show t", "changes t --mode retract"].map(|line| project.csv(line))).collect()
}

#[test]
fn ignore_set_later_and_drop_column_give_what_ignoring_from_the_start_gives() {
    if skips_long_tests() {
        return;
    }
    for strategy in STRATEGIES {
        let (always, _) = loaded(strategy, "ignore = ['ssn']", "ignore = ['ssn']");
        let (later, said) = loaded(strategy, "", "ignore = ['ssn']");
        assert!(said.contains("`annals alter t --drop-column ssn`") && !said.contains("lacks"), "{said}");
        assert_eq!(seen(&later), seen(&always), "{strategy}");
        assert_eq!(later.query("SELECT updated FROM _annals.runs WHERE run = 3"), "1");
        assert!(traces(&[&later], &["Hidden"]).iter().all(|place| place.contains("warehouse")), "{strategy}");
        let (dropped, _) = loaded(strategy, "", "");
        for project in [later, dropped] {
            project.ok("alter t --drop-column ssn --yes");
            assert_eq!((seen(&project), traces(&[&project], &["Hidden"])), (seen(&always), vec![]), "{strategy}");
            assert_eq!(counts(&project.json("load t t.csv --as-of 2024-01-04")), json!([0, 0, 0]));
            assert_eq!(traces(&[&project], &["Hidden"]), [""; 0]);
            project.ok("check");
        }
    }
}

#[test]
fn an_ignored_column_comes_back_only_when_it_is_loaded_again() {
    let (project, _) = loaded("new-row", "", "ignore = ['ssn']");
    project
        .write("annals.toml", "[tables.t]")
        .write("u.csv", "id,city\n1,Oslo\n")
        .ok("load t u.csv --as-of 2024-01-04");
    assert!(!project.csv("history t 1").contains("Hidden"));
    project.ok("load t t.csv --as-of 2024-01-05");
    assert_eq!(
        project.query("SELECT string_agg(coalesce(ssn, '-'), ' ' ORDER BY valid_from) FROM t WHERE id = 1"),
        "Hidden1 Hidden3 - Hidden4"
    );
}

#[test]
fn ignore_holds_at_a_run_with_nothing_to_load_and_in_every_published_folder() {
    let project = Project::new();
    let config = "[sources.in]\npath = 'in'\n[tables.t]\nkey = ['id']\n";
    project
        .write("in/t-2024-01-01.csv", NIGHTS[0])
        .write("in/t-2024-01-02.csv", NIGHTS[1])
        .write("annals.toml", config)
        .ok("run");
    project.ok("publish by_hand");
    project.write("annals.toml", format!("{config}ignore = ['ssn']")).run("run").expect(0, "--drop-column ssn");
    assert_eq!(project.query("SELECT count(*) FROM 'by_hand/t/*/*.parquet'"), "3");
    assert!(traces(&[&project], &["Hidden"]).iter().all(|place| place.contains("warehouse")));
    assert_eq!(project.ok("run").stderr, "");
}

#[test]
fn a_renamed_ignored_column_is_refused_until_the_settings_say_what_it_is() {
    let renamed = NIGHTS[2].replace("ssn", "tax_id");
    for (flags, columns) in [
        ("--ignore tax_id", "id,city"),
        ("--rename tax_id=ssn", "id,city"),
        ("--rename tax_id=tax_id", "id,city,tax_id"),
    ] {
        let (project, _) = loaded("overwrite", "ignore = ['ssn']", "ignore = ['ssn']");
        project.write("t.csv", &renamed).run("load t t.csv").expect(3, "lacks the ignored column ssn and adds tax_id");
        project.ok(&format!("load t t.csv {flags}"));
        assert_eq!(project.csv("show t").lines().next(), Some(columns));
    }
    // A column that is added after the ignored one has gone is another.
    let (project, _) = loaded("new-row", "ignore = ['ssn']", "ignore = ['ssn']");
    project.write("t.csv", "id,city\n1,Oslo\n").ok("load t t.csv");
    project.write("t.csv", "id,city,tier\n1,Oslo,gold\n").ok("load t t.csv");

    let event = |at, name| {
        format!(
            "{{\"type\":\"update\",\"ts\":170406720{at},\"xid\":{at},\"data\":{{\"id\":1,\"v\":{at},\"{name}\":\"Hidden\"}}}}\n"
        )
    };
    project.write("e.jsonl", event(0, "ssn")).ok("load e e.jsonl --format maxwell --key id --ignore ssn");
    project
        .write("e.jsonl", event(1, "ssn") + &event(2, "tax_id"))
        .run("load e e.jsonl --format maxwell")
        .expect(3, "adds tax_id");
}

#[test]
fn no_capture_mode_stores_a_dropped_or_a_renamed_ignored_column() {
    if skips_long_tests() {
        return;
    }
    for mode in ["snapshot", "timestamp", "trigger", "log"] {
        // SQLite, Postgres and MariaDB, as far as each has code of its own for the mode.
        for source in
            Source::all().take(if ["trigger", "log"].contains(&mode) { 3 } else { 1 }).skip((mode == "log").into())
        {
            source.execute(
                "CREATE TABLE t (id INTEGER PRIMARY KEY, ssn VARCHAR(20), pin VARCHAR(20), v INTEGER, changed TIMESTAMP DEFAULT NOW);
                 INSERT INTO t (id, ssn, pin, v) VALUES (1, 'Hidden1', 'Hidden2', 1)",
            );
            let updated = if mode == "timestamp" { "updated = 'changed'" } else { "" };
            source.configure(&format!("[tables.t]\ncapture = '{mode}'\nignore = ['pin']\n{updated}"));
            let install = || ["trigger", "log"].contains(&mode).then(|| source.ok("capture install"));
            install();
            source.ok("run");
            source.ok("alter t --drop-column ssn --yes");
            source.execute("UPDATE t SET ssn = 'Hidden3', v = 2, changed = NOW");
            source.ok("run");
            install();
            source.ok("run");
            assert_eq!(source.ok("run").stderr, "");
            source.execute(
                "ALTER TABLE t RENAME COLUMN pin TO code; UPDATE t SET code = 'Hidden4', v = 3, changed = NOW",
            );
            source.run("run").expect(3, "lacks the ignored column pin and adds code");
            source.reconfigure("'pin'", "'pin', 'code'").ok("run");
            assert_eq!(
                (source.query("SELECT v FROM t_current"), traces(&[&source], &["Hidden"])),
                ("3".into(), vec![]),
                "{mode}"
            );
        }
    }
}

#[test]
fn drop_column_asks_first_spares_the_key_and_can_be_lifted() {
    let project = Project::new();
    project.write("t.csv", "id,SSN nr,n\n1,Hidden1,1\n2,Hidden2,x\n3,Hidden3,1,1\n");
    project.ok("load t t.csv --key id --rename 'SSN nr=ssn' --types n=int --overwrite ssn --on-bad-row quarantine --as-of 2024-01-01");
    project.run("alter t --drop-column ssn").expect(2, "add --yes");
    project.run("alter t --drop-column id --yes").expect(2, "is in its key");
    project.run("alter t --drop-column sn --yes").expect(2, "did you mean");
    project.run("alter t --drop-column ssn --lift").expect(2, "is not dropped");
    assert_eq!(project.json("alter t --drop-column ssn --dry-run")["runs"][0]["status"], "dry-run");
    assert_eq!(project.query("SELECT ssn FROM t"), "Hidden1");
    project.ok("alter t --drop-column ssn --yes");
    assert_eq!(project.query("SELECT line, record ->> 'n' FROM _annals.rejects ORDER BY 1"), "3,x\n4,");
    // A fingerprint would let a guess at the value be tested.
    assert_eq!(project.query("SELECT count(fingerprint) FROM _annals.t1_open"), "0");
    project.run("undo 2 --yes").expect(2, "for good");
    project.ok("load t t.csv --on-bad-row quarantine --as-of 2024-01-02");
    assert_eq!(traces(&[&project], &["Hidden"]), [""; 0]);
    project.ok("alter t --drop-column 'SSN nr' --lift");
    project.ok("load t t.csv --on-bad-row quarantine --as-of 2024-01-03");
    assert_eq!(project.query("SELECT \"SSN nr\" FROM t_current"), "Hidden1");
}
