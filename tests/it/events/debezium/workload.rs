//! Seeded random writes to three tables.

use fastrand::Rng;
use itertools::Itertools;

use crate::database::{Kind, Source};

/// `plain` has one statement a transaction, and large values that Postgres leaves out of its log. `shifted` has longer
/// transactions, and in Postgres a key that two rows can have for a while. `altered` is truncated, and gains a column.
pub(super) const TABLES: [&str; 3] = ["plain", "shifted", "altered"];

pub(super) fn create(source: &Source) {
    let is_postgres = source.kind == Kind::Postgres;
    for table in TABLES {
        let deferrable = if is_postgres && table == "shifted" { "DEFERRABLE" } else { "" };
        source.execute(&format!(
            "CREATE TABLE {table} (id INTEGER PRIMARY KEY {deferrable}, v VARCHAR(9) NOT NULL, big TEXT);
             INSERT INTO {table} (id, v) VALUES (0, 'A'), (1, 'A'), (2, 'B'), (3, 'A')"
        ));
    }
    if is_postgres {
        source.execute("ALTER TABLE plain ALTER big SET STORAGE EXTERNAL; ALTER TABLE shifted REPLICA IDENTITY FULL");
    }
}

pub(super) fn play(source: &Source, seed: u64) {
    const TRANSACTIONS: usize = 100;
    let (mut random, mut session) = (Rng::with_seed(seed), source.session());
    for step in 0..TRANSACTIONS {
        for table in TABLES {
            let count = if table == "plain" { 1 } else { random.usize(1..5) };
            let statements = (0..count).map(|_| statement(&mut random, table, source.kind)).join("; ");
            let end = if random.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
            // A key that is taken fails the transaction, as it would an application's.
            if session.attempt(&format!("BEGIN; {statements}; {end}")).is_err() {
                session.execute("ROLLBACK");
            }
        }
        match step {
            30 | 70 => session.execute("TRUNCATE altered; INSERT INTO altered (id, v) VALUES (1, 'T'), (2, 'T')"),
            50 => session.execute("ALTER TABLE altered ADD added INTEGER"),
            _ => {}
        }
    }
    session.execute("INSERT INTO altered (id, v, added) VALUES (1000, 'Z', 7)");
}

fn statement(random: &mut Rng, table: &str, kind: Kind) -> String {
    let (id, other, value) = (random.i32(0..12), random.i32(0..12), random.choice(['A', 'B', 'C']).unwrap());
    let big = format!("repeat('{value}{other}', 1500)");
    let step = random.choice([1, -1]).unwrap();
    match random.u8(..11) {
        0..3 => format!("INSERT INTO {table} (id, v, big) VALUES ({id}, '{value}', {big})"),
        3 => format!(
            "INSERT INTO {table} (id, v) VALUES ({}, '{value}'); DELETE FROM {table} WHERE id >= 100",
            100 + id % 2
        )
        .split("; ")
        .take(if table == "plain" { 1 } else { 2 })
        .join("; "),
        4 | 5 => format!("UPDATE {table} SET v = '{value}' WHERE id BETWEEN {id} AND {}", id + 2),
        6 => format!("UPDATE {table} SET big = {big} WHERE id = {id}"),
        7 => format!("DELETE FROM {table} WHERE id IN ({id}, 100)"),
        8 => format!("UPDATE {table} SET id = {other} WHERE id = {id}"),
        _ if kind == Kind::Postgres => {
            format!("UPDATE {table} SET id = id + {step} WHERE id * {step} >= {id} * {step} AND id < 100")
        }
        _ => format!(
            "UPDATE {table} SET id = id + {step} WHERE id * {step} >= {id} * {step} AND id < 100 ORDER BY id * {step} DESC"
        ),
    }
}
