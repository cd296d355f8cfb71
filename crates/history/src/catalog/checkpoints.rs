//! The checkpoint of each table, or of each of its shards, in `_annals.positions`.

use annals_core::error::Result;
use annals_core::source::catalog::TableCheckpoint;
use annals_core::source::checkpoint::{Checkpoint, EVENTS, LOG};
use annals_core::sql::Literal;
use serde_json::{Value, json};

use crate::warehouse::write_buffer::CatalogRow;
use crate::warehouse::{Warehouse, time_at};

pub fn read(warehouse: &Warehouse, table: &str, shard: Option<&str>) -> Result<Option<Checkpoint>> {
    let mut all = select(warehouse, &of_table(table))?.into_iter();
    Ok(all.find(|found| found.shard.as_deref() == shard).map(|found| found.checkpoint))
}

pub fn of_every_table(warehouse: &Warehouse) -> Result<Vec<TableCheckpoint>> {
    select(warehouse, "true")
}

fn select(warehouse: &Warehouse, condition: &str) -> Result<Vec<TableCheckpoint>> {
    let sql = format!(
        "SELECT epoch_us(last_load), epoch_us(current_load), held_by, origin, cursor, table_name, {}
         FROM _annals.positions WHERE {condition}",
        if warehouse.format < 2 { "NULL::VARCHAR" } else { "shard" }
    );
    warehouse.rows(&sql, |row| {
        let (last_load, current_load) = (time_at(row, 0)?.unwrap_or_default(), time_at(row, 1)?.unwrap_or_default());
        let checkpoint =
            Checkpoint { last_load, current_load, held_by: row.get(2)?, origin: row.get(3)?, cursor: row.get(4)? };
        Ok(TableCheckpoint { table: row.get(5)?, shard: row.get(6)?, checkpoint })
    })
}

pub fn save(warehouse: &Warehouse, table: &str, shard: Option<&str>, checkpoint: &Checkpoint) -> Result<()> {
    let Checkpoint { last_load, current_load, held_by, origin, cursor } = checkpoint;
    let values =
        [table.sql(), last_load.sql(), current_load.sql(), held_by.sql(), origin.sql(), cursor.sql(), shard.sql()];
    let owner = format!("concat(lower({}), chr(31), {})", table.sql(), shard.unwrap_or_default().sql());
    let replaces = Some(("concat(lower(table_name), chr(31), shard)", owner));
    warehouse.buffer_row(CatalogRow { table: "positions", replaces, values: values.join(", ") })
}

/// Makes the next run of the table, or of one shard, read everything. A topic has no such read, so its offsets stay.
pub fn forget(warehouse: &Warehouse, table: &str, shard: Option<&str>) -> Result<()> {
    let of_shard = super::ledger::of_shard(warehouse, shard);
    warehouse.execute(&format!(
        "DELETE FROM _annals.positions WHERE {} AND {of_shard} AND origin <> '{EVENTS}'",
        of_table(table)
    ))
}

/// Tells each table under log capture that its log may have gone on without it.
pub fn mark_restored(warehouse: &Warehouse) -> Result<()> {
    edit(warehouse, &format!("origin LIKE '{LOG}%'"), |cursor| cursor["is_restored"] = true.into())
}

/// Keeps the table's positions, and has its next run compare every row. No key stays in them.
pub fn require_verification(warehouse: &Warehouse, table: &str) -> Result<()> {
    edit(warehouse, &format!("{} AND origin <> '{EVENTS}'", of_table(table)), |cursor| {
        cursor["verification"] = json!({});
        if cursor["continuity"].is_object() {
            cursor["continuity"]["settings"] = 0.into();
        }
    })
}

/// Changes the cursors of a table.
pub fn edit_cursors(warehouse: &Warehouse, table: &str, change: impl Fn(&mut Value)) -> Result<()> {
    edit(warehouse, &of_table(table), change)
}

fn edit(warehouse: &Warehouse, condition: &str, change: impl Fn(&mut Value)) -> Result<()> {
    for TableCheckpoint { table, shard, checkpoint } in select(warehouse, condition)? {
        let mut checkpoint = checkpoint.parsed::<Value>()?;
        change(&mut checkpoint.cursor);
        save(warehouse, &table, shard.as_deref(), &checkpoint.to_stored()?)?;
    }
    Ok(())
}

fn of_table(table: &str) -> String {
    format!("lower(table_name) = lower({})", table.sql())
}
