//! Sources that are down, slow or cut off.

use std::net::TcpListener;
use std::time::Duration;

use super::{colors, section};
use crate::database::{Kind, Source};
use crate::project::Project;

#[test]
fn one_failing_table_does_not_stop_the_others() {
    for source in Source::by_every_client() {
        colors(
            &source,
            "timestamp",
            "[tables.absent]\n[tables.broken]\nkey = ['id']\nquery = 'SELECT nothing FROM t_color'",
        );
        source.run("run").expect(1, "absent: the source has no table").expect(1, "broken: the source failed");
        assert_eq!(source.query("SELECT count(*) FROM t_color"), "4");
    }
}

#[test]
fn a_server_that_never_answers_times_out_and_no_message_has_the_password() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    for scheme in ["postgres", "mysql"] {
        let project = Project::new();
        let configure = |url: &str| {
            project.write(
                "annals.toml",
                format!("[sources.db]\nurl = '{url}'\nconnect_timeout = '100ms'\nretries = 1\n[tables.t]"),
            )
        };
        let timed_out = configure(&format!("{scheme}://etl:hunter2@{address}/db"))
            .run("run")
            .expect(1, "no answer within connect_timeout");
        let malformed =
            configure(&format!("{scheme}://etl:hunter2#@{address}/db")).run("run").expect(2, "cannot be read");
        let stored = String::from_utf8_lossy(&std::fs::read(project.path("warehouse.duckdb")).unwrap()).into_owned();
        assert!(!format!("{timed_out:?}{malformed:?}{stored}").contains("hunter2"));
    }
}

#[test]
fn a_run_that_waits_for_the_warehouse_reads_the_source_as_it_is_afterwards() {
    for source in Source::by_every_client() {
        colors(&source, "snapshot", "");
        source.ok("run");
        source.configure("[tables.later]");
        let holder = duckdb::Connection::open(source.path("warehouse.duckdb")).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| source.ok("run --wait 600"));
            std::thread::sleep(Duration::from_millis(500));
            source.execute("CREATE TABLE later (id INTEGER PRIMARY KEY); INSERT INTO later VALUES (7)");
            std::thread::sleep(Duration::from_millis(1100));
            drop(holder);
        });
        assert_eq!(source.query("SELECT id FROM later"), "7");
    }
}

#[test]
fn a_statement_that_waits_too_long_fails_its_table() {
    for source in Source::servers_by_every_client() {
        colors(&source, "snapshot", "");
        source.execute("CREATE TABLE unlocked (id INTEGER PRIMARY KEY)");
        source.configure(&format!("statement_timeout = '2s'\n{}[tables.unlocked]", section("t_color", "snapshot", "")));
        let mut keeper = source.session();
        keeper.execute(if source.is_mysql() { "LOCK TABLES t_color WRITE" } else { "BEGIN; LOCK TABLE t_color" });
        source.run("run").expect(1, "no answer within statement_timeout");
        assert_eq!(
            source.query("SELECT table_name, status FROM _annals.runs ORDER BY run"),
            "t_color,failed\nunlocked,loaded"
        );
    }
}

#[test]
fn a_connection_that_is_cut_in_mid_read_is_tried_again() {
    for (retries, code) in [(0, 1), (2, 0)] {
        for source in Source::servers_by_every_client() {
            colors(&source, "snapshot", "");
            let (pause, sleeper) = match source.kind {
                Kind::Postgres => (
                    "pg_sleep(0.5)::text",
                    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
                ),
                _ => (
                    "sleep(0.5)",
                    "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User sleep'",
                ),
            };
            source.configure(&format!(
                "retries = {retries}\n[tables.t]\nkey = ['id']\nquery = \"SELECT id, {pause} AS pause FROM t_color\""
            ));
            std::thread::scope(|scope| {
                let (run, mut killer) = (scope.spawn(|| source.run("run")), source.session());
                let id = std::iter::repeat_with(|| killer.select(sleeper))
                    .find(|id| !id.is_empty() || run.is_finished())
                    .unwrap();
                killer.execute(&if source.is_mysql() {
                    format!("KILL {id}")
                } else {
                    format!("SELECT pg_terminate_backend({id})")
                });
                run.join().unwrap().expect(code, "");
            });
            assert_eq!(
                source.query("SELECT status, inserted FROM _annals.runs"),
                if code == 0 { "loaded,4" } else { "failed,0" }
            );
        }
    }
}

#[test]
fn a_query_cannot_write_to_the_source() {
    for source in Source::servers_by_every_client().filter(|source| source.kind == Kind::Postgres) {
        source
            .execute("CREATE SEQUENCE counter")
            .configure("[tables.t]\nkey = ['id']\nquery = \"SELECT nextval('counter') AS id\"");
        source.run("run").expect(1, "read-only transaction");
    }
}

#[test]
fn tls_checks_the_servers_certificate() {
    for source in Source::on_servers() {
        colors(&source, "snapshot", "");
        let (mode, authority) = if source.is_mysql() {
            ("ssl-mode=verify_identity", "ssl-ca")
        } else {
            ("sslmode=verify-full", "sslrootcert")
        };
        let url = format!("{}?{mode}", source.url.replace("127.0.0.1", "localhost"));
        let run = |url: &str| {
            source.write("annals.toml", format!("[sources.db]\nurl = '{url}'\n[tables.t_color]")).run("run")
        };
        run(&url).expect(1, "certificate");
        run(&format!("{url}&{authority}={}", std::env::var("ANNALS_TEST_CERTIFICATE").unwrap())).expect(0, "");
    }
}
