//! The conformance suite: the same tests for every database and capture mode.

mod connections;
mod faults;
mod identity;
mod init;
mod marks;
mod modes;
mod names;
mod odbc;
mod pooling;
mod quiet;
mod replicas;
mod restoring;
mod schedules;
mod shards;
mod transactions;
mod triggers;
pub(crate) mod types;
mod verification;
mod visibility;
mod zones;

use crate::database::Source;

/// Each mode's settings for `colors`.
const MODES: [(&str, &str); 7] = [
    ("snapshot", "ignore = ['last_update', 'dirty']"),
    ("timestamp", "updated = 'last_update'\ncreated = 'create_date'\nignore = ['dirty']"),
    ("timestamp+sequence", "updated = 'last_update'\nsequence = 'id'\nignore = ['dirty']"),
    ("flag", "flag = 'dirty'\nignore = ['last_update']"),
    ("trigger", "ignore = ['last_update', 'dirty']"),
    ("sequence", "sequence = 'id'\nignore = ['last_update', 'dirty']"),
    ("log", "ignore = ['last_update', 'dirty']"),
];

/// A fix at the root must hold without the net.
const OFF: &str = "verify = 'off'";

fn section(table: &str, mode: &str, more: &str) -> String {
    let (_, settings) = MODES.iter().find(|(known, _)| *known == mode).unwrap();
    format!("[tables.'{table}']\nfrom = 't_color'\ncapture = '{mode}'\n{settings}\n{more}\n")
}

/// Makes `t_color` with four rows, and configures it.
fn colors(source: &Source, mode: &str, more: &str) {
    source.execute(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE t_color (id SERIAL PRIMARY KEY, color VARCHAR(20), create_date TIMESTAMP DEFAULT NOW,
                               last_update TIMESTAMP DEFAULT NOW, dirty INTEGER DEFAULT 1);
         INSERT INTO t_color (color) VALUES ('Black'), ('Green'), ('Red'), ('Blue')",
    );
    source.configure(&section("t_color", mode, more));
    if ["trigger", "log"].contains(&mode) {
        source.ok("capture install");
    }
}

const LONG_AGO: &str = "UPDATE t_color SET create_date = '2020-01-01 00:00:00', last_update = '2020-01-01 00:00:00'";

/// An update as an application that supports every mode would make it.
fn repaint(id: u32, color: &str) -> String {
    format!("UPDATE t_color SET color = '{color}', last_update = NOW, dirty = 1 WHERE id = {id}")
}

#[track_caller]
fn assert_mirrored(source: &Source) {
    source.assert_mirrors("t_color", "id, color");
}

fn versions(source: &Source, id: u32) -> String {
    source.query(&format!("SELECT string_agg(color, ' ' ORDER BY valid_from) FROM t_color WHERE id = {id}"))
}
