//! What an application and its administrator do to the table `t`. Any statement that fails ends the test.

use fastrand::Rng;
use itertools::Itertools;

use crate::database::{Kind, Source};

#[derive(Clone)]
pub(super) struct Application<'a> {
    source: &'a Source,
    mode: &'static str,
    /// The columns that have been added, by their present names.
    extras: Vec<String>,
    /// Gives values, ids, sequence numbers and names that have not been used.
    counter: u32,
    has_deferrable_key: bool,
    /// How many seconds the source's clock is ahead, and whether that has changed since the last run.
    pub(super) clock: i64,
    pub(super) has_shifted: bool,
}

impl<'a> Application<'a> {
    pub(super) fn install(source: &'a Source, mode: &'static str, rng: &mut Rng) -> Self {
        let has_deferrable_key = source.kind == Kind::Postgres && rng.bool();
        let zoned = match source.kind {
            Kind::Postgres if rng.bool() => "timestamptz",
            Kind::MariaDb if rng.bool() => "TIMESTAMP(6)",
            _ => "TIMESTAMP",
        };
        let cascades = rng.choice(["CASCADE", "SET NULL"]).unwrap();
        let application =
            Self { source, mode, extras: vec![], counter: 100, has_deferrable_key, clock: 0, has_shifted: false };
        let rows =
            (1..=12).map(|id| format!("({id}, 'first', {}, '2020-01-01 00:00:00', {id}, 0)", id % 6 + 1)).join(", ");
        application.execute(&format!(
            "CREATE TABLE parents (id INTEGER PRIMARY KEY); INSERT INTO parents VALUES (1), (2), (3), (4), (5), (6);
             CREATE TABLE history_log (fino_id SERIAL PRIMARY KEY, sql_fulltext TEXT, exec_time TIMESTAMP NULL, command_type INTEGER);
             CREATE TABLE t (id INTEGER PRIMARY KEY {}, v VARCHAR(20), parent INTEGER, stamp {zoned} NULL, number INTEGER, dirty INTEGER,
                             FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE {cascades} ON UPDATE CASCADE);
             INSERT INTO t VALUES {rows}",
            if has_deferrable_key { "DEFERRABLE" } else { "" }
        ));
        if has_deferrable_key {
            application.execute("ALTER TABLE t REPLICA IDENTITY FULL");
        }
        application
    }

    /// Those to compare, with the key first.
    pub(super) fn columns(&self) -> String {
        ["id", "v", "parent"].into_iter().chain(self.extras.iter().map(String::as_str)).join(", ")
    }

    /// After a restore. Its numbers repeat, as a sequence's do.
    pub(super) fn return_to(&mut self, backup: Self) {
        (self.extras, self.counter) = (backup.extras, backup.counter);
    }

    fn execute(&self, statements: &str) {
        eprintln!("{statements}");
        self.source.execute(statements);
    }

    /// Also lists the statement, where a mode reads that list.
    fn send(&self, statement: &str) {
        self.execute(statement);
        if self.mode == "statements" {
            let text = statement.replace('\'', "''");
            self.source
                .session()
                .execute_as_it_is(&format!("INSERT INTO history_log (sql_fulltext) VALUES ('{text}')"));
        }
    }

    fn fresh(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    fn now(&self) -> String {
        match self.source.kind {
            Kind::Sqlite => format!("strftime('%Y-%m-%d %H:%M:%f', 'now', '{:+} seconds')", self.clock),
            _ => "NOW".into(),
        }
    }

    /// What an update sets for the sake of every mode.
    fn marks(&mut self) -> String {
        format!("stamp = {}, number = {}, dirty = 1", self.now(), self.fresh())
    }

    fn some_rows(rng: &mut Rng) -> String {
        match rng.u8(..3) {
            0 => format!("id % 5 = {}", rng.u8(..5)),
            _ => format!("id = {}", rng.u8(1..15)),
        }
    }

    fn next_write(&mut self, rng: &mut Rng) -> String {
        let (fresh, rows) = (self.fresh(), Self::some_rows(rng));
        let column = rng.choice(&self.extras).filter(|_| rng.bool()).map_or("v".into(), String::clone);
        match rng.u8(..8) {
            0 | 1 => format!(
                "INSERT INTO t (id, v, stamp, number, dirty) SELECT coalesce(max(id), 0) + 1, 'new', {}, {fresh}, 1 FROM t",
                self.now()
            ),
            2 => format!("DELETE FROM t WHERE {rows}"),
            3 => format!("UPDATE t SET {column} = NULL, {} WHERE {rows}", self.marks()),
            _ => format!("UPDATE t SET {column} = '{fresh}', {} WHERE {rows}", self.marks()),
        }
    }

    pub(super) fn write(&mut self, rng: &mut Rng) {
        let [first, second] = [(); 2].map(|()| self.next_write(rng));
        match rng.u8(..12) {
            0 => self.execute(&format!("BEGIN; {first}; ROLLBACK")),
            1..4 => self.send(&format!("BEGIN; {first}; {second}; COMMIT")),
            4 if self.source.kind != Kind::Sqlite && rng.bool() => self.send("TRUNCATE t"),
            _ => self.send(&first),
        }
    }

    /// Rows take each other's keys.
    pub(super) fn shift_keys(&mut self, rng: &mut Rng) {
        let (marks, from) = (self.marks(), rng.u8(1..12));
        self.send(&match self.source.kind {
            _ if self.has_deferrable_key => format!("UPDATE t SET id = id + 1, {marks} WHERE id >= {from}"),
            Kind::MariaDb => format!("UPDATE t SET id = id + 1, {marks} WHERE id >= {from} ORDER BY id DESC"),
            _ => format!("BEGIN; UPDATE t SET id = -id WHERE id >= {from}; UPDATE t SET id = 1 - id, {marks} WHERE id < 0; COMMIT"),
        });
    }

    pub(super) fn alter(&mut self, rng: &mut Rng) {
        let (name, kind) = (format!("c{}", self.fresh()), self.source.kind);
        let change = match (rng.u8(..5), self.extras.pop()) {
            (0 | 1, last) | (_, last @ None) => {
                self.extras.extend(last.into_iter().chain([name.clone()]));
                format!("ADD {name} INTEGER {}", rng.choice(["", "DEFAULT 7"]).unwrap())
            }
            // SQLite refuses to drop a column that a trigger names.
            (2, Some(last)) if kind != Kind::Sqlite || self.mode != "trigger" => format!("DROP COLUMN {last}"),
            (3, Some(last)) if kind != Kind::Sqlite => {
                self.extras.push(last.clone());
                match kind {
                    Kind::Postgres => format!("ALTER {last} TYPE bigint USING {last} + 1"),
                    _ => format!("MODIFY {last} bigint"),
                }
            }
            (_, Some(last)) => {
                self.extras.push(name.clone());
                format!("RENAME COLUMN {last} TO {name}")
            }
        };
        self.send(&format!("ALTER TABLE t {change}"));
    }

    /// A cascade moves no stamp, number or flag, so those modes need the net for it.
    pub(super) fn cascade(&mut self, rng: &mut Rng, has_net: bool) {
        if has_net || ["snapshot", "trigger", "log"].contains(&self.mode) {
            let (old, new) = (rng.u8(1..7), self.fresh());
            let statements = [
                format!("DELETE FROM parents WHERE id = {old}"),
                format!("UPDATE parents SET id = {new} WHERE id = {old}"),
            ];
            self.send(&statements[rng.usize(..2)]);
        }
    }

    /// A write that is kept out of the binlog and the list of statements, and moves no mark.
    pub(super) fn write_unseen(&mut self, rng: &mut Rng) {
        let unlogged = if self.source.kind == Kind::MariaDb { "SET sql_log_bin = 0;" } else { "" };
        let (fresh, rows) = (self.fresh(), Self::some_rows(rng));
        self.execute(&match rng.bool() {
            true => format!("{unlogged} UPDATE t SET v = 'unseen {fresh}' WHERE {rows}"),
            false => format!("{unlogged} DELETE FROM t WHERE {rows}"),
        });
    }

    /// SQLite keeps no trace of a trigger that was dropped and made again, so there that needs the net.
    pub(super) fn write_without_triggers(&mut self, rng: &mut Rng, has_net: bool) {
        let listed = |query: &str| self.source.session().attempt(query).unwrap().into_iter().map(|row| row[0].clone());
        let (off, on) = match self.source.kind {
            Kind::Postgres if rng.bool() => ("SET session_replication_role = replica".into(), String::new()),
            Kind::Postgres => ("ALTER TABLE t DISABLE TRIGGER USER".into(), "ALTER TABLE t ENABLE TRIGGER USER".into()),
            Kind::Sqlite => (
                listed("SELECT 'DROP TRIGGER ' || name FROM sqlite_master WHERE type = 'trigger'").join("; "),
                listed("SELECT sql FROM sqlite_master WHERE type = 'trigger'").filter(|_| has_net).join("; "),
            ),
            _ => {
                let own = "FROM information_schema.triggers WHERE trigger_schema = DATABASE()";
                let create = "'CREATE TRIGGER', trigger_name, 'AFTER', event_manipulation, 'ON t FOR EACH ROW', action_statement";
                (
                    listed(&format!("SELECT concat('DROP TRIGGER ', trigger_name) {own}")).join("; "),
                    listed(&format!("SELECT concat_ws(' ', {create}) {own}")).join("; "),
                )
            }
        };
        let write = self.next_write(rng);
        self.send(&[off, write].iter().filter(|statement| !statement.is_empty()).join("; "));
        if !on.is_empty() && rng.u8(..4) > 0 {
            eprintln!("the triggers are on again");
            self.source.session().execute_as_it_is(&on);
        }
    }
}
