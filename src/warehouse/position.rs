//! How far each polled table has been read.

use super::{Warehouse, time_at};
use crate::error::Result;
use crate::sql::Literal;
use crate::time::Time;

pub(crate) struct Position {
    pub(crate) last_load: Time,
    pub(crate) current_load: Time,
    /// A digest of what was read. A position in one thing says nothing about another.
    pub(crate) origin: String,
}

impl Position {
    pub(crate) fn read(warehouse: &Warehouse, table: &str) -> Result<Option<Self>> {
        let sql = format!(
            "SELECT epoch_us(last_load), epoch_us(current_load), origin FROM _annals.positions WHERE {}",
            of_table(table)
        );
        warehouse.first(&sql, |row| {
            let (last_load, current_load) =
                (time_at(row, 0)?.unwrap_or_default(), time_at(row, 1)?.unwrap_or_default());
            Ok(Self { last_load, current_load, origin: row.get(2)? })
        })
    }

    pub(crate) fn save(&self, warehouse: &Warehouse, table: &str) -> Result<()> {
        Self::forget(warehouse, table)?;
        warehouse.execute(&format!(
            "INSERT INTO _annals.positions VALUES ({}, {}, {}, {})",
            table.sql(),
            self.last_load.sql(),
            self.current_load.sql(),
            self.origin.sql()
        ))
    }

    /// Makes the table's next run read everything.
    pub(crate) fn forget(warehouse: &Warehouse, table: &str) -> Result<()> {
        warehouse.execute(&format!("DELETE FROM _annals.positions WHERE {}", of_table(table)))
    }
}

fn of_table(table: &str) -> String {
    format!("lower(table_name) = lower({})", table.sql())
}
