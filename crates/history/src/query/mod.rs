//! The questions that the read-only commands ask of a warehouse.

pub mod changes;
pub mod check;
pub mod diff;
pub mod overview;
pub mod rejects;
pub mod restated;
mod rows;
pub mod status;
pub mod versions;

pub use rows::Rows;

use crate::catalog::gaps;
use crate::views::known::Known;
use crate::warehouse::Warehouse;
use annals_core::config::Strategy;
use annals_core::error::{Cause, Error, Result};
use annals_core::sql::Literal;
use annals_core::sql::ident;
use annals_core::time;
use annals_core::value::time::Time;

use crate::table::Table;

/// The name of a column that a result adds to the source's. It steps aside if the source has one like it.
pub fn added(table: &Table, name: &str) -> String {
    ident(&if table.column(name).is_some() { format!("_annals_{name}") } else { name.into() })
}

/// Refuses a question about a past that the table does not have. `since` is how far back it reaches, if that matters.
fn require_past(table: &Table, since: Option<Time>) -> Result<()> {
    if table.strategy() == Strategy::Overwrite {
        return Err(Error::usage(format!("{}: the overwrite strategy keeps no past", table.name))
            .with_hint("`annals show` gives the present, and `annals changes` the last run's changes"));
    }
    match table.pruned_to.filter(|horizon| since.is_some_and(|since| since < *horizon)) {
        Some(horizon) => {
            Err(Error::usage(format!("{}: its history is pruned up to {}", table.name, time::display(horizon)))
                .with_hint("ask about that time or a later one"))
        }
        None => Ok(()),
    }
}

/// The table as the warehouse held it at a load time, unless it has not kept that.
fn known(warehouse: &Warehouse, table: &Table, at: Time) -> Result<Known> {
    require_past(table, None)?;
    gaps::refuse(warehouse, table, at).map(|()| Known::at(table, &at.sql()))
}

/// The failure of SQL that a user wrote, which is theirs to mend unless the warehouse is damaged.
pub fn in_users_sql(error: Error, hint: &str) -> Error {
    match error.cause() {
        Cause::DamagedWarehouse | Cause::OutOfMemory => error,
        _ => Error::usage(error.source_message()).with_hint(hint),
    }
}
