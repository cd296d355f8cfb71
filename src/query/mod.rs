//! The questions that the read-only commands ask of a warehouse.

pub(crate) mod changes;
pub(crate) mod check;
pub(crate) mod diff;
pub(crate) mod ledger;
mod rows;
pub(crate) mod versions;

pub(crate) use rows::{Heading, Kind, Rows};

use crate::sql::ident;
use crate::warehouse::Table;

/// The name of a column that a result adds to the source's. It steps aside if the source has one like it.
fn added(table: &Table, name: &str) -> String {
    ident(&if table.column(name).is_some() { format!("_annals_{name}") } else { name.into() })
}
