//! Changes that a log does not show as rows. Verification is off, so each is seen at its root.

use std::collections::HashSet;

use itertools::Itertools;
use serde_json::json;

use super::{started, stories};
use crate::database::{OwnServers, Source};
use crate::project::counts;

const OFF: &str = "verify = 'off'";

pub(super) fn logged(source: &Source, statements: &str) {
    source.execute(statements).configure(&format!("[tables.t]\ncapture = 'log'\n{OFF}")).ok("capture install");
    source.ok("run");
}

/// Has annals read as a user with the documented grants, and `select` for SELECT.
fn as_reader(source: &Source, select: &str) {
    let url = source.user(&format!(
        "GRANT {select} TO USER; GRANT LOCK TABLES ON USER.* TO USER; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO USER"
    ));
    source.configure_at(&url, &format!("[tables.t]\ncapture = 'log'\n{OFF}")).ok("run");
}

#[test]
fn a_cascade_is_seen_whatever_the_user_may_see_of_it() {
    for select in ["SELECT ON USER.*", "SELECT ON t"] {
        for source in Source::on_mysql() {
            source.execute(
                "CREATE TABLE g (id int PRIMARY KEY);
                 CREATE TABLE p (id int PRIMARY KEY, g int, FOREIGN KEY (g) REFERENCES g (id) ON DELETE CASCADE);
                 CREATE TABLE t (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
                 INSERT INTO g VALUES (1), (2); INSERT INTO p VALUES (1, 1), (2, 1), (3, 2); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
            );
            as_reader(&source, select);
            for write in
                ["DELETE FROM p WHERE id = 1", "UPDATE p SET id = 4 WHERE id = 2", "DELETE FROM g WHERE id = 2"]
            {
                source.execute(write).ok("run");
                source.assert_mirrors("t", "id, v");
            }
            assert_eq!(stories(&source, "(SELECT * REPLACE (v::text AS v) FROM t)"), "1:1. 2:24 3:3.");
        }
    }
}

#[test]
fn a_write_in_statement_format_that_does_not_name_the_table_is_seen() {
    for source in Source::on_mysql() {
        started(&source, OFF);
        source.execute(
            "CREATE VIEW w AS SELECT * FROM t; CREATE TABLE other (n int);
             CREATE TRIGGER copy AFTER INSERT ON other FOR EACH ROW UPDATE t SET v = 'C' WHERE id = 1",
        );
        source.ok("run");
        for write in ["UPDATE w SET v = 'B' WHERE id = 1", "INSERT INTO other VALUES (1)"] {
            source.execute(&format!("SET binlog_format = STATEMENT; {write}")).ok("run");
        }
        assert_eq!(stories(&source, "t"), "1:ABC 2:X");
    }
}

#[test]
fn a_column_that_the_user_may_not_select_is_not_taken_from_the_binlog() {
    for source in Source::on_mysql() {
        source.execute(
            "CREATE TABLE t (id int PRIMARY KEY, secret text, v text); INSERT INTO t VALUES (1, 'hidden', 'A')",
        );
        as_reader(&source, "SELECT (id, v) ON t");
        source.execute("UPDATE t SET v = 'B'; UPDATE t SET secret = 'other'; UPDATE t SET v = 'C'").ok("run");
        assert_eq!(source.csv("show t"), "id,v\n1,C\n");
        assert_eq!(stories(&source, "t"), "1:ABC");
    }
}

#[test]
fn the_rows_of_an_unlogged_partition_are_seen() {
    for source in Source::on_postgres() {
        logged(
            &source,
            "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
             CREATE UNLOGGED TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'A'), (2, 'X'), (3, 'Z')",
        );
        source
            .execute("UPDATE t SET v = 'Y' WHERE id = 2; DELETE FROM t WHERE id = 3")
            .run("run")
            .expect(0, "rest is unlogged");
        assert_eq!(stories(&source, "t"), "1:A 2:XY 3:Z.");
    }
}

#[test]
fn an_enum_label_that_is_renamed_inside_an_array_is_seen() {
    for source in Source::on_postgres() {
        logged(
            &source,
            "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE t (id int PRIMARY KEY, v mood[]); INSERT INTO t VALUES (1, '{sad}')",
        );
        source
            .execute("INSERT INTO t VALUES (2, '{sad,ok}')")
            .execute("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
            .ok("run");
        assert_eq!(source.query("SELECT id, v ->> 0 FROM t_current ORDER BY id"), "1,blue\n2,blue");
        assert_eq!(counts(&source.json("run --full")), json!([0, 0, 0]));
    }
}

/// A binlog file cannot be mended by reading the table, so there a code that annals will not decode is a bad row.
#[test]
fn every_character_in_a_binlog_is_as_a_select_gives_it() {
    let single = "latin1 latin2 latin5 latin7 cp1250 cp1251 cp1256 cp1257 cp866 koi8r greek hebrew";
    let double = "gbk gb2312 gb18030 big5 cp932 euckr";
    let Some(servers) = OwnServers::start() else { return };
    for source in servers.sources().filter(Source::is_mysql) {
        let mut session = source.session();
        let known = session.select("SELECT character_set_name FROM information_schema.character_sets");
        let bytes = (0..256).map(|byte| format!("({byte})")).join(", ");
        session.execute(&format!("SET sql_mode = ''; CREATE TABLE bytes (n int); INSERT INTO bytes VALUES {bytes}"));
        for name in single.split(' ').chain(double.split(' ')).filter(|name| known.lines().contains(name)) {
            session.execute(&format!(
                "FLUSH BINARY LOGS; CREATE TABLE {name} (id int PRIMARY KEY, v varchar(2) CHARSET {name})"
            ));
            let file = session.select("SELECT concat(@@datadir, '/')")
                + session.select("SHOW BINARY LOGS").lines().last().unwrap();
            session.execute(&format!(
                "INSERT INTO {name} SELECT high.n * 256 + low.n, CONVERT(CHAR(high.n * 256 + low.n) USING {name})
                 FROM bytes high, bytes low WHERE low.n > 32 AND (high.n = 0 OR high.n > {}); FLUSH BINARY LOGS",
                if single.split(' ').contains(&name) { 255 } else { 128 }
            ));
            source.ok(&format!(
                "load {name} {} --format binlog --on-bad-row quarantine",
                file.split(',').next().unwrap()
            ));
            let selected =
                session.select(&format!("SELECT id, hex(CONVERT(v USING utf8mb4)) FROM {name} WHERE v <> ''"));
            let stored = source.query(&format!("SELECT id, hex(v) FROM {name} WHERE trim(v) <> ''"));
            let selected: HashSet<_> = selected.lines().collect();
            assert_eq!(stored.lines().filter(|row| !selected.contains(row)).collect_vec(), [""; 0], "{name}");
            let assigned = selected.iter().filter(|row| !row.ends_with("3F")).count();
            assert!(stored.lines().count() * 10 > assigned * 8, "most of {name} is refused");
        }
    }
}

#[test]
fn text_that_the_binlog_would_give_otherwise_is_read_from_the_table() {
    for source in Source::on_mysql() {
        logged(
            &source,
            "CREATE TABLE t (id int PRIMARY KEY, a text CHARSET gb2312, b text CHARSET big5, c text CHARSET greek)",
        );
        source.execute("INSERT INTO t VALUES (1, x'A1A4', x'A145', x'A1')").ok("run");
        source.assert_mirrors("t", "id, a, b, c");
        assert_eq!(counts(&source.json("run --full")), json!([0, 0, 0]));
    }
}

#[test]
fn a_new_column_can_be_ignored_while_the_log_still_has_rows_without_it() {
    for source in Source::on_servers() {
        logged(&source, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'A')");
        source.execute("UPDATE t SET v = 'B'").execute("ALTER TABLE t ADD secret text");
        source.reconfigure("capture =", "ignore = ['secert']\ncapture =").run("run").expect(2, "secert");
        source.reconfigure("secert", "secret").ok("run");
        assert_eq!(source.query("SELECT * FROM t_current"), "1,B");
    }
}
