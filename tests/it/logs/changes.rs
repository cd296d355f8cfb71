//! What each kind of change at the source does to history.

use itertools::Itertools;
use serde_json::json;

use super::{started, stories};
use crate::database::{Kind, Source};
use crate::project::{SPOOLED, counts};

#[test]
fn each_committed_state_is_a_version_and_no_other() {
    for source in Source::on_servers() {
        started(&source, "");
        let mut session = source.session();
        for statement in [
            "UPDATE t SET v = 'B' WHERE id = 1",
            "UPDATE t SET v = 'C' WHERE id = 1",
            "UPDATE t SET v = 'A' WHERE id = 1",
            "BEGIN; UPDATE t SET v = 'p' WHERE id = 1; UPDATE t SET v = 'D' WHERE id = 1; INSERT INTO t VALUES (7, 'q'); DELETE FROM t WHERE id = 7; COMMIT",
            "BEGIN; UPDATE t SET v = 'r'; ROLLBACK",
            "BEGIN; UPDATE t SET v = NULL WHERE id = 1; SAVEPOINT s; UPDATE t SET v = 's'; ROLLBACK TO SAVEPOINT s; COMMIT",
            "UPDATE t SET id = 3 WHERE id = 2",
            "DELETE FROM t WHERE id = 1",
            "INSERT INTO t VALUES (1, 'E')",
        ] {
            session.execute(statement);
        }
        let rehearsed = source.json("run --dry-run");
        assert_eq!((stories(&source, "t"), &rehearsed["runs"][0]["status"]), ("1:A 2:X".into(), &json!("dry-run")));
        assert_eq!([counts(&rehearsed), counts(&source.json("run"))], [json!([2, 5, 2]), json!([2, 5, 2])]);
        assert_eq!(stories(&source, "t"), "1:ABCAD_.E 2:X. 3:X");
        assert_eq!(source.query("SELECT count(DISTINCT if(id = 2, valid_to, valid_from)) FROM t WHERE id > 1"), "1");
        assert_eq!(counts(&source.json("run")), json!([0, 0, 0]));

        session.execute("INSERT INTO t VALUES (4, 'F')");
        session.execute("TRUNCATE TABLE t");
        session.execute("INSERT INTO t VALUES (3, 'G')");
        source.ok("run");
        assert_eq!(stories(&source, "t"), "1:ABCAD_.E. 2:X. 3:X.G 4:F.");
        source.ok("check --source");
    }
}

#[test]
fn a_transaction_too_large_for_memory_is_one_commit() {
    for source in Source::on_servers() {
        source.execute("CREATE TABLE u (id INTEGER PRIMARY KEY, v VARCHAR(20))");
        started(&source, "[tables.u]\ncapture = 'log'");
        let rows = (3..=5000).map(|id| format!("({id}, 'N')")).join(", ");
        source.session().execute(&format!(
            "BEGIN; INSERT INTO t VALUES {rows}; INSERT INTO u SELECT * FROM t; UPDATE t SET v = 'M' WHERE id % 2 = 1;
             SAVEPOINT s; UPDATE t SET v = 's'; ROLLBACK TO SAVEPOINT s;
             DELETE FROM u WHERE id > 4000; UPDATE t SET id = 0 WHERE id = 2; COMMIT"
        ));
        assert_eq!(counts(&source.json("ANNALS_SPOOL_BYTES=20000 run")), json!([4999, 1, 1]));
        source.assert_mirrors("t", "id, v");
        source.assert_mirrors("u", "id, v");
        let times = "SELECT count(DISTINCT valid_from) FROM (FROM t UNION ALL FROM u) WHERE is_current";
        assert_eq!(source.query(times), "1");
    }
}

#[test]
fn a_version_starts_at_its_commit_and_tables_share_it() {
    for source in Source::on_servers() {
        source.execute("CREATE TABLE u (id INTEGER PRIMARY KEY, v VARCHAR(20))");
        started(
            &source,
            "[tables.u]\ncapture = 'log'\n[tables.now]\nfrom = 't'\ncapture = 'log'\nstrategy = 'overwrite'",
        );
        let (mut slow, mut quick) = (source.session(), source.session());
        slow.execute("BEGIN; UPDATE t SET v = 'B' WHERE id = 1; INSERT INTO u VALUES (1, 'B')");
        quick.execute("UPDATE t SET v = 'Y' WHERE id = 2");
        // One table is left behind, and must still find the same times.
        source.ok("run t");
        assert_eq!(stories(&source, "t"), "1:A 2:XY");
        let before = chrono::Utc::now().timestamp();
        slow.execute("COMMIT");
        let after = chrono::Utc::now().timestamp() + 1;
        source.ok("run t");
        source.ok("run");
        let sql = format!(
            "SELECT t.valid_from = u.valid_from, t.valid_from > (SELECT valid_from FROM t WHERE v = 'Y'),
                    epoch(t.valid_from) BETWEEN {before} AND {after} FROM t JOIN u USING (v)"
        );
        assert_eq!(source.query(&sql), "true,true,true");
        assert_eq!(source.query("FROM now ORDER BY id"), "1,B\n2,Y");
    }
}

#[test]
fn a_value_that_the_log_leaves_out_is_carried_forward() {
    for source in Source::on_servers() {
        let mut session = source.session();
        session.execute(match source.kind {
            Kind::Postgres => {
                "CREATE TABLE t (id int PRIMARY KEY, v text, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL"
            }
            _ => "CREATE TABLE t (id int PRIMARY KEY, v text, big text); SET binlog_row_image = MINIMAL",
        });
        session.execute("INSERT INTO t VALUES (1, 'A', repeat('x', 9000))");
        source
            .configure("[tables.t]\ncapture = 'log'\n[tables.stepwise]\nfrom = 't'\ncapture = 'log'")
            .ok("capture install");
        source.ok("run");
        for statement in [
            "UPDATE t SET v = 'B'",
            "UPDATE t SET id = 2",
            "UPDATE t SET v = 'C'",
            "UPDATE t SET big = repeat('y', 8000)",
            "UPDATE t SET id = 1, v = 'D'",
            "UPDATE t SET v = 'E', big = NULL",
            "UPDATE t SET v = 'F'",
        ] {
            session.execute(statement);
            source.ok("run stepwise");
        }
        source.ok(&format!("{SPOOLED} run"));
        for table in ["t", "stepwise"] {
            let sql = format!("SELECT string_agg(concat(id, v, length(big)), ' ' ORDER BY valid_from) FROM {table}");
            assert_eq!(source.query(&sql), "1A9000 1B9000 2B9000 2C9000 2C8000 1D8000 1E 1F");
        }
    }
}

#[test]
fn columns_come_and_go_and_rows_that_change_unlogged_are_found() {
    for source in Source::on_servers() {
        started(&source, "");
        let mut session = source.session();
        session.execute("UPDATE t SET v = 'B' WHERE id = 1");
        session.execute("ALTER TABLE t ADD n INTEGER DEFAULT 5");
        session.execute("UPDATE t SET n = 6 WHERE id = 1");
        let said = source.ok("run").stderr;
        assert!(said.contains("adds the column n") && said.contains("so it was read whole"), "{said}");
        let all = "SELECT string_agg(concat(id, v, n), ' ' ORDER BY id, valid_from) FROM t";
        assert_eq!(source.query(all), "1A 1B 1B6 2X 2X5");

        session.execute("ALTER TABLE t DROP v");
        session.execute("UPDATE t SET n = 7 WHERE id = 1");
        source.run("run").expect(0, "lacks the column v");
        assert_eq!(source.query(all), "1A 1B 1B6 17 2X 2X5 25");

        session.execute(match source.kind {
            Kind::Postgres => "ALTER TABLE t ALTER n TYPE integer USING n + 1",
            _ => "SET binlog_format = STATEMENT; UPDATE t SET n = n + 1",
        });
        source.run("run").expect(0, "so it was read whole");
        assert_eq!(source.query("SELECT sum(n) FROM t_current"), "14");
        assert_eq!(source.ok("run").stderr, "");
    }
}

#[test]
fn an_undone_run_is_followed_by_a_snapshot() {
    for source in Source::on_servers() {
        started(&source, "");
        source.execute("UPDATE t SET v = 'B' WHERE id = 1").execute("UPDATE t SET v = 'C' WHERE id = 1").ok("run");
        source.ok("undo 2 --yes");
        assert_eq!(stories(&source, "t"), "1:A 2:X");
        source.ok("run");
        source.execute("UPDATE t SET v = 'D' WHERE id = 1").ok("run");
        assert_eq!(stories(&source, "t"), "1:ACD 2:X");
        assert_eq!(
            source.query("SELECT string_agg(kind, ' ' ORDER BY run) FROM _annals.runs"),
            "snapshot log undo snapshot log"
        );
    }
}

#[test]
fn a_refused_table_keeps_its_place_and_the_others_go_on() {
    for source in Source::on_servers() {
        source.execute("CREATE TABLE u (id INTEGER PRIMARY KEY, v VARCHAR(20))");
        let config = |more: &str| format!("[tables.u]\ncapture = 'log'\ntypes = {{ v = 'integer' }}\n{more}");
        started(&source, &config(""));
        source.execute("BEGIN; INSERT INTO u VALUES (1, '1'), (2, 'two'); UPDATE t SET v = 'B' WHERE id = 1; COMMIT");
        let place = if source.is_mysql() { "u, binlog 0" } else { "u, LSN " };
        source.run("run").expect(3, place).expect(3, "\"two\" does not fit");
        source.execute("UPDATE u SET v = '3' WHERE id = 2").run("run").expect(3, place);
        assert_eq!((stories(&source, "t"), source.query("SELECT count(*) FROM u")), ("1:AB 2:X".into(), "0".into()));

        source.configure(&format!("[tables.t]\ncapture = 'log'\n{}", config("on_bad_row = 'quarantine'"))).ok("run");
        assert_eq!(source.query("FROM u_current ORDER BY id"), "1,1\n2,3");
        assert!(source.query("SELECT reason FROM _annals.rejects").contains(&place[3..]));
    }
}

#[test]
fn a_partitioned_table_is_one_table_and_a_dropped_partition_ends_its_rows() {
    for source in Source::on_servers() {
        let (create, drop) = match source.kind {
            Kind::Postgres => (
                "; CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t DEFAULT",
                "DROP TABLE low",
            ),
            _ => (
                " (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)",
                "ALTER TABLE t DROP PARTITION low",
            ),
        };
        source.execute(&format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(20)) PARTITION BY RANGE (id){create}"
        ));
        source.configure("[tables.t]\ncapture = 'log'").ok("capture install");
        source.ok("run");
        source
            .execute("INSERT INTO t VALUES (1, 'A'), (2, 'B')")
            .execute("UPDATE t SET id = 12 WHERE id = 2")
            .ok("run");
        source.execute(drop).ok("run");
        assert_eq!(stories(&source, "t"), "1:A. 2:B. 12:B");
    }
}

#[test]
fn mysqls_computed_and_hidden_columns_are_as_a_select_shows_them() {
    for source in Source::on_servers().filter(Source::is_mysql) {
        let index = if source.kind == Kind::MariaDb { "UNIQUE (v)" } else { "INDEX ((length(v)))" };
        source.execute(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text, a int AS (id + 1) VIRTUAL, b int AS (id + 2) STORED, c int INVISIBLE DEFAULT 7, {index})"
        ));
        source.configure("[tables.t]\ncapture = 'log'").ok("run");
        source.execute("INSERT INTO t (id, v) VALUES (1, 'A'); UPDATE t SET v = 'B'; UPDATE t SET id = 2");
        assert_eq!(source.ok("run").stderr, "");
        assert_eq!(source.query("SELECT id, v, a, b, c FROM t ORDER BY valid_from"), "1,A,2,3,7\n1,B,2,3,7\n2,B,3,4,7");
        if source.kind == Kind::MariaDb {
            source.execute("CREATE TABLE s (id int PRIMARY KEY) WITH SYSTEM VERSIONING");
            source.configure("[tables.s]\ncapture = 'log'").run("run").expect(2, "system-versioned");
        }
    }
}

#[test]
fn a_pruned_and_published_table_goes_on() {
    for source in Source::on_servers().take(1) {
        started(&source, "");
        source.execute("UPDATE t SET v = 'B' WHERE id = 1").ok("run");
        for command in ["prune --before now --yes", "run", "forget t 2 --yes", "publish"] {
            source.ok(command);
        }
        source.execute("UPDATE t SET v = 'C'").run("run").expect(0, "whose key is forgotten");
        assert_eq!(stories(&source, "t"), "1:BC");
    }
}
