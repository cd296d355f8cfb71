//! Rows that a session cannot see are not deleted rows.

use std::thread;

use serde_json::json;

use super::transactions::BARE;
use super::{OFF, assert_mirrored, colors};
use crate::database::Source;
use crate::logs::eventually;
use crate::project::counts;
use crate::server::Server;

const THIRTY: &str = "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamptz DEFAULT '2020-01-01');
                      INSERT INTO t SELECT generate_series(1, 30), 'A'";
const POLICY: &str = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id > 10)";

#[test]
fn row_security_is_refused_unless_the_roles_view_is_accepted() {
    let tables = [
        "",
        "capture = 'timestamp'\nupdated = 'at'",
        "query = 'SELECT * FROM t'\nkey = ['id']",
        "capture = 'sequence'\nsequence = 'id'",
    ];
    for table in tables {
        for source in Source::on_postgres() {
            let url = source.execute(THIRTY).user("GRANT SELECT ON t TO USER");
            source.configure_at(&url, &format!("[tables.t]\n{table}\n{OFF}")).ok("run");
            source.execute(POLICY).run("run").expect(3, "row_security = true");
            source.run("check --source").expect(3, "row_security = true");
            assert_eq!(source.query("SELECT count(*) FROM t_current"), "30");
            assert_eq!(
                counts(&source.reconfigure("[tables", "row_security = true\n[tables").json("run")),
                json!([0, 0, 10])
            );
        }
    }
}

#[test]
fn a_log_does_not_show_what_row_security_hides() {
    for source in Source::on_postgres() {
        let url = source.execute(THIRTY).user("GRANT SELECT ON t TO USER; ALTER ROLE USER REPLICATION");
        source.configure(&format!("row_security = true\n[tables.t]\ncapture = 'log'\n{OFF}")).ok("capture install");
        source.execute(POLICY).reconfigure(&source.url, &url).run("run").expect(3, "BYPASSRLS");
        source.execute(&format!("ALTER ROLE {} BYPASSRLS", source.name));
        assert_eq!(counts(&source.json("run")), json!([30, 0, 0]));
    }
}

/// A snapshot that is older than such a statement sees no rows in what it has rewritten.
#[test]
fn a_run_that_starts_during_a_rewrite_invents_no_delete() {
    let rewrites = [
        "TRUNCATE low; INSERT INTO t SELECT generate_series(1, 100), 'A'",
        "ALTER TABLE t ALTER v TYPE text USING v || ''",
        "ALTER TABLE t DETACH PARTITION low; CREATE TABLE new (LIKE low); INSERT INTO new TABLE low; DROP TABLE low;
         ALTER TABLE t ATTACH PARTITION new FOR VALUES FROM (1) TO (101); ALTER TABLE new RENAME TO low",
    ];
    for table in ["", "capture = 'sequence'\nsequence = 'id'", "capture = 'log'", "query = 'SELECT id, v FROM t'"] {
        for source in Source::on_postgres() {
            source.execute(
                "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
                 CREATE TABLE low PARTITION OF t FOR VALUES FROM (1) TO (101); CREATE TABLE high PARTITION OF t DEFAULT;
                 INSERT INTO t SELECT generate_series(1, 1000), 'A'",
            );
            // This role cannot LOCK TABLE.
            let url = source.user("GRANT SELECT (id, v) ON t TO USER; ALTER ROLE USER REPLICATION");
            source.configure(&format!("[tables.t]\nkey = ['id']\n{table}\n{OFF}"));
            if table.contains("log") {
                source.ok("capture install");
            }
            source.reconfigure(&source.url, &url).ok("run");
            // The log has a truncate's deletes, which are true ones.
            for rewrite in &rewrites[usize::from(table.contains("log"))..] {
                let mut writer = source.session();
                writer.execute(&format!("BEGIN; {rewrite}"));
                thread::scope(|scope| {
                    let run = scope.spawn(|| source.json(if table.contains("log") { "run --full" } else { "run" }));
                    let waits = "SELECT count(*) FROM pg_stat_activity WHERE usename = current_database() AND wait_event_type = 'Lock'";
                    eventually("the run waits", || run.is_finished() || source.select(waits) != "0");
                    writer.execute("COMMIT");
                    assert_eq!(counts(&run.join().unwrap()), json!([0, 0, 0]), "{table}: {rewrite}");
                });
            }
            assert_eq!(source.query("SELECT count(*), count(valid_to) FROM t"), "1000,0");
        }
    }
}

#[test]
fn a_sequence_that_sessions_cache_hides_no_update() {
    for more in [OFF, BARE] {
        for source in Source::on_postgres() {
            source.execute("CREATE SEQUENCE s CACHE 20; CREATE TABLE t (id int PRIMARY KEY, v text, n bigint DEFAULT nextval('s'))");
            let (mut early, mut late) = (source.session(), source.session());
            early.execute("INSERT INTO t VALUES (1, 'A')");
            late.execute("INSERT INTO t VALUES (2, 'X')");
            source.configure(&format!("[tables.t]\ncapture = 'sequence'\nsequence = 'n'\n{more}")).ok("run");
            source.ok("run");
            early.execute("UPDATE t SET v = 'B', n = DEFAULT WHERE id = 1");
            source.ok("run");
            source.assert_mirrors("t", "id, v");
        }
    }
}

#[test]
fn mysql_5_7_is_polled() {
    let Some(server) = Server::mysql_5_7() else { return };
    for (mode, _) in &super::MODES[..5] {
        let source = server.source();
        source.execute("CREATE TABLE by_unique (a int NOT NULL, b int NOT NULL, UNIQUE (b, a))");
        colors(&source, mode, "");
        source.ok("run");
        source.execute(&format!("DELETE FROM t_color WHERE id = 2; {}", super::repaint(1, "Grey"))).ok("run");
        assert_mirrored(&source);
        assert!(source.ok(&format!("init {} --config new.toml", source.url)).stdout.contains("2 tables"));
        assert_eq!(source.json("run t_color --config new.toml")["runs"][0]["inserted"], 3);
    }
    server.source().configure("[tables.t]\ncapture = 'log'").run("run").expect(1, "needs MySQL 8.0");
}
