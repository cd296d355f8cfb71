//! One read of the input. What may be a change goes to the temporary table `incoming`, and the rest is only counted.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array,
};
use itertools::Itertools;

use super::index::{Index, MATCHED, SPARED, STAGED, cells_of};
use super::parallel::each_batch;
use super::rejects::{Reject, Rejected};
use super::sift::{Shown, Sifter, or_nulls, pick};
use crate::error::{OrFail, Result};
use crate::extract::Input;
use crate::progress::Progress;
use crate::time::Time;
use crate::warehouse::{Column, Table, Warehouse};

const DOING: &str = "staging rows";

#[derive(Default)]
pub(super) struct Pass {
    pub(super) shown: Vec<Shown>,
    pub(super) read: u64,
    /// Rows that are neither bad nor soft-deleted.
    pub(super) live: u64,
    pub(super) matched: u64,
    pub(super) repeats: u64,
    pub(super) staged: u64,
    pub(super) padded: u64,
    pub(super) first_padded: Option<i64>,
    pub(super) rejected: Rejected,
    pub(super) scope_hashes: HashSet<u64>,
    pub(super) scopes: Vec<Vec<ArrayRef>>,
}

impl Pass {
    pub(super) fn read(
        warehouse: &Warehouse,
        sifter: &Sifter,
        input: &mut dyn Input,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let fields = sifter.binding.fields.len();
        let mut pass = Self { shown: vec![Shown::default(); fields], ..Self::default() };
        let own = "fingerprint UBIGINT, observed_at TIMESTAMPTZ, gone BOOLEAN, line BIGINT, seq BIGINT";
        warehouse.scratch("incoming", &format!("({}, {own})", definitions(&sifter.table.columns)))?;
        let mut incoming = warehouse.scratch_appender("incoming")?;
        progress.reading(&sifter.input.label, sifter.input.weight);
        let parts = input.read(&sifter.binding.positions(0..fields))?;
        each_batch(
            parts,
            warehouse.threads,
            |batch| sifter.sift(batch),
            |sifted| {
                pass.shown.iter_mut().zip(sifted.shown).for_each(|(all, shown)| all.merge(shown));
                pass.read += sifted.read;
                pass.live += sifted.live;
                pass.matched += sifted.matched;
                pass.repeats += sifted.repeats;
                pass.padded += sifted.padded.len() as u64;
                pass.first_padded = sifted.padded.into_iter().chain(pass.first_padded).min();
                pass.rejected.merge(sifted.rejected);
                if let Some((hashes, columns)) = sifted.scopes {
                    let fresh = hashes.into_iter().positions(|hash| pass.scope_hashes.insert(hash)).collect_vec();
                    pass.scopes.push(columns.iter().map(|column| pick(column, &fresh)).try_collect()?);
                }
                if let Some(columns) = sifted.staged {
                    incoming.append_record_batch(pass.numbered(columns)?).or_fail(DOING)?;
                }
                progress.advance(sifted.weight, pass.read);
                Ok(())
            },
        )?;
        incoming.flush().or_fail(DOING)?;
        Ok(pass)
    }

    fn numbered(&mut self, mut columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        let rows = columns[0].len();
        columns.push(Arc::new(Int64Array::from_iter_values((self.staged as i64..).take(rows))));
        self.staged += rows as u64;
        batch_of(columns)
    }

    /// Spares the keys of quarantined rows, except those that a good row speaks for. Returns the rest.
    pub(super) fn spare_quarantined(&mut self, table: &Table, index: &Index) -> Result<Vec<Vec<ArrayRef>>> {
        let spare = |keys: Vec<ArrayRef>| {
            let entries = index.find(&cells_of(&table.key(), &keys), keys[0].len());
            let unspoken =
                |entry: Option<usize>| entry.is_none_or(|entry| index.mark(entry, SPARED) & (MATCHED | STAGED) == 0);
            let rows = entries.into_iter().positions(unspoken).collect_vec();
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
        let rows = keys[0].len();
        if rows == 0 {
            return Ok(());
        }
        let key = table.key();
        let own = |column: &Column| key.iter().position(|part| part.id == column.id).map(|part| keys[part].clone());
        let mut columns = or_nulls(table, table.columns.iter().map(own).collect(), rows);
        columns.extend([
            Arc::new(UInt64Array::new_null(rows)) as ArrayRef,
            Arc::new(TimestampMicrosecondArray::from_value(at.timestamp_micros(), rows).with_timezone("UTC")),
            Arc::new(BooleanArray::from(vec![true; rows])),
            Arc::new(Int64Array::new_null(rows)),
        ]);
        append(warehouse, "incoming", [self.numbered(columns)])
    }
}

/// Makes a temporary table of some stored columns.
pub(super) fn scratch_of(
    warehouse: &Warehouse,
    name: &'static str,
    columns: &[&Column],
    batches: Vec<Vec<ArrayRef>>,
) -> Result<()> {
    warehouse.scratch(name, &format!("({})", definitions(columns.iter().copied())))?;
    append(warehouse, name, batches.into_iter().map(batch_of))
}

/// Makes the temporary table `rejected`.
pub(super) fn stage_rejects(warehouse: &Warehouse, rejects: &[Reject]) -> Result<()> {
    warehouse.scratch("rejected", "(line BIGINT, reason VARCHAR, record VARCHAR)")?;
    let batches = rejects.chunks(8192).map(|rejects| {
        batch_of(vec![
            Arc::new(Int64Array::from_iter_values(rejects.iter().map(|reject| reject.line))),
            Arc::new(StringArray::from_iter_values(rejects.iter().map(|reject| &reject.reason))),
            Arc::new(rejects.iter().map(|reject| reject.record.as_deref()).collect::<StringArray>()),
        ])
    });
    append(warehouse, "rejected", batches)
}

fn definitions<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    columns.into_iter().map(|column| format!("{} {}", column.stored(), column.column_type.sql())).join(", ")
}

fn batch_of(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column))).or_fail(DOING)
}

fn append(warehouse: &Warehouse, name: &str, batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Result<()> {
    let mut appender = warehouse.scratch_appender(name)?;
    for batch in batches {
        appender.append_record_batch(batch?).or_fail(DOING)?;
    }
    appender.flush().or_fail(DOING)
}
