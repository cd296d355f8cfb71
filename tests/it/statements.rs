//! `capture = "statements"` on real databases whose `history_log` the tests fill, and the audit trail.

use serde_json::json;

use crate::database::{Kind, Source};
use crate::logs::stories;
use crate::project::counts;

/// Makes `t` and `u`, each with the keys 1 to 5, and the log from the script that annals prints.
fn started(source: &Source, more: &str) {
    for table in ["t", "u"] {
        source.execute(&format!(
            "CREATE TABLE {table} (id INTEGER PRIMARY KEY, v VARCHAR(20), secret VARCHAR(20));
             INSERT INTO {table} (id, v) VALUES (1, 'A'), (2, 'A'), (3, 'A'), (4, 'A'), (5, 'A')"
        ));
    }
    source.configure(&format!("[tables.u]\ncapture = 'statements'\n[tables.t]\ncapture = 'statements'\n{more}"));
    source.run("run").expect(1, "`annals capture sql` prints");
    source.execute("PRAGMA journal_mode = WAL; SELECT 1").session().execute_as_it_is(&source.ok("capture sql").stdout);
    source.ok("run");
}

fn entry(source: &Source, id: u32, statement: &str) -> String {
    let text = statement.replace('\'', "''").replace('\\', if source.is_mysql() { r"\\" } else { r"\" });
    format!(
        "INSERT INTO history_log VALUES ({id}, '{text}', '2024-03-01 10:00:00', '{}')",
        statement.split(' ').next().unwrap()
    )
}

/// Logs statements, whether or not they were run.
fn log(source: &Source, statements: &[&str]) {
    let last: u32 = source.select("SELECT coalesce(max(fino_id), 0) FROM history_log").parse().unwrap();
    for (id, statement) in (last + 1..).zip(statements) {
        source.session().execute_as_it_is(&entry(source, id, statement));
    }
}

/// Each table's count of rows read. Other tests' transactions on a shared MySQL server can make a run read again.
fn read_by_run(source: &Source) -> [u64; 2] {
    let report = source.json("run");
    [0, 1].map(|at| report["runs"][at]["read"].as_u64().unwrap())
}

fn undisturbed() -> impl Iterator<Item = Source> {
    Source::by_every_client().filter(|source| !source.is_mysql())
}

#[test]
fn history_follows_the_statements_and_the_audit_trail_keeps_each_once() {
    for source in Source::by_every_client() {
        started(&source, "");
        let statements = [
            "UPDATE t SET v = 'B' WHERE id = 1",
            "DELETE FROM t WHERE id IN (2, 77)",
            "INSERT INTO t (v, id) VALUES ('it''s', 6)",
            "UPDATE u SET v = 'C' WHERE v = 'A' AND id > 3",
        ];
        source.execute(&statements.join(";"));
        log(&source, &statements);
        log(
            &source,
            &["UPDATE t SET v = 'rolled back' WHERE id = 3", "DELETE FROM t WHERE id = 4", "DELETE FROM other"],
        );
        source.ok("run --dry-run");
        assert_eq!(source.query("SELECT count(*) FROM _annals.statements"), "0");
        assert_eq!(counts(&source.json("run")), json!([1, 1, 1]));
        source.ok("run");
        assert_eq!(
            [stories(&source, "t"), stories(&source, "u")],
            ["1:AB 2:A. 3:A 4:A 5:A 6:it's", "1:A 2:A 3:A 4:AC 5:AC"]
        );
        let trail = "SELECT string_agg(concat(fino_id, command_type[1], tables[1]), ' ' ORDER BY fino_id), min(exec_time)::VARCHAR FROM _annals.statements";
        assert_eq!(source.query(trail), "1Ut 2Dt 3It 4Uu 5Ut 6Dt 7Dother,2024-03-01 10:00:00+00");
        assert_eq!(source.query("SELECT sql_fulltext FROM _annals.statements WHERE fino_id = 1"), statements[0]);
        source.ok("check --source");
    }
}

#[test]
fn only_the_tables_and_keys_that_a_statement_names_are_read() {
    for source in undisturbed() {
        started(&source, "");
        for (statement, expected) in [
            ("SELECT * FROM t", [0, 0]),
            ("update T set v = 'u' where \"id\" = 2 and v like 'x%'", [1, 0]),
            ("UPDATE t SET v = 'x' WHERE (id = 1 OR id = '2') AND v = 'A'", [2, 0]),
            ("UPDATE t SET v = (SELECT max(v) FROM u) WHERE t.id IN (1, 2, 3)", [3, 0]),
            ("INSERT INTO t VALUES (1, 'A', NULL), (2, 'A', NULL)", [2, 0]),
            ("UPDATE elsewhere.t SET v = 'x'", [0, 0]),
            ("UPDATE t SET v = 'x' WHERE id = 1 OR v = 'A'", [5, 0]),
            ("UPDATE t SET v = 'x' WHERE NOT id = 1", [5, 0]),
            ("UPDATE t SET v = 'x' WHERE id NOT IN (1)", [5, 0]),
            ("UPDATE t SET v = 'x' WHERE id = $1", [5, 0]),
            ("UPDATE t SET v = 'x' WHERE id = 1.0", [5, 0]),
            ("UPDATE t SET id = 9 WHERE id = 1", [5, 0]),
            ("INSERT INTO t (v) VALUES ('numbered by the server')", [5, 0]),
            ("INSERT INTO t (id) SELECT id FROM u", [5, 0]),
            ("INSERT INTO t VALUES (1, 'A', NULL) ON CONFLICT (v) DO UPDATE SET v = 'x'", [5, 0]),
            ("UPDATE t SET v = u.v FROM u WHERE u.id = 1", [5, 5]),
            ("WITH gone AS (DELETE FROM u RETURNING id) SELECT * FROM gone", [0, 5]),
            ("TRUNCATE TABLE u", [0, 5]),
            ("ALTER TABLE u ADD c INTEGER", [0, 5]),
            ("UPDATE t SET v = 'cut off in mid-", [5, 0]),
            ("no statement at all", [0, 0]),
            ("CALL tidy_up()", [5, 5]),
        ] {
            log(&source, &[statement]);
            assert_eq!(read_by_run(&source), expected, "{statement} on {:?}", source.kind);
        }
        assert_eq!(source.query("SELECT sum(updated + deleted) FROM _annals.runs"), "0");
    }
}

#[test]
fn what_the_log_lacks_is_found_by_a_full_read() {
    for source in undisturbed() {
        started(&source, "verify = 'off'");
        source.execute("UPDATE t SET v = 'B' WHERE id = 1; DELETE FROM t WHERE id IN (2, 3)");
        log(&source, &["DELETE FROM t WHERE id = 2"]);
        source.ok("run");
        assert_eq!(stories(&source, "t"), "1:A 2:A. 3:A 4:A 5:A");
        source.run("check --source").expect(3, "the source differs in 2 rows");

        log(source.execute("DELETE FROM history_log"), &["SELECT 'under the same number'"]);
        source.run("run").expect(0, "history_log has lost entries");
        source.execute("DELETE FROM history_log").run("run").expect(0, "history_log has lost entries");
        assert_eq!(stories(&source, "t"), "1:AB 2:A. 3:A. 4:A 5:A");
        source
            .execute("UPDATE t SET v = 'C' WHERE id = 1")
            .configure("[tables.t]\ncapture = 'statements'\nfull_every = '1ms'")
            .ok("run");
        assert_eq!(stories(&source, "t"), "1:ABC 2:A. 3:A. 4:A 5:A");
    }
}

#[test]
fn a_statement_that_is_logged_before_it_commits_is_not_missed() {
    for source in Source::servers_by_every_client() {
        started(&source, "");
        let (mut writer, mut collector) = (source.session(), source.session());
        writer.execute("BEGIN; UPDATE t SET v = 'B' WHERE id = 1");
        source.execute(&entry(&source, 1, "UPDATE t SET v = 'B' WHERE id = 1")).ok("run");
        writer.execute("COMMIT");
        source.execute("UPDATE t SET v = 'C' WHERE id IN (2, 3)");
        collector.execute(&format!("BEGIN; {}", entry(&source, 2, "UPDATE t SET v = 'C' WHERE id = 2")));
        source.execute(&entry(&source, 3, "UPDATE t SET v = 'C' WHERE id = 3")).ok("run");
        collector.execute("COMMIT");
        source.ok("run");
        assert_eq!(stories(&source, "t"), "1:AB 2:AC 3:AC 4:A 5:A");
        assert_eq!(source.query("SELECT count(*) FROM _annals.statements"), "3");
    }
}

#[test]
fn a_text_key_that_the_source_matches_in_another_spelling_is_deleted() {
    for source in Source::by_every_client().filter(|source| source.kind != Kind::Postgres) {
        started(&source, "");
        source.execute("CREATE TABLE c (id TEXT COLLATE NOCASE PRIMARY KEY, v VARCHAR(9)); INSERT INTO c VALUES ('Ab', 'A'), ('x', 'A')");
        source.configure("[tables.c]\ncapture = 'statements'").ok("run");
        log(source.execute("DELETE FROM c WHERE id = 'aB'"), &["DELETE FROM c WHERE id = 'aB'"]);
        source.ok("run");
        assert_eq!(stories(&source, "c"), "Ab:A. x:A");
    }
}

#[test]
fn the_trail_has_no_value_of_an_ignored_column_or_a_forgotten_key() {
    let source = Source::sqlite();
    started(&source, "ignore = ['secret']");
    let kept = || {
        source.query(
            "SELECT string_agg(fino_id, ' ' ORDER BY fino_id) FROM _annals.statements WHERE sql_fulltext IS NOT NULL",
        )
    };
    let ordinary = ["UPDATE t SET v = 'B' WHERE id = 1", "UPDATE u SET v = 'Ada' WHERE id = 2"];
    log(
        &source,
        &[&ordinary[..], &["UPDATE t SET Secret = 'x' WHERE id = 1", "INSERT INTO t VALUES (7, 'A', 'x')"]].concat(),
    );
    source.ok("run u");
    assert_eq!(kept(), "1 2");
    source.ok("forget u 2 --yes");
    log(&source, &ordinary);
    source.ok("run");
    assert_eq!((kept(), source.query("SELECT count(*) FROM _annals.statements")), ("1 5".into(), "6".into()));
}

#[test]
fn the_trail_has_the_text_only_of_statements_on_configured_tables() {
    let source = Source::sqlite();
    started(&source, "");
    let kept = || {
        source.query(
            "SELECT string_agg(fino_id, ' ' ORDER BY fino_id) FROM _annals.statements WHERE sql_fulltext IS NOT NULL",
        )
    };
    log(
        &source,
        &[
            "/* app */ UPDATE main.\"t\" SET v = 'a;b' WHERE id = 1",
            "ALTER TABLE t ADD c INTEGER",
            "UPDATE hr.staff SET salary = 90000",
            "UPDATE hr.t SET salary = 90000",
            "UPDATE hr.main.t SET salary = 90000",
            "UPDATE staff SET salary = 90000 WHERE id IN (SELECT id FROM t)",
            "UPDATE t SET v = 'B'; UPDATE staff SET salary = 90000",
            "ALTER USER t PASSWORD 'secret'",
            "CALL raise(90000)",
        ],
    );
    source.ok("run");
    assert_eq!(kept(), "1 2");
    source.execute("CREATE VIEW masked AS SELECT id, secret AS alias FROM t");
    log(
        &source,
        &[
            "UPDATE masked SET alias = 'x'",
            "UPDATE t SET v = 'B' FROM masked WHERE alias = 'x'",
            "UPDATE t SET v = 'B'",
        ],
    );
    source.reconfigure("[tables.t]", "[tables.t]\nignore = ['secret']").ok("run");
    assert_eq!(kept(), "1 2 12");
}

#[test]
fn a_cascade_or_a_write_through_a_view_is_found_by_the_next_run() {
    for source in Source::all() {
        started(&source, "");
        source.execute(
            "CREATE TABLE c (id INTEGER PRIMARY KEY, v VARCHAR(9), t INTEGER, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
             CREATE TABLE g (id INTEGER PRIMARY KEY, v VARCHAR(9), c INTEGER, FOREIGN KEY (c) REFERENCES c (id) ON DELETE CASCADE);
             INSERT INTO c VALUES (1, 'A', 1), (2, 'A', 2); INSERT INTO g VALUES (1, 'A', 1), (2, 'A', 2); CREATE VIEW seen AS SELECT * FROM g",
        );
        source.configure("[tables.g]\ncapture = 'statements'\nverify = 'off'").ok("run");
        log(source.execute("DELETE FROM t WHERE id = 1"), &["DELETE FROM t WHERE id = 1"]);
        source.ok("run");
        assert_eq!(stories(&source, "g"), "1:A. 2:A");
        log(source.execute("UPDATE g SET v = 'B'"), &["UPDATE seen SET v = 'B'"]);
        source.ok("run");
        assert_eq!(stories(&source, "g"), "1:A. 2:AB");
        log(&source, &["UPDATE t SET v = 'B'", "DELETE FROM u"]);
        assert!(source.json("run")["runs"][0]["read"] == 0 || source.is_mysql());
    }
}

#[test]
fn a_binlog_feeds_the_trail() {
    for source in Source::on_servers().filter(Source::is_mysql) {
        source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v BLOB); CREATE TABLE other (id INTEGER)");
        source.configure("[tables.t]\ncapture = 'log'").ok("run");
        let mut session = source.session();
        let setting =
            if source.kind == Kind::MySql { "binlog_rows_query_log_events" } else { "binlog_annotate_row_events" };
        let long = format!("INSERT INTO t VALUES (1, 'é{}'), (2, 'B')", "x".repeat(20_000));
        session.execute(&format!(
            "SET {setting} = ON; {long}; INSERT INTO other VALUES (1);
             BEGIN; UPDATE t SET v = 'C'; SAVEPOINT s; DELETE FROM t; ROLLBACK TO SAVEPOINT s; DELETE FROM t WHERE id = 2; COMMIT;
             SET {setting} = OFF; UPDATE t SET v = 'unsaid'"
        ));
        source.ok("run");
        source.ok("run");
        let trail = source.json(
            "sql \"SELECT string_agg(sql_fulltext, ';' ORDER BY rowid) AS texts, string_agg(command_type || tables[1], ' ' ORDER BY rowid) AS kinds,
                          count(DISTINCT place) AS places, bool_and(exec_time IN (SELECT valid_from FROM t)) AS dated FROM _annals.statements\"",
        );
        let texts = [&long, "UPDATE t SET v = 'C'", "DELETE FROM t WHERE id = 2"].join(";");
        assert_eq!(trail, json!([{"texts": texts, "kinds": "INSERTt UPDATEt DELETEt", "places": 3, "dated": true}]));

        session.execute("CREATE TRIGGER copied AFTER INSERT ON other FOR EACH ROW UPDATE t SET v = 'by a trigger'");
        session.execute(&format!("SET {setting} = ON; INSERT INTO other VALUES (90000)"));
        source.ok("run");
        assert_eq!(source.query("SELECT count(*) FROM _annals.statements WHERE sql_fulltext LIKE '%90000%'"), "0");
        let entries = source.query("SELECT count(*) FROM _annals.statements");

        session.execute("DELETE FROM t");
        assert_eq!(
            counts(&source.configure("audit = false\n[tables.t]\ncapture = 'log'").json("run")),
            json!([0, 0, 1])
        );
        assert_eq!(source.query("SELECT count(*) FROM _annals.statements"), entries);
    }
}
