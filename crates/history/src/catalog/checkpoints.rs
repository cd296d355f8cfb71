//! How far each polled table, log or topic has been read.

use std::collections::HashMap;

use annals_core::error::{OrFail, Result};
use annals_core::sql::Literal;
use annals_core::value::time::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::warehouse::write_buffer::CatalogRow;
use crate::warehouse::{Warehouse, time_at};

/// The origin of a table that takes change events.
pub const EVENTS: &str = "events";
/// How the origin of a table under log capture begins.
pub const LOG: &str = "log ";

#[derive(Clone, PartialEq)]
pub struct Checkpoint<Cursor> {
    /// Every row timestamped before this had been committed when the table was last read.
    pub last_load: Time,
    pub current_load: Time,
    /// What kept `last_load` behind the source's clock.
    pub held_by: Option<String>,
    /// A digest of what was read. A position in one thing says nothing about another.
    pub origin: String,
    /// Whatever else the capture mode keeps.
    pub cursor: Cursor,
}

impl<Cursor: Serialize + DeserializeOwned> Checkpoint<Cursor> {
    pub fn read(warehouse: &Warehouse, table: &str) -> Result<Option<Self>> {
        Ok(Self::select(warehouse, &of_table(table))?.into_values().next())
    }

    /// By table.
    pub fn select(warehouse: &Warehouse, condition: &str) -> Result<HashMap<String, Self>> {
        let sql = format!(
            "SELECT epoch_us(last_load), epoch_us(current_load), held_by, origin, cursor, table_name FROM _annals.positions WHERE {condition}"
        );
        let found = warehouse.rows(&sql, |row| {
            let (last_load, current_load) =
                (time_at(row, 0)?.unwrap_or_default(), time_at(row, 1)?.unwrap_or_default());
            let (held_by, origin, cursor, table) = (row.get(2)?, row.get(3)?, row.get::<_, String>(4)?, row.get(5)?);
            Ok(serde_json::from_str(&cursor)
                .map(|cursor| (table, Self { last_load, current_load, held_by, origin, cursor })))
        })?;
        found.into_iter().collect::<Result<_, _>>().or_fail("reading a table's position")
    }

    pub fn save(&self, warehouse: &Warehouse, table: &str) -> Result<()> {
        let values = [
            table.sql(),
            self.last_load.sql(),
            self.current_load.sql(),
            self.held_by.sql(),
            self.origin.sql(),
            serde_json::to_string(&self.cursor).or_fail("saving a table's position")?.sql(),
        ];
        let replaces = Some(("lower(table_name)", format!("lower({})", table.sql())));
        warehouse.buffer_row(CatalogRow { table: "positions", replaces, values: values.join(", ") })
    }
}

/// Makes the table's next run read everything. A topic has no such read, so its offsets stay.
pub fn forget(warehouse: &Warehouse, table: &str) -> Result<()> {
    warehouse.execute(&format!("DELETE FROM _annals.positions WHERE {} AND origin <> '{EVENTS}'", of_table(table)))
}

/// Tells each table under log capture that its log may have gone on without it.
pub fn mark_restored(warehouse: &Warehouse) -> Result<()> {
    for (table, mut position) in Checkpoint::<serde_json::Value>::select(warehouse, &format!("origin LIKE '{LOG}%'"))? {
        position.cursor["is_restored"] = true.into();
        position.save(warehouse, &table)?;
    }
    Ok(())
}

fn of_table(table: &str) -> String {
    format!("lower(table_name) = lower({})", table.sql())
}
