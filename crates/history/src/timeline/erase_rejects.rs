//! Erasing a key or a column from the bad rows that a table has kept.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::to_text;
use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::compare::owner::{KeyPositions, Owner, Owners, WITHHELD};
use crate::table::Table;
use crate::warehouse::Warehouse;
use crate::warehouse::append::batch_of;

/// A row of `_annals.rejects`.
struct Kept<'a> {
    run: i64,
    reason: &'a str,
    record: Option<&'a str>,
}

impl Kept<'_> {
    /// Its fields by name, unless they were out of place.
    fn named(&self) -> Option<Map<String, Value>> {
        serde_json::from_str(self.record?).ok()
    }

    /// A reason has each value in quotes.
    fn without_text(&self) -> Fate {
        let quotes_values = self.reason.contains(['"', '`', '=']);
        Fate::Edited { reason: if quotes_values { WITHHELD } else { self.reason }.into(), record: None }
    }
}

enum Fate {
    Unchanged,
    Edited { reason: String, record: Option<String> },
    Deleted,
}

/// Deletes the forgotten keys' bad rows, and the text of those that may be theirs. Returns how many it deleted.
pub fn of_keys(warehouse: &Warehouse, table: &Table, owners: &Owners) -> Result<u64> {
    let layouts = layouts(warehouse, table)?;
    edit(warehouse, table, |kept| match kept.record.map(|record| owners.of_record(record, layouts.get(&kept.run))) {
        Some(Owner::Forgotten) => Fate::Deleted,
        Some(Owner::Other) => Fate::Unchanged,
        Some(Owner::Doubtful) | None => kept.without_text(),
    })
}

/// Leaves only the values of the table's present columns. An erased one may be there under any earlier name.
pub fn of_columns(warehouse: &Warehouse, table: &Table, plan: &Plan) -> Result<()> {
    let fate = |kept: &Kept| {
        let Some(named) = kept.named() else { return kept.without_text() };
        let (fields, erased): (Map<_, _>, Map<_, _>) =
            named.into_iter().partition(|(name, _)| table.column(plan.stored_name(name)).is_some());
        let names = erased.keys().chain(&table.left_out.erased);
        let is_about_one = names.map(|name| name.to_lowercase()).any(|name| kept.reason.to_lowercase().contains(&name));
        let reason = if is_about_one { WITHHELD } else { kept.reason }.into();
        Fate::Edited { reason, record: Some(Value::from(fields).to_string()) }
    };
    edit(warehouse, table, fate).map(drop)
}

/// Returns how many rows it deleted.
fn edit(warehouse: &Warehouse, table: &Table, fate: impl Fn(&Kept) -> Fate) -> Result<u64> {
    let (mut rows, mut reasons, mut records, mut guessed_runs) = (vec![], vec![], vec![], BTreeSet::new());
    let sql = format!("SELECT rowid, run, reason, record FROM _annals.rejects WHERE table_name = {}", table.name.sql());
    warehouse.stream(&sql, |batch| {
        let [ids, runs] = [0, 1].map(|at| batch.column(at).as_primitive::<Int64Type>().values());
        let (own_reasons, own_records) = (to_text(batch.column(2))?, to_text(batch.column(3))?);
        for (at, record) in own_records.iter().enumerate() {
            let kept = Kept { run: runs[at], reason: own_reasons.value(at), record };
            let (reason, record) = match fate(&kept) {
                Fate::Unchanged => continue,
                Fate::Edited { reason, record } => (Some(reason), record),
                Fate::Deleted => (None, None),
            };
            guessed_runs.extend(kept.named().is_none().then_some(kept.run));
            rows.push(ids[at]);
            reasons.push(reason);
            records.push(record);
        }
        Ok(())
    })?;
    warehouse.create_temporary("edited", "(row_id BIGINT, reason VARCHAR, record VARCHAR)")?;
    let batch = |start: usize| {
        let span = start..rows.len().min(start + 8192);
        let texts = |all: &[Option<String>]| Arc::new(StringArray::from_iter(&all[span.clone()])) as ArrayRef;
        batch_of(vec![Arc::new(Int64Array::from(rows[span.clone()].to_vec())), texts(&reasons), texts(&records)])
    };
    warehouse.append("edited", (0..rows.len()).step_by(8192).map(batch))?;
    // Any field of a row that was out of place has been quarantined as a key that it may have had.
    warehouse.execute(&format!(
        "DELETE FROM {notes} q WHERE kind = 'quarantined' AND run IN (0{runs}) AND NOT EXISTS (FROM {segments} s WHERE {same_key});
         UPDATE _annals.rejects r SET reason = e.reason, record = e.record FROM edited e WHERE r.rowid = row_id AND e.reason IS NOT NULL",
        notes = table.notes(),
        runs = guessed_runs.iter().map(|run| format!(", {run}")).format(""),
        segments = table.segments(None),
        same_key = table.same_key("q", "s")
    ))?;
    warehouse.count("DELETE FROM _annals.rejects WHERE rowid IN (SELECT row_id FROM edited WHERE reason IS NULL)")
}

/// By run, of those that have bad rows.
fn layouts(warehouse: &Warehouse, table: &Table) -> Result<HashMap<i64, KeyPositions>> {
    let sql = format!(
        "SELECT run, column_id, position FROM _annals.run_columns WHERE table_id = {} AND run IN (SELECT run FROM _annals.rejects)",
        table.id
    );
    let columns = warehouse.rows(&sql, |row| Ok((row.get(0)?, (row.get(1)?, row.get::<_, u32>(2)? as usize))))?;
    let layout = |(run, columns): (i64, Vec<(i64, usize)>)| {
        let position = |id| columns.iter().find(|(own, _)| *own == id).map(|(_, position)| *position);
        let positions = table.key().iter().map(|column| position(column.id)).collect::<Option<_>>()?;
        Some((run, KeyPositions { positions, width: columns.iter().map(|(_, position)| position + 1).max()? }))
    };
    Ok(columns.into_iter().into_group_map().into_iter().filter_map(layout).collect())
}
