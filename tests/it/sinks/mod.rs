//! Postgres and search indexes as sinks, on real servers.

pub(crate) mod postgres;
pub(crate) mod search;

use crate::project::{Outcome, Project};

const TABLE: &str = "[tables.t]\nkey = ['id']\n";

/// Loads a snapshot of `t`, whose lines `rows` has between spaces, on a day of January 2024.
fn load(project: &Project, day: u8, rows: &str) -> Outcome {
    project.write("t.csv", rows.replace(' ', "\n") + "\n").run(&format!("load t t.csv --as-of 2024-01-{day:02}"))
}
