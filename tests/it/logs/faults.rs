//! Wrong settings, missing rights and lost logs. Those that disturb a whole server have servers of their own.

use super::{started, stories};
use crate::database::{Kind, OwnServers, Source};
use crate::project::{Project, SPOOLED, listed};

#[test]
fn a_slot_is_installed_shown_lost_renewed_and_removed() {
    for source in Source::on_postgres() {
        source.execute("CREATE TABLE early (id int PRIMARY KEY)").configure("[tables.early]\ncapture = 'log'");
        source.run("run").expect(2, "annals capture install");
        assert!(source.ok("capture sql").stdout.contains("pg_create_logical_replication_slot"));
        started(&source, "");
        source.ok("capture install");
        source.execute("UPDATE t SET v = 'B' WHERE id = 1");
        let figures = || {
            let status = &source.json("status t")[0];
            assert!(
                status["position"].as_str().unwrap().starts_with("LSN ") && status["lag_seconds"].is_u64(),
                "{status}"
            );
            ["lag_bytes", "retained_wal_bytes"].map(|name| status[name].as_u64().unwrap())
        };
        assert!(figures().iter().all(|bytes| *bytes > 0));
        let own = "FROM pg_replication_slots WHERE database = current_database()";
        let confirmed = || source.select(&format!("SELECT confirmed_flush_lsn - '0/0' {own}")).parse::<u64>().unwrap();
        let before = confirmed();
        source.ok("run");
        assert!(confirmed() > before);

        source.execute(&format!("UPDATE t SET v = 'C' WHERE id = 1; SELECT pg_drop_replication_slot(slot_name) {own}"));
        source.run("run").expect(1, "is gone").expect(1, "run --full");
        source.ok("capture install");
        source.run("run").expect(1, "has moved past");
        source
            .execute(&format!("SELECT pg_drop_replication_slot(slot_name) {own}"))
            .run("run --full")
            .expect(0, "are lost");
        source.execute("UPDATE t SET v = 'D' WHERE id = 1").ok("run");
        assert_eq!(stories(&source, "t"), "1:ABCD 2:X");

        source.ok("capture uninstall");
        assert_eq!(source.select(&format!("SELECT (SELECT count(*) {own}), count(*) FROM pg_publication")), "0,0");
    }
}

#[test]
fn uninstalling_a_table_that_has_left_the_log_says_that_its_slot_remains() {
    for source in Source::on_postgres() {
        let slots = || source.select("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()");
        started(&source, "");
        source.configure("[tables.t]\ncapture = 'snapshot'");
        assert!(source.ok("capture uninstall t").stdout.contains("still in the publication annals_"));
        assert_eq!(slots(), "1");

        source.configure("[tables.t]\ncapture = 'log'").ok("capture uninstall t");
        assert_eq!(slots(), "0");
        source.configure("[tables.t]\ncapture = 'snapshot'");
        assert_eq!(source.ok("capture uninstall t").stdout, "The change log of t is removed.\n");
    }
}

#[test]
fn a_table_that_postgres_cannot_log_is_not_published() {
    for source in Source::on_postgres().filter(|source| !source.is_postgres_18()) {
        source.execute("CREATE TABLE t (id int, v text, twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO t VALUES (1, 'A')");
        source.configure("[tables.t]\ncapture = 'log'").run("capture install").expect(2, "no key is set");
        source
            .configure("[tables.t]\ncapture = 'log'\nkey = ['id']")
            .run("capture install")
            .expect(2, "ignore = [\"twice\"]");
        source.configure("[tables.t]\ncapture = 'log'\nkey = ['id']\nignore = ['twice']");
        source.run("capture install").expect(2, "REPLICA IDENTITY FULL");
        // Were it published, Postgres would refuse this update.
        source.execute("UPDATE t SET v = 'B'; ALTER TABLE t REPLICA IDENTITY FULL").ok("capture install");
        source.ok("run");
        source.execute("UPDATE t SET id = 2").ok("run");
        assert_eq!(stories(&source, "t"), "1:B. 2:B");
        source.execute("INSERT INTO t VALUES (2, 'C')").run("run").expect(3, "id=2");
    }
}

#[test]
fn a_missing_privilege_is_named_and_the_named_ones_are_enough() {
    for source in Source::on_servers() {
        started(&source, "");
        let user = &source.name;
        let (create, grants): (_, &[(&str, String)]) = match source.kind {
            Kind::Postgres => (
                format!("CREATE ROLE {user} LOGIN; GRANT SELECT ON t TO {user}"),
                &[("ALTER ROLE <user> REPLICATION", format!("ALTER ROLE {user} REPLICATION"))],
            ),
            _ => (
                format!(
                    "CREATE USER {user}@localhost IDENTIFIED BY 'p@ss'; GRANT SELECT ON {user}.* TO {user}@localhost"
                ),
                &[
                    (
                        "GRANT REPLICATION SLAVE, REPLICATION CLIENT",
                        format!("GRANT REPLICATION CLIENT ON *.* TO {user}@localhost"),
                    ),
                    (
                        "GRANT REPLICATION SLAVE, REPLICATION CLIENT",
                        format!("GRANT REPLICATION SLAVE ON *.* TO {user}@localhost"),
                    ),
                    ("GRANT LOCK TABLES", format!("GRANT LOCK TABLES ON {user}.* TO {user}@localhost")),
                ],
            ),
        };
        source.execute(&create).execute("UPDATE t SET v = 'B' WHERE id = 1");
        let (scheme, place) = (source.url.split_once("://").unwrap().0, source.url.split_once('@').unwrap().1);
        source.write(
            "annals.toml",
            format!("[sources.db]\nurl = '{scheme}://{user}:p%40ss@{place}'\n[tables.t]\ncapture = 'log'"),
        );
        for (hint, grant) in grants.iter().filter(|(hint, _)| source.kind == Kind::MySql || !hint.contains("LOCK")) {
            let outcome = source.run("run --full");
            assert!(outcome.code == Some(1) && outcome.stderr.contains(hint), "{outcome:#?}");
            source.execute(grant);
        }
        source.ok("run --full");
        source.execute("UPDATE t SET v = 'C' WHERE id = 1").ok("run");
        assert_eq!(stories(&source, "t"), "1:ABC 2:X");
    }
}

#[test]
fn sqlite_and_views_have_no_log() {
    let source = Source::sqlite();
    source.configure("[tables.t]\ncapture = 'log'").run("run").expect(2, "use trigger capture");
    for source in Source::on_servers() {
        started(&source, "");
        source.execute("CREATE VIEW w AS SELECT * FROM t").configure("[tables.w]\ncapture = 'log'\nkey = ['id']");
        source.run("run").expect(2, "not a view");
    }
}

#[test]
fn what_is_done_to_a_whole_server_loses_nothing_in_silence() {
    let Some(servers) = OwnServers::start() else { return };
    for source in servers.sources() {
        started(&source, "");
        if source.is_mysql() {
            wrong_settings(&source);
            unusual_events(&source);
            binlog_files(&source);
            lost_binlogs(&source);
        } else {
            lost_wal(&source);
        }
    }
}

fn lost_wal(source: &Source) {
    let mut session = source.session();
    session.execute("BEGIN; UPDATE t SET v = 'B' WHERE id = 1; PREPARE TRANSACTION 'later'");
    source.ok("run --full");
    session.execute("COMMIT PREPARED 'later'");
    source.ok("run");
    for statement in ["ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()"] {
        session.execute(statement);
    }
    super::eventually("the slot is lost", || {
        session.execute("UPDATE t SET v = 'C' WHERE id = 1; SELECT pg_switch_wal()");
        session.execute("CHECKPOINT");
        session.select("SELECT wal_status FROM pg_replication_slots") == "lost"
    });
    source.run("run").expect(1, "max_slot_wal_keep_size");
    source.run("run --full").expect(0, "are lost");
    source.execute("UPDATE t SET v = 'D' WHERE id = 1").ok("run");
    assert_eq!(stories(source, "t"), "1:ABCD 2:X");
}

fn wrong_settings(source: &Source) {
    for (setting, wrong, right) in
        [("format", "MIXED", "ROW"), ("row_image", "MINIMAL", "FULL"), ("row_metadata", "MINIMAL", "FULL")]
    {
        source.execute(&format!("SET GLOBAL binlog_{setting} = {wrong}"));
        let fix = format!("SET GLOBAL binlog_{setting} = '{right}'");
        source.run("run").expect(1, &fix);
        if setting == "row_metadata" {
            source.execute("UPDATE t SET v = 'B' WHERE id = 1");
        }
        source.execute(&fix);
    }
    source.run("run").expect(3, "does not name the columns");
    source.run("run --full").expect(0, "are lost");
    assert_eq!(stories(source, "t"), "1:AB 2:X");
}

fn unusual_events(source: &Source) {
    let mut session = source.session();
    session.execute("FLUSH BINARY LOGS");
    session.execute(match source.kind {
        Kind::MariaDb => "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
        _ => "SET binlog_transaction_compression = ON",
    });
    session.execute("UPDATE t SET v = repeat('C', 20) WHERE id = 1");
    for (value, ending) in [
        ("no", "XA PREPARE 'x'; XA ROLLBACK 'x'"),
        ("D", "XA PREPARE 'x'; XA COMMIT 'x'"),
        ("E", "XA COMMIT 'x' ONE PHASE"),
    ] {
        session.execute(&format!("XA START 'x'; UPDATE t SET v = '{value}' WHERE id = 1; XA END 'x'; {ending}"));
    }
    session.execute("FLUSH BINARY LOGS");
    assert_eq!(source.ok("run").stderr, "");
    session.execute("XA START 'y'; UPDATE t SET v = 'F' WHERE id = 1; XA END 'y'; XA PREPARE 'y'");
    source.ok("run");
    session.execute("XA COMMIT 'y'");
    source.run("run").expect(0, "an XA transaction");
    assert_eq!(stories(source, "t"), format!("1:AB{}DEF 2:X", "C".repeat(20)));
}

fn binlog_files(source: &Source) {
    let mut session = source.session();
    // So that the files' first commits share their second, as they do their offset.
    session.execute("SET timestamp = unix_timestamp()");
    session.execute(
        "FLUSH BINARY LOGS; CREATE TABLE f (id int PRIMARY KEY, v text); INSERT INTO f VALUES (1, 'A'), (2, 'X')",
    );
    session
        .execute("UPDATE f SET v = 'B' WHERE id = 1; FLUSH BINARY LOGS; UPDATE f SET id = 3 WHERE id = 2; TRUNCATE f");
    session.execute("INSERT INTO f VALUES (1, 'C'); FLUSH BINARY LOGS");
    let folder = session.select("SELECT @@datadir");
    let is_binlog =
        |path: &&std::path::PathBuf| path.to_str().unwrap().contains("binlog.0") && path.extension().unwrap() != "idx";
    let files = listed(folder.as_ref());
    let [.., first, second, _open] = files.iter().filter(is_binlog).collect::<Vec<_>>()[..] else {
        panic!("{files:?}")
    };

    let project = Project::new();
    let load = format!("load f --format binlog {} {}", first.display(), second.display());
    project.ok(&load);
    assert_eq!(project.json(&load)["runs"][1]["unchanged"], 3);
    assert_eq!(stories(&project, "f"), "1:AB.C 2:X. 3:X.");
    // A commit is known again, whether or not it was taken in pieces.
    assert_eq!(project.json(&format!("{SPOOLED} {load}"))["runs"][1]["unchanged"], 3);
    let spooled = Project::new();
    spooled.ok(&format!("{SPOOLED} {load}"));
    assert_eq!(spooled.json(&load)["runs"][1]["unchanged"], 3);
    let versions = |project: &Project| project.query("SELECT id, v, valid_from, valid_to FROM f ORDER BY ALL");
    assert_eq!(versions(&spooled), versions(&project));

    let whole = std::fs::read(first).unwrap();
    for length in (0..whole.len()).step_by(97) {
        let (mut flipped, outcome) = (whole.clone(), || project.run("load f --format binlog damaged.000001 --dry-run"));
        flipped[length] ^= 0x40;
        project.write("damaged.000001", flipped);
        assert!(matches!(outcome().code, Some(0 | 3)), "{:#?}", outcome());
    }
    project
        .write("cut.000001", &whole[..whole.len() - 9])
        .run("load g --events-of f --format binlog cut.000001")
        .expect(3, "is cut off");
}

fn lost_binlogs(source: &Source) {
    let mut session = source.session();
    source.ok("run");
    session.execute("UPDATE t SET v = 'G' WHERE id = 1; FLUSH BINARY LOGS");
    super::eventually("the binlog is purged", || {
        let files = session.select("SHOW BINARY LOGS");
        session
            .execute(&format!("PURGE BINARY LOGS TO '{}'", files.lines().last().unwrap().split(',').next().unwrap()));
        files.lines().count() == 1
    });
    source.run("run").expect(1, "purged").expect(1, "run --full");
    let reset = if source.kind == Kind::MySql { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
    session.execute(reset);
    source.run("run --full").expect(0, "are lost");
    // The same file and offset exist again, and are another log.
    session.execute("DO SLEEP(1.1)");
    session.execute(&format!("UPDATE t SET v = 'H' WHERE id = 1; {reset}; INSERT INTO f VALUES (9, 'filler')"));
    source.run("run").expect(1, "the binlog was reset");
    source.ok("run --full");
    source.execute("UPDATE t SET v = 'I' WHERE id = 1").ok("run");
    assert!(stories(source, "t").ends_with("FGHI 2:X"));
}
