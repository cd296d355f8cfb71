//! A Postgres publication has every change of its tables, and leaves them writable.

use super::blind_spots::logged;
use super::{started, stories};
use crate::database::Source;

const LOG: &str = "[tables.t]\ncapture = 'log'\nverify = 'off'\nkey = ['id']";

/// Runs the statements that a refusal's hint gives.
fn follow_hint(source: &Source, command: &str, cause: &str) {
    let said = source.run(command).expect(2, cause).stderr;
    source.execute(said.split_once("hint: run ").unwrap().1);
}

#[test]
fn a_column_list_is_refused_unless_the_other_columns_are_ignored() {
    for source in Source::on_postgres() {
        source.execute("CREATE TABLE t (id int PRIMARY KEY, v text, n int); INSERT INTO t VALUES (1, 'A', 1)");
        source.configure(&format!("slot = '{}'\n{LOG}", source.name));
        source.execute(&format!(
            "CREATE PUBLICATION {} FOR TABLE t (id, v) WITH (publish_via_partition_root)",
            source.name
        ));
        source.run("capture install").expect(2, "leaves out the column \"n\"");
        source.reconfigure("key =", "ignore = ['n']\nkey =").ok("capture install");
        source.ok("run");
        source.execute("UPDATE t SET v = 'B'").execute("UPDATE t SET v = 'C'").ok("run");
        assert_eq!(stories(&source, "t"), "1:ABC");
        source.reconfigure("ignore = ['n']", "").run("run").expect(2, "leaves out the column \"n\"");
    }
}

#[test]
fn each_partition_of_a_table_without_a_key_gets_its_fix_and_stays_writable() {
    for source in Source::on_postgres() {
        source.execute(
            "CREATE TABLE t (id int, v text, large text) PARTITION BY RANGE (id); ALTER TABLE t ALTER large SET STORAGE EXTERNAL;
             CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
             INSERT INTO t VALUES (1, 'A', repeat('x', 9000)), (11, 'X', '')",
        );
        source.configure(LOG).execute("ALTER TABLE t REPLICA IDENTITY FULL");
        follow_hint(&source, "capture install", "some of its partitions have not");
        source.ok("capture install");
        source.ok("run");
        source.execute("UPDATE t SET id = 2 WHERE id = 1; UPDATE t SET v = 'Y' WHERE id = 11").ok("run");
        source.execute("CREATE TABLE later PARTITION OF t DEFAULT; INSERT INTO t VALUES (21, 'M', '')");
        source.execute("UPDATE t SET v = 'N' WHERE id = 21").ok("run");
        assert_eq!(stories(&source, "t"), "1:A. 2:A 11:XY 21:MN");
        source.assert_mirrors("t", "id, length(large)");
    }
}

#[test]
fn a_root_that_logs_whole_rows_is_refused_while_its_keyed_partitions_do_not() {
    for source in Source::on_postgres() {
        logged(
            &source,
            "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE every PARTITION OF t DEFAULT;
             ALTER TABLE t ALTER v SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, repeat('x', 9000))",
        );
        source.execute("ALTER TABLE t REPLICA IDENTITY FULL").execute("UPDATE t SET id = 2");
        follow_hint(&source, "run", "some of its partitions have not");
        source.ok("run");
        source.assert_mirrors("t", "id, length(v)");
        source.execute("UPDATE t SET id = 3").ok("run");
        source.assert_mirrors("t", "id, length(v)");
    }
}

#[test]
fn a_published_table_that_loses_its_key_stays_writable() {
    for source in Source::on_postgres() {
        started(&source, "key = ['id']");
        source.execute("ALTER TABLE t DROP CONSTRAINT t_pkey").execute("UPDATE t SET v = 'B' WHERE id = 1").ok("run");
        assert_eq!(stories(&source, "t"), "1:AB 2:X");
        source.ok("capture uninstall");
        assert_eq!(source.select("SELECT count(*) FROM pg_event_trigger"), "0");
    }
}

#[test]
fn generated_columns_leave_a_table_writable_on_postgres_18() {
    for source in Source::on_postgres().filter(Source::is_postgres_18) {
        source.execute("CREATE TABLE t (id int, v text, loud text GENERATED ALWAYS AS (upper(v)) STORED); INSERT INTO t VALUES (1, 'a')");
        follow_hint(source.configure(LOG), "capture install", "replica identity lacks the key");
        source.ok("capture install");
        source.ok("run");
        source
            .execute("UPDATE t SET v = 'b'; INSERT INTO t VALUES (2, 'x')")
            .execute("DELETE FROM t WHERE id = 2")
            .ok("run");
        assert_eq!(stories(&source, "t"), "1:ab 2:x.");
        source.assert_mirrors("t", "id, loud");

        source
            .execute("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) VIRTUAL")
            .execute("UPDATE t SET v = 'c'");
        source.run("run").expect(2, "generated column \"twice\"");
        source.reconfigure("key =", "ignore = ['twice']\nkey =").run("capture install").expect(2, "virtual column");
        source
            .execute("UPDATE t SET v = 'd'; ALTER TABLE t ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT")
            .ok("capture install");
        source.execute("UPDATE t SET v = 'e'").ok("run");
        source.assert_mirrors("t", "id, loud");
    }
}

#[test]
fn a_backlog_past_the_roles_limits_is_worked_off_in_steps() {
    for source in Source::on_postgres() {
        started(&source, "");
        let url = source.user(
            "GRANT SELECT ON t TO USER; ALTER ROLE USER REPLICATION; ALTER ROLE USER SET work_mem = '64kB';
             ALTER ROLE USER SET temp_file_limit = '64kB'; ALTER ROLE USER SET statement_timeout = '5s'",
        );
        let mut writer = source.session();
        for batch in 1..=20 {
            writer.execute(&format!(
                "INSERT INTO t SELECT {batch} * 1000 + generate_series(1, 1000), 'twenty characters...'"
            ));
        }
        let end = source.select("SELECT pg_current_wal_lsn()");
        let trace = source.reconfigure(&source.url, &url).ok("ANNALS_WAL_STEP_BYTES=500000 run -vv").stderr;
        assert!(trace.matches("TEMP TABLE incoming").count() > 3, "each step is stored by itself");
        source.assert_mirrors("t", "count(*)");
        let is_past = format!(
            "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE database = current_database()"
        );
        assert_eq!(source.select(&is_past), "t");
    }
}
