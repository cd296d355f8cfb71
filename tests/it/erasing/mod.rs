//! `forget`, `prune` and `alter --drop-column`: what they erase is in no file that annals keeps.

mod bad_rows;
mod columns;
mod copies;
mod hashing;
mod many_keys;
mod markers;
pub(crate) mod search;

use serde_json::json;

use self::search::traces;
use crate::database::Source;
use crate::project::{Project, counts, skips_long_tests};

fn months() -> Project {
    let project = Project::new();
    project.write("2024-01-01.csv", "id,city,phone\n1,Oslo,a\n2,Lima,a\n3,Accra,a\n");
    project.write("2024-02-01.csv", "id,city,phone\n1,Bergen,a\n3,Accra,b\n");
    project.write("2024-03-01.csv", "id,city,phone\n1,Riga,a\n3,Accra,b\n");
    project.write("2024-04-01.csv", "id,city,phone\n1,Riga,a\n2,Lima,a\n3,Tema,b\n");
    project.ok("load t 2024-01-01.csv 2024-02-01.csv 2024-03-01.csv 2024-04-01.csv --key id --overwrite phone");
    project
}

#[test]
fn a_forgotten_key_is_in_no_table_or_reject() {
    let project = Project::new();
    let load = |file: &str, rows: &str| {
        project.write(file, format!("City,Email,n\nOslo,kept@example.com,1\n{rows}"));
        project
            .run(&format!("load t {file} --key address --rename email=address --types n=int --on-bad-row quarantine"))
    };
    load("2024-01-01.csv", "Hidden,gone@example.com,1\n").expect(0, "");
    load("2024-01-02.csv", "Hidden,gone@example.com,x\nLima,other@example.com,x\n").expect(0, "2 bad rows");
    load("2024-01-03.csv", "Hidden,town,gone@example.com,1\n").expect(0, "1 bad row");
    load("2024-01-04.csv", "Hidden,gone@example.com,2\nHidden,gone@example.com,3\n").expect(0, "2 bad rows");
    project.run("load t 2024-01-04.csv --as-of 2024-01-05").expect(3, "gone@example.com");
    project.run("load first_try 2024-01-04.csv --key email").expect(3, "gone@example.com");

    project.run("forget t gone@example.com").expect(2, "add --yes");
    let rehearsed = &project.json("forget t gone@example.com --dry-run")["runs"][0];
    assert_eq!(json!([rehearsed["status"], rehearsed["deleted"], rehearsed["rejected"]]), json!(["dry-run", 1, 4]));
    project
        .run("forget t gone@example.com --yes")
        .expect(0, "cannot erase from the source and its exports; earlier backups");
    load("2024-01-06.csv", "Hidden,gone@example.com,4\n").expect(0, "left out 1 row whose key is forgotten");
    load("2024-01-07.csv", "Hidden,gone@example.com,y\n").expect(0, "");
    assert_eq!(project.query("SELECT count(*), min(line) FROM _annals.rejects"), "1,4");
    project.ok("undo 3 --yes");
    project.ok("check");
    assert_eq!(traces(&[&project], &["gone@exa", "Hidden"]), [""; 0]);
    assert!(!traces(&[&project], &["kept@example.com"]).is_empty());
    load("2024-01-08.csv", "Hidden,gone@example.com,4\n").expect(0, "forgotten");
    assert_eq!(project.query("SELECT address FROM t_as_of('2024-01-01')"), "kept@example.com");
}

#[test]
fn a_key_stays_forgotten_when_its_column_widens_and_until_it_is_lifted() {
    let project = Project::new();
    project
        .write("2024-01-01.csv", "id,day\n1,2024-01-01\n1,\n2,2024-01-01\n")
        .ok("load t 2024-01-01.csv --key id,day");
    project.run("forget t 1.6 2024-01-01 --yes").expect(2, "cannot be a key");
    project.run("forget t 9 2024-01-01 --yes").expect(0, "never had that key");
    project.ok("forget t 1 2024-01-01 --yes");
    project.ok("forget t 1 '' --yes");
    project.run("undo 3 --yes").expect(2, "for good");
    project.write("2024-01-02.csv", "id,day\n1,2024-01-01\n1,\n2.5,2024-01-01 10:00:00\n");
    project.run("load t 2024-01-02.csv").expect(0, "left out 2 rows");
    project.run("forget t 2 '' --lift").expect(2, "is not forgotten");
    project.ok("forget t 1 2024-01-01 --lift");
    assert_eq!(counts(&project.json("load t 2024-01-02.csv --as-of 2024-01-03")), json!([1, 0, 0]));
}

#[test]
fn an_empty_part_of_a_key_stands_for_null_and_for_empty_text() {
    let project = Project::new();
    let rows = [(1, json!("")), (2, json!(null)), (3, json!("")), (3, json!(null)), (3, json!("kept"))];
    project.write("a.jsonl", rows.map(|(id, part)| json!({"id": id, "part": part}).to_string()).join("\n"));
    project.ok("load t a.jsonl --key id,part");
    let erased = [1, 2, 3].map(|id| project.json(&format!("forget t {id} '' --yes"))["runs"][0]["deleted"].clone());
    assert_eq!(json!(erased), json!([1, 1, 2]));
    assert_eq!(project.query("SELECT id, part FROM t"), "3,kept");
}

#[test]
fn a_poll_does_not_bring_a_forgotten_key_back() {
    let project = Source::sqlite();
    project.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, at TIMESTAMP); INSERT INTO t VALUES (1, '2024-01-01 10:00:00'), (2, '2024-01-01 10:00:00')");
    project.configure("[tables.t]\ncapture = 'timestamp'\nupdated = 'at'");
    project.ok("run");
    project.ok("forget t 2 --yes");
    assert!(!project.run("run").expect(0, "forgotten").stderr.contains("key scan"));
    project.ok("check --source");
    assert_eq!(project.query("SELECT id FROM t"), "1");
}

#[test]
fn prune_keeps_every_answer_from_its_horizon_on_and_refuses_the_rest() {
    let project = months();
    let answers = || {
        ["show t --as-of 2024-02-15", "show t", "changes t --from 2024-02-15", "changes t --run 3"]
            .map(|line| project.csv(line))
    };
    let before = answers();
    project.run("prune --before 2024-02-15").expect(2, "add --yes");
    assert_eq!(counts(&project.json("prune --before 2024-02-15 --yes")), json!([0, 0, 2]));
    assert_eq!(answers(), before);
    assert_eq!(project.json("history t 1")[0]["what_changed"], "");

    for line in [
        "show t --as-of 2024-01-15",
        "changes t --run 2",
        "changes t --to 2024-03-01",
        "sql \"FROM t_as_of('2024-01-15')\"",
    ] {
        project.run(line).expect(2, "pruned up to 2024-02-15");
    }
    project.run("undo 2 --yes").expect(3, "pruned");
    project.run("load t 2024-03-01.csv --as-of 2024-02-15").expect(3, "pruned up to");
    assert_eq!(project.json("load t 2024-01-01.csv")["runs"][0]["status"], "skipped");
}

#[test]
fn later_loads_and_undos_give_the_same_history_with_or_without_a_prune() {
    let [whole, pruned] = [false, true].map(|prune| {
        let project = months();
        if prune {
            project.ok("prune t --before 2024-02-15 --yes");
        }
        project.ok("load t 2024-01-01.csv --as-of 2024-02-20");
        project.ok("undo 3 --yes");
        // From here on the phone is tracked, which redraws every key's versions.
        project.write("annals.toml", "[tables.t]").ok("load t 2024-02-01.csv --as-of 2024-05-01");
        project.ok("check");
        project.query("SELECT * EXCLUDE (version_id) FROM t WHERE coalesce(valid_to > '2024-02-15', true) ORDER BY id, valid_from")
    });
    assert_eq!(pruned, whole);
}

#[test]
fn prune_leaves_room_for_the_next_load_and_spares_other_strategies() {
    let project = months();
    project.ok("load c 2024-01-01.csv 2024-02-01.csv --key id --strategy change-table");
    project.run("prune c --before now --yes").expect(2, "prune is for new-row and history-table");
    project.ok("prune --before now --yes");
    assert_eq!(project.query("SELECT (SELECT count(*) FROM t), (SELECT city FROM c WHERE id = 1)"), "3,Oslo");
    project.ok("load t 2024-01-01.csv --as-of 2024-05-01");
}

#[test]
fn prune_purges_the_file_and_every_published_generation() {
    let project = months();
    project.ok("publish out");
    assert!(!traces(&[&project], &["Oslo"]).is_empty());
    project.ok("prune --before 2024-02-15 --yes");
    assert_eq!(traces(&[&project], &["Oslo"]), [""; 0]);
}

#[test]
fn the_purge_keeps_what_else_the_file_holds_and_the_link_to_it() {
    let project = Project::new();
    project.write("t.csv", "id,v\n1,Hidden\n2,b\n").write("gone.csv", "n\n1\n").ok("load seed t.csv --key id");
    project.query(
        "ATTACH 'own.duckdb' AS own (READ_WRITE, STORAGE_VERSION 'v1.4.0'); USE own; CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE SEQUENCE next;
         CREATE TABLE z (id INT PRIMARY KEY DEFAULT nextval('next'), m mood); CREATE TABLE a (z INT REFERENCES z (id));
         INSERT INTO z (m) VALUES ('glad'); INSERT INTO a VALUES (1); COMMENT ON TABLE z IS 'mine'; CREATE INDEX by_z ON a (z);
         CREATE VIEW broken AS FROM 'gone.csv'; CREATE TABLE twice (n INT, g AS (2 * n)); INSERT INTO twice VALUES (4); SELECT 1",
    );
    std::fs::remove_file(project.path("warehouse.duckdb"))
        .and_then(|()| std::fs::remove_file(project.path("gone.csv")))
        .unwrap();
    std::os::unix::fs::symlink("own.duckdb", project.path("warehouse.duckdb")).unwrap();
    project.ok("load t t.csv --key id");
    project.ok("forget t 1 --yes");
    assert!(project.path("warehouse.duckdb").is_symlink());
    assert_eq!(traces(&[&project], &["Hidden"]), [""; 0]);
    let kept = "SELECT m, z, g, (SELECT comment FROM duckdb_tables() WHERE table_name = 'z'), (SELECT count(*) FROM duckdb_indexes()),
                       (SELECT start_value FROM duckdb_sequences()), (SELECT count(*) FROM duckdb_views() WHERE view_name = 'broken') FROM z, a, twice";
    assert_eq!(project.query(kept), "glad,1,8,mine,1,2,1");
}

#[test]
fn verification_keeps_no_forgotten_key_as_its_place() {
    if skips_long_tests() {
        return;
    }
    let project = Source::sqlite();
    project.execute(
        "CREATE TABLE t (id TEXT PRIMARY KEY, at TIMESTAMP);
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100100) INSERT INTO t SELECT printf('k%06d', i), '2024-01-01 10:00:00' FROM n",
    );
    project.configure("[tables.t]\ncapture = 'timestamp'\nupdated = 'at'");
    let bound = |line: &str| {
        project.ok(line);
        project.query("SELECT cursor ->> '$.verification.bound[0]' FROM _annals.positions")
    };
    assert_eq!(
        ["run", "run", "forget t k100000 --yes", "run", "run"].map(bound),
        ["", "'k100000'", "", "", "'k100001'"]
    );
}
