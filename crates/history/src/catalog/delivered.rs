//! The change events that are stored, by a digest of each, so that one that is delivered again changes nothing.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use annals_core::error::Result;
use annals_core::source::catalog::{Delivered, Reliance, StoredTable};
use annals_core::spool::Spool;
use annals_core::sql::Literal;
use annals_core::value::time::Time;
use arrow::array::{BooleanArray, Int64Array, UInt64Array};
use itertools::Itertools;

use crate::table::Table;
use crate::warehouse::append::batch_of;
use crate::warehouse::{Warehouse, time_at};

pub(crate) fn among(
    warehouse: &Warehouse,
    table: &StoredTable,
    events: &[(Time, u64)],
) -> Result<HashMap<(Time, u64), usize>> {
    let Some((first, last)) = events.iter().map(|(at, _)| at).minmax().into_option() else { return Ok(HashMap::new()) };
    let sql = format!(
        "SELECT epoch_us(stamped_at), digest FROM _annals.delivered WHERE {} AND stamped_at BETWEEN {} AND {} AND {}",
        of_table(table),
        first.sql(),
        last.sql(),
        warehouse.semi_join_filter(&events.iter().map(|(_, digest)| *digest).collect_vec(), ["digest".into()])
    );
    Ok(warehouse.rows(&sql, |row| Ok((time_at(row, 0)?.unwrap_or_default(), row.get(1)?)))?.into_iter().counts())
}

pub(crate) fn relying_since(
    warehouse: &Warehouse,
    table: &StoredTable,
    since: Time,
    first_run: i64,
) -> Result<HashMap<Option<u64>, (Time, i64)>> {
    let sql = format!(
        "SELECT relies_on, epoch_us(max(stamped_at)), arg_max(run, stamped_at) FROM _annals.delivered
         WHERE {} AND relies AND stamped_at >= {} AND run < {first_run} GROUP BY relies_on",
        of_table(table),
        since.sql()
    );
    let found = warehouse.rows(&sql, |row| Ok((row.get(0)?, (time_at(row, 1)?.unwrap_or_default(), row.get(2)?))))?;
    Ok(found.into_iter().collect())
}

/// Two shards may well deliver the same event.
fn of_table(StoredTable { id, shard, .. }: &StoredTable) -> String {
    let of_shard = |shard: &String| format!(" AND run IN (SELECT run FROM _annals.runs WHERE shard = {})", shard.sql());
    format!("table_id = {id}{}", shard.as_ref().map(of_shard).unwrap_or_default())
}

pub(crate) fn record(warehouse: &Warehouse, table: &Table, run: i64, events: &Spool<Delivered>) -> Result<()> {
    warehouse.create_temporary("arrived", "(micros BIGINT, digest UBIGINT, relies BOOLEAN, relies_on UBIGINT)")?;
    let key = |event: &Delivered| if let Reliance::Key(key) = event.reliance { Some(key) } else { None };
    let batch = |events: &[Delivered]| {
        batch_of(vec![
            Arc::new(Int64Array::from_iter_values(events.iter().map(|event| event.at.timestamp_micros()))),
            Arc::new(UInt64Array::from_iter_values(events.iter().map(|event| event.digest))),
            Arc::new(BooleanArray::from_iter(events.iter().map(|event| event.reliance != Reliance::None))),
            Arc::new(UInt64Array::from_iter(events.iter().map(key))),
        ])
    };
    warehouse.append("arrived", events.pages().map(|page| batch(&page?)))?;
    warehouse.execute(&format!(
        "INSERT INTO _annals.delivered SELECT {}, {run}, make_timestamptz(micros), digest, relies, relies_on FROM arrived",
        table.id
    ))
}

/// Keeps only each run's first and last event before `horizon`. Those of a shard's last time all stay, since new events
/// may yet come with that time.
pub(crate) fn trim(warehouse: &Warehouse, table: &Table, horizon: Time) -> Result<()> {
    let old = format!(
        "FROM _annals.delivered WHERE table_id = {id} AND stamped_at < {horizon} AND stamped_at NOT IN (
             SELECT max(stamped_at) FROM _annals.delivered d JOIN _annals.runs r USING (run)
             WHERE d.table_id = {id} GROUP BY r.shard)",
        id = table.id,
        horizon = horizon.sql()
    );
    warehouse.execute(&format!(
        "DELETE {old} AND rowid NOT IN (
             SELECT unnest([arg_min(rowid, stamped_at), arg_max(rowid, stamped_at)]) {old} GROUP BY run)"
    ))
}

/// The spans whose ends `trim` has kept.
pub(crate) fn pruned_spans(warehouse: &Warehouse, table: &StoredTable) -> Result<Vec<RangeInclusive<Time>>> {
    let sql = format!(
        "SELECT epoch_us(min(stamped_at)), epoch_us(max(stamped_at)) FROM _annals.delivered
         WHERE {own} AND stamped_at < {} AND stamped_at < (SELECT max(stamped_at) FROM _annals.delivered WHERE {own})
         GROUP BY run ORDER BY 1",
        table.pruned_to.sql(),
        own = of_table(table)
    );
    warehouse.rows(&sql, |row| Ok(time_at(row, 0)?.unwrap_or_default()..=time_at(row, 1)?.unwrap_or_default()))
}

pub(crate) fn withdraw(warehouse: &Warehouse, run: i64) -> Result<()> {
    warehouse.execute(&format!("DELETE FROM _annals.delivered WHERE run = {run}"))
}
