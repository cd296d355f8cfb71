//! One read of the input. What may be a change goes to the temporary table `incoming`, and the rest is only counted.

use std::collections::HashSet;
use std::sync::Arc;

use annals_core::error::{OrFail, Result};
use annals_core::input::{Input, Parts};
use annals_core::progress::{self, Progress};
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, TimestampMicrosecondArray, UInt64Array,
};
use arrow::compute::min;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use itertools::Itertools;

use super::differ::{BatchDiff, Differ, Shown, or_nulls};
use super::kept_rejects::Overflow;
use super::parallel::each_batch;
use super::rejects::Rejected;
use super::staged_keys::StagedKeys;
use crate::engine::Engine;
use crate::index::{Found, Index, MATCHED, SPARED, STAGED, pick};
use crate::table::relation::Relation;
use crate::table::{Column, Table};
use crate::warehouse::Warehouse;
use crate::warehouse::append::{STAGING, batch_of};

/// What an appender still holds when the read ends is stored on one core, while the others idle.
const MOST_UNFLUSHED: usize = 16_384;

#[derive(Default)]
pub(super) struct Scan {
    pub(super) shown: Vec<Shown>,
    pub(super) read: u64,
    /// Rows that are neither bad nor soft-deleted.
    pub(super) live: u64,
    pub(super) matched: u64,
    pub(super) repeats: u64,
    pub(super) forgotten: u64,
    pub(super) staged: u64,
    pub(super) keys: StagedKeys,
    /// Of the staged rows' times.
    pub(super) earliest: Option<i64>,
    pub(super) padded: u64,
    pub(super) first_padded: Option<i64>,
    pub(super) rejected: Rejected,
    /// It has the quarantined rows that `rejected` no longer has.
    pub(super) overflow: Overflow,
    pub(super) scope_hashes: HashSet<u64>,
    pub(super) scopes: Vec<Vec<ArrayRef>>,
}

impl Scan {
    /// The next pass, which adds to `incoming` and to this one's counts of keys.
    pub(super) fn followed(
        &self,
        warehouse: &Warehouse,
        differ: &Differ,
        input: &mut dyn Input,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let Self { matched, repeats, staged, earliest, .. } = *self;
        let mut scan = Self { matched, repeats, staged, earliest, ..Self::default() };
        let (mut appender, mut unflushed, mut keys) = (None, 0, self.keys.clone());
        let wanted = differ.binding.all_positions();
        let parts = if differ.index.is_some() { input.skim(&wanted) } else { input.read(&wanted) }?;
        scan.read(parts, warehouse.threads, differ, progress, |rows| {
            let incoming = match &mut appender {
                Some(incoming) => incoming,
                None => {
                    self.start_if_first(warehouse, differ.table)?;
                    appender.insert(warehouse.appender("incoming")?)
                }
            };
            unflushed += rows.num_rows();
            keys.note(differ.table, rows.columns())?;
            incoming.append_record_batch(rows).or_fail(STAGING)?;
            if unflushed >= MOST_UNFLUSHED {
                warehouse.use_threads_for(unflushed as u64)?;
                unflushed = 0;
                incoming.flush().or_fail(STAGING)?;
            }
            Ok(())
        })?;
        appender.map_or(Ok(()), |mut incoming| incoming.flush()).or_fail(STAGING)?;
        warehouse.use_all_threads()?;
        Ok(Self { keys, ..scan })
    }

    /// Makes an empty `incoming`. It waits for the first row, since most small tables have none on most nights.
    pub(super) fn start_if_first(&self, warehouse: &Warehouse, table: &Table) -> Result<()> {
        if self.staged > 0 {
            return Ok(());
        }
        let own = "fingerprint UBIGINT, observed_at TIMESTAMPTZ, gone BOOLEAN, line BIGINT, seq BIGINT";
        warehouse.create_temporary("incoming", &format!("({}, {own})", definitions(&table.columns)))
    }

    /// A pass that puts each row into the table's empty storage, as its key's first version.
    pub(super) fn store(
        warehouse: &Warehouse,
        differ: &Differ,
        input: &mut dyn Input,
        run: i64,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (table, threads, mut scan) = (differ.table, warehouse.threads, Self::default());
        let own = [
            ("fingerprint", DataType::UInt64),
            ("observed_at", ColumnType::TimestampTz.arrow()),
            ("gone", DataType::Boolean),
            ("line", DataType::Int64),
            ("seq", DataType::Int64),
        ];
        let stored = table.columns.iter().map(|column| (column.stored(), column.column_type.arrow()));
        let columns = stored.chain(own.map(|(name, data_type)| (name.into(), data_type))).collect();
        let insert = |rows: &str| {
            format!(
                "INSERT INTO {} BY NAME
                 SELECT {}, fingerprint, observed_at, observed_at AS valid_from, {} + seq AS version_id, {run} AS run FROM {rows} i",
                table.open(),
                table.all("i"),
                table.next_version_id
            )
        };
        let parts = input.read(&differ.binding.all_positions())?;
        warehouse.feed(columns, insert, |send| scan.read(parts, threads, differ, progress, send))?;
        Ok(scan)
    }

    fn read(
        &mut self,
        parts: Parts,
        threads: usize,
        differ: &Differ,
        progress: &dyn Progress,
        mut keep: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.shown = vec![Shown::default(); differ.binding.fields.len()];
        if let Some((hash, values)) = differ.scope_of_shard() {
            self.scope_hashes.insert(hash);
            self.scopes.push(vec![values]);
        }
        progress.reading(&differ.input.label, differ.input.weight);
        let absorb = |diff: BatchDiff| {
            self.shown.iter_mut().zip(diff.shown).for_each(|(all, shown)| all.merge(shown));
            self.read += diff.read;
            self.live += diff.live;
            self.matched += diff.matched;
            self.repeats += diff.repeats;
            self.forgotten += diff.forgotten;
            self.padded += diff.padded.len() as u64;
            self.first_padded = diff.padded.into_iter().chain(self.first_padded).min();
            self.rejected.merge(diff.rejected);
            self.overflow.relieve(&mut self.rejected.rows)?;
            if let Some((hashes, columns)) = diff.scopes {
                let fresh = hashes.into_iter().positions(|hash| self.scope_hashes.insert(hash)).collect_vec();
                self.scopes.push(columns.iter().map(|column| pick(column, &fresh)).try_collect()?);
            }
            progress.advance(diff.weight, self.read);
            progress::stop_if_cancelled(progress)?;
            diff.staged.map_or(Ok(()), |columns| keep(self.numbered(columns)?))
        };
        each_batch(parts, threads, |batch| differ.diff_batch(batch), absorb)
    }

    fn numbered(&mut self, mut columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        let rows = columns[0].len();
        if let [.., observed_at, _gone, _line] = &columns[..] {
            let earliest = min(observed_at.as_primitive::<TimestampMicrosecondType>());
            self.earliest = earliest.into_iter().chain(self.earliest).min();
        }
        columns.push(Arc::new(Int64Array::from_iter_values((self.staged as i64..).take(rows))));
        self.staged += rows as u64;
        batch_of(columns)
    }

    /// Spares the keys of quarantined rows, except those that a good row speaks for. Returns the rest.
    pub(super) fn spare_quarantined(&mut self, table: &Table, index: &Index) -> Result<Vec<Vec<ArrayRef>>> {
        let spare = |keys: Vec<ArrayRef>| {
            let (found, mut marks) = (index.find(&table.key(), &keys)?, index.marks());
            let unspoken = |found| match found {
                Found::Entry(entry) => marks.add(entry, SPARED) & (MATCHED | STAGED) == 0,
                other => other == Found::New,
            };
            let rows = found.into_iter().positions(unspoken).collect_vec();
            keys.iter().map(|column| pick(column, &rows)).collect()
        };
        std::mem::take(&mut self.rejected.keys).into_iter().map(spare).collect()
    }

    /// Stages the keys that are gone. They are the rows of `incoming` without a line.
    pub(super) fn stage_absent(
        &mut self,
        warehouse: &Warehouse,
        table: &Table,
        keys: Vec<ArrayRef>,
        at: Time,
    ) -> Result<()> {
        self.start_if_first(warehouse, table)?;
        let (rows, key) = (keys[0].len(), table.key());
        let own = |column: &Column| key.iter().position(|part| part.id == column.id).map(|part| keys[part].clone());
        let mut columns = or_nulls(table, table.columns.iter().map(own).collect(), rows);
        columns.extend([
            Arc::new(UInt64Array::new_null(rows)) as ArrayRef,
            Arc::new(TimestampMicrosecondArray::from_value(at.timestamp_micros(), rows).with_timezone("UTC")),
            Arc::new(BooleanArray::from(vec![true; rows])),
            Arc::new(Int64Array::new_null(rows)),
        ]);
        self.keys.note(table, &columns)?;
        warehouse.append("incoming", [self.numbered(columns)])
    }
}

/// Makes a temporary relation of some stored columns.
pub(super) fn stage_columns(
    engine: &dyn Engine,
    relation: Relation,
    columns: &[&Column],
    batches: Vec<Vec<ArrayRef>>,
) -> Result<()> {
    engine.create(relation, &columns.iter().map(|column| column.definition()).collect_vec())?;
    engine.append(relation, &mut batches.into_iter().map(batch_of))
}

fn definitions<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    columns.into_iter().map(|column| format!("{} {}", column.stored(), column.column_type.sql())).join(", ")
}
