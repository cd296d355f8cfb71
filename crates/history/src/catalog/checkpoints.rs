//! Each table's checkpoint, in `_annals.positions`.

use std::collections::HashMap;

use annals_core::error::Result;
use annals_core::source::checkpoint::{Checkpoint, EVENTS, LOG};
use annals_core::sql::Literal;

use crate::warehouse::write_buffer::CatalogRow;
use crate::warehouse::{Warehouse, time_at};

pub fn read(warehouse: &Warehouse, table: &str) -> Result<Option<Checkpoint>> {
    Ok(select(warehouse, &of_table(table))?.into_values().next())
}

/// By table.
pub fn of_every_table(warehouse: &Warehouse) -> Result<HashMap<String, Checkpoint>> {
    select(warehouse, "true")
}

fn select(warehouse: &Warehouse, condition: &str) -> Result<HashMap<String, Checkpoint>> {
    let sql = format!(
        "SELECT epoch_us(last_load), epoch_us(current_load), held_by, origin, cursor, table_name FROM _annals.positions WHERE {condition}"
    );
    let found = warehouse.rows(&sql, |row| {
        let (last_load, current_load) = (time_at(row, 0)?.unwrap_or_default(), time_at(row, 1)?.unwrap_or_default());
        Ok((
            row.get(5)?,
            Checkpoint { last_load, current_load, held_by: row.get(2)?, origin: row.get(3)?, cursor: row.get(4)? },
        ))
    })?;
    Ok(found.into_iter().collect())
}

pub fn save(warehouse: &Warehouse, table: &str, checkpoint: &Checkpoint) -> Result<()> {
    let Checkpoint { last_load, current_load, held_by, origin, cursor } = checkpoint;
    let values = [table.sql(), last_load.sql(), current_load.sql(), held_by.sql(), origin.sql(), cursor.sql()];
    let replaces = Some(("lower(table_name)", format!("lower({})", table.sql())));
    warehouse.buffer_row(CatalogRow { table: "positions", replaces, values: values.join(", ") })
}

/// Makes the table's next run read everything. A topic has no such read, so its offsets stay.
pub fn forget(warehouse: &Warehouse, table: &str) -> Result<()> {
    warehouse.execute(&format!("DELETE FROM _annals.positions WHERE {} AND origin <> '{EVENTS}'", of_table(table)))
}

/// Tells each table under log capture that its log may have gone on without it.
pub fn mark_restored(warehouse: &Warehouse) -> Result<()> {
    for (table, stored) in select(warehouse, &format!("origin LIKE '{LOG}%'"))? {
        let mut checkpoint = stored.parsed::<serde_json::Value>()?;
        checkpoint.cursor["is_restored"] = true.into();
        save(warehouse, &table, &checkpoint.to_stored()?)?;
    }
    Ok(())
}

fn of_table(table: &str) -> String {
    format!("lower(table_name) = lower({})", table.sql())
}
