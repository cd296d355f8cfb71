//! Trigger capture stores what was committed, and never fails the application's writes.

use super::transactions::BARE;
use super::{OFF, assert_mirrored, colors, repaint, versions};
use crate::database::{Kind, Source};
use crate::logs::stories;

fn installed(source: &Source, statements: &str, more: &str) {
    source
        .execute(statements)
        .configure(&format!("[tables.t]\ncapture = 'trigger'\n{OFF}\n{more}"))
        .ok("capture install");
    source.ok("run");
}

const ONE_ROW: &str =
    "CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(20), n INTEGER); INSERT INTO t VALUES (1, 'A', 0)";

#[test]
fn no_change_of_columns_fails_a_write() {
    for source in Source::all() {
        installed(&source, ONE_ROW, "");
        let retype = match source.kind {
            Kind::Sqlite => "SELECT 1",
            Kind::Postgres => "ALTER TABLE t ALTER m TYPE text",
            _ => "ALTER TABLE t MODIFY m text",
        };
        let changes = [
            ("ALTER TABLE t ADD later INTEGER NOT NULL DEFAULT 3", ""),
            ("ALTER TABLE t RENAME COLUMN n TO m", ""),
            (retype, ", m = 'no number'"),
            (
                "ALTER TABLE t RENAME COLUMN id TO ident; UPDATE t SET v = 'x'; ALTER TABLE t RENAME COLUMN ident TO id",
                "",
            ),
            ("ALTER TABLE t RENAME TO away; UPDATE away SET v = 'y'; ALTER TABLE away RENAME TO t", ""),
            // SQLite refuses to drop a column that a trigger names, which fails no write.
            (if source.kind == Kind::Sqlite { "SELECT 1" } else { "ALTER TABLE t DROP COLUMN m" }, ""),
        ];
        for (step, (change, more)) in changes.into_iter().enumerate() {
            source.execute(change).execute(&format!(
                "UPDATE t SET v = 'v{step}'{more}; INSERT INTO t (id, v) VALUES (2, 'B'), (1{step}, 'C'); DELETE FROM t WHERE id = 2"
            ));
            source.ok("run");
            source.assert_mirrors("t", "id, v, later");
            source.ok("capture install");
            source.ok("run");
        }
    }
}

#[test]
fn a_change_log_that_is_dropped_fails_no_write() {
    for source in Source::on_servers() {
        installed(&source, ONE_ROW, "");
        source.execute("DROP TABLE _annals_log_t; UPDATE t SET v = 'B'").run("run").expect(2, "capture install");
        source.ok("capture install");
        source.ok("run");
        assert_eq!(stories(&source, "t"), "1:AB");
    }
}

#[test]
fn the_committed_row_is_stored_when_the_applications_trigger_writes_it_again() {
    for source in Source::all().filter(|source| !source.is_mysql()) {
        let shout = match source.kind {
            Kind::Sqlite => "CREATE TRIGGER \"0\" AFTER UPDATE ON t BEGIN UPDATE t SET v = upper(v) WHERE v <> upper(v); END",
            _ => {
                "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE t SET v = upper(v) WHERE v <> upper(v); RETURN NULL; END $$;
                 CREATE TRIGGER \"0\" AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION shout()"
            }
        };
        installed(&source, ONE_ROW, "deletes = 'ignore'");
        source.execute(shout).execute("UPDATE t SET v = 'b'").ok("run");
        assert_eq!(stories(&source, "t"), "1:AB");
    }
}

#[test]
fn a_kept_column_that_a_trigger_sets_is_seen() {
    for source in Source::on_servers() {
        installed(&source, ONE_ROW, "ignore = ['n']");
        source.execute(match source.kind {
            Kind::Postgres => {
                "CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.v := NEW.n; RETURN NEW; END $$;
                 CREATE TRIGGER follow BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION follow()"
            }
            _ => "CREATE TRIGGER follow BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = NEW.n",
        });
        source.execute("UPDATE t SET n = 1; UPDATE t SET n = 2").ok("run");
        assert_eq!(stories(&source, "t"), "1:A12");
    }
}

#[test]
fn the_rows_of_an_inheritance_child_are_seen() {
    for source in Source::on_postgres() {
        installed(&source, ONE_ROW, "");
        source.execute("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (2, 'X')").ok("run");
        source.execute("UPDATE t SET v = 'Y' WHERE id = 2").run("run").expect(0, "changes to child");
        assert_eq!(stories(&source, "t"), "1:A 2:XY");
    }
}

#[test]
fn a_cascade_that_fires_no_trigger_is_seen() {
    for source in Source::all() {
        installed(
            &source,
            "CREATE TABLE p (id INTEGER PRIMARY KEY); INSERT INTO p VALUES (7), (8);
             CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER, FOREIGN KEY (v) REFERENCES p (id) ON DELETE SET NULL ON UPDATE CASCADE);
             INSERT INTO t VALUES (1, 7), (2, 8)",
            "",
        );
        source.execute("UPDATE p SET id = 9 WHERE id = 7; DELETE FROM p WHERE id = 8").ok("run");
        source.assert_mirrors("t", "id, v");
    }
}

#[test]
fn text_is_exact_after_a_table_is_converted_to_another_character_set() {
    for source in Source::on_mysql() {
        installed(&source, &ONE_ROW.replace("); INSERT", ") CHARSET latin1; INSERT"), "");
        source.execute("ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4; UPDATE t SET v = 'Łukasz 東京'").ok("run");
        source.ok("capture install");
        source.ok("run");
        source.execute("UPDATE t SET v = 'Ł'; UPDATE t SET v = '東'").ok("run");
        assert_eq!(stories(&source, "t"), "1:AŁukasz 東京Ł東");
    }
}

#[test]
fn keys_that_shift_under_a_deferrable_constraint_all_arrive() {
    for capture in ["trigger", "log"] {
        for source in Source::on_postgres() {
            source.execute(
                "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); ALTER TABLE t REPLICA IDENTITY FULL;
                 INSERT INTO t VALUES (1, 'A'), (2, 'B'), (3, 'C')",
            );
            source.configure(&format!("[tables.t]\ncapture = '{capture}'\n{OFF}")).ok("capture install");
            source.ok("run");
            source.execute("UPDATE t SET id = id + 1").ok("run");
            assert_eq!(stories(&source, "t"), "1:A. 2:BA 3:CB 4:C", "{capture}");
            // A trigger also sees the states within a transaction, such as the instant in which no row has the key 2.
            let gap = if capture == "trigger" { "." } else { "" };
            source.execute("UPDATE t SET id = 6 - id").ok("run");
            assert_eq!(stories(&source, "t"), format!("1:A. 2:BA{gap}C 3:CB 4:CA"));
            source.execute("BEGIN; SET CONSTRAINTS ALL DEFERRED; INSERT INTO t VALUES (3, 'D'); DELETE FROM t WHERE v = 'B'; COMMIT");
            source.ok("run");
            assert_eq!(stories(&source, "t"), format!("1:A. 2:BA{gap}C 3:CBD 4:CA"));
        }
    }
}

#[test]
fn a_write_while_the_triggers_were_off_is_seen() {
    for source in Source::on_postgres() {
        colors(&source, "trigger", BARE);
        source.ok("run");
        source.execute("ALTER TABLE t_color DISABLE TRIGGER USER").execute(&repaint(1, "Grey"));
        source.execute("ALTER TABLE t_color ENABLE TRIGGER USER").ok("run");
        assert!(source.ok("capture install").stdout.contains("keeps its entries"));
        source.execute(&format!("SET session_replication_role = replica; {}", repaint(1, "Teal"))).ok("run");
        assert_eq!(versions(&source, 1), "Black Grey Teal");
        assert_mirrored(&source);
    }
}
