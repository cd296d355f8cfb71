//! The databases that each table has been read from.

use std::collections::HashMap;

use annals_core::error::Result;
use annals_core::source::admission::SourceRecord;
use annals_core::sql::Literal;
use itertools::Itertools;

use super::ledger;
use crate::warehouse::Warehouse;
use crate::warehouse::write_buffer::CatalogRow;

/// The format that began to keep them.
const SINCE_FORMAT: u64 = 2;

/// Oldest first.
pub(crate) fn of_table(warehouse: &Warehouse, table: &str, shard: Option<&str>) -> Result<Vec<SourceRecord>> {
    let found = select(
        warehouse,
        &format!("lower(table_name) = lower({}) AND shard IS NOT DISTINCT FROM {}", table.sql(), shard.sql()),
    )?;
    Ok(found.into_values().next().unwrap_or_default())
}

/// By table, of those that have no shards.
pub(crate) fn of_every_table(warehouse: &Warehouse) -> Result<HashMap<String, Vec<SourceRecord>>> {
    select(warehouse, "shard IS NULL")
}

fn select(warehouse: &Warehouse, condition: &str) -> Result<HashMap<String, Vec<SourceRecord>>> {
    if warehouse.format < SINCE_FORMAT {
        return Ok(HashMap::new());
    }
    let sql = format!("SELECT table_name, run, identity FROM _annals.sources WHERE {condition} ORDER BY run");
    let rows = warehouse
        .rows(&sql, |row| Ok((row.get(0)?, SourceRecord { first_run: row.get(1)?, identity: row.get(2)? })))?;
    Ok(rows.into_iter().into_group_map())
}

/// Adds the record, or replaces that of the same first run.
pub(crate) fn save(warehouse: &Warehouse, table: &str, shard: Option<&str>, record: &SourceRecord) -> Result<()> {
    let values = format!("{}, {}, {}, {}", table.sql(), record.first_run, record.identity.sql(), shard.sql());
    warehouse.buffer_row(CatalogRow { table: "sources", replaces: Some(("run", record.first_run.to_string())), values })
}

/// After an undo, forgets the latest sources if no run that read them is left. The one before is then the table's again.
pub(crate) fn withdraw(warehouse: &Warehouse, table: &str) -> Result<()> {
    warehouse.execute(&format!(
        "DELETE FROM _annals.sources s WHERE table_name = {}
           AND run > (SELECT coalesce(max(run), 0) FROM _annals.runs WHERE {} AND shard IS NOT DISTINCT FROM s.shard)",
        table.sql(),
        ledger::in_force(table)
    ))
}
