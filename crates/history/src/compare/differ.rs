//! The work done on each batch, on any thread: convert, set bad rows aside, fingerprint, and keep what differs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use annals_core::config::Plan;
use annals_core::error::{OrFail, Result};
use annals_core::input::{Batch, Description};
use annals_core::source::run::Observing;
use annals_core::value::{ColumnType, Conversion, Converted, Profile, to_text};
use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray, UInt64Array, new_null_array,
};
use arrow::compute::nullif;
use itertools::Itertools;

use super::binding::{Binding, Field};
use super::dating::{deletions, times};
use super::rejects::{BadRow, Rejected};
use super::typing::Typing;
use crate::catalog::forgotten::Forgotten;
use crate::index::fingerprint::{Cells, fingerprints};
use crate::index::{CONTESTED, Found, Index, MATCHED, STAGED, pick};
use crate::table::Table;

/// What the values of one field have shown.
#[derive(Clone, Default)]
pub(super) struct Shown {
    pub(super) profile: Profile,
    /// Some value is not NULL.
    pub(super) values: bool,
    pub(super) cast_failures: bool,
    /// The profile without the short rows, if a value of one does not fit. Such a row may be cut or no row at all, so it
    /// is a bad one, and does not count among `cast_failures`.
    pub(super) whole_rows: Option<Profile>,
    /// The field is stored as something other than text, so its format matters.
    pub(super) parsed: bool,
}

impl Shown {
    pub(super) fn of(converted: &Converted, field: &Field, to: ColumnType, values: bool) -> Self {
        // Where the source says that a column is text, "1.0" and "1" are different values.
        let reformatted_text = field.arrives_as() == Some(ColumnType::Text) && converted.profile.reformatted;
        let cast_failures = !converted.cast_failures.is_empty() || reformatted_text;
        Self {
            profile: converted.profile.clone(),
            values,
            cast_failures,
            whole_rows: None,
            parsed: to != ColumnType::Text,
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        if self.whole_rows.is_some() || other.whole_rows.is_some() {
            let own = self.whole_rows.get_or_insert_with(|| self.profile.clone());
            own.merge(other.whole_rows.unwrap_or_else(|| other.profile.clone()));
        }
        self.profile.merge(other.profile);
        self.values |= other.values;
        self.cast_failures |= other.cast_failures;
        self.parsed |= other.parsed;
    }

    pub(super) fn profile_of_whole_rows(&self) -> &Profile {
        self.whole_rows.as_ref().unwrap_or(&self.profile)
    }
}

#[derive(Default)]
pub(super) struct BatchDiff {
    pub(super) shown: Vec<Shown>,
    pub(super) read: u64,
    pub(super) weight: u64,
    pub(super) padded: Vec<i64>,
    pub(super) live: u64,
    pub(super) matched: u64,
    /// Rows that matched a key which another row had matched already.
    pub(super) repeats: u64,
    /// Rows that were left out because their key is forgotten.
    pub(super) forgotten: u64,
    /// The columns of `incoming`, all but `seq`.
    pub(super) staged: Option<Vec<ArrayRef>>,
    /// The batch's distinct scope values, and a hash of each.
    pub(super) scopes: Option<(Vec<u64>, Vec<ArrayRef>)>,
    pub(super) rejected: Rejected,
}

pub(super) struct Differ<'a> {
    pub(super) table: &'a Table,
    pub(super) plan: &'a Plan,
    pub(super) input: &'a Description,
    pub(super) binding: &'a Binding,
    pub(super) typing: &'a Typing<'a>,
    pub(super) index: Option<&'a Index>,
    pub(super) forgotten: &'a Forgotten,
    pub(super) observing: Observing,
    /// The rows go straight into storage.
    pub(super) is_first_load: bool,
    /// A column must widen, so this read is only for learning the types.
    pub(super) unsettled: AtomicBool,
}

impl Differ<'_> {
    pub(super) fn diff_batch(&self, mut batch: Batch) -> Result<BatchDiff> {
        let rows = batch.lines.len();
        let mut diff = BatchDiff {
            read: (rows + batch.malformed.len()) as u64,
            weight: batch.weight,
            padded: batch.padded.clone(),
            ..BatchDiff::default()
        };
        let (screened, mut bad) = (self.screen(&mut batch)?, BTreeMap::new());
        let is_kept = |row: &usize| screened.rows.binary_search(row).is_err();
        diff.forgotten = (screened.rows.len() + screened.malformed) as u64;
        let values = self.convert(&batch, &mut diff.shown, &mut bad)?;
        if self.unsettled.load(Relaxed) {
            return Ok(diff);
        }
        let key = self.binding.key.iter().map(|slot| values[*slot].clone()).collect_vec();
        // A shard's name is never NULL, and makes no key by itself.
        let own = self.binding.key.iter().filter(|slot| self.plan.shard.is_none() || **slot > 0);
        let own = own.map(|slot| &values[*slot]).collect_vec();
        if !own.is_empty() && own.iter().all(|column| column.null_count() > 0) {
            for row in (0..rows).filter(|row| own.iter().all(|column| column.is_null(*row))) {
                bad.entry(row).or_insert_with(|| BadRow::null_key(&self.table.settings.key));
            }
        }
        let mut gone = self.gone(&batch, &mut bad)?;
        batch
            .events
            .iter()
            .for_each(|events| gone.iter_mut().zip(&events.gone).for_each(|(gone, logged)| *gone |= logged));
        let observed_at = self.observed_at(&batch, &mut bad)?;
        bad.retain(|row, _| is_kept(row));
        let mut good = (0..rows).collect_vec();
        if !bad.is_empty() {
            good.retain(|row| !bad.contains_key(row));
        }

        let cells = |slots: &[usize]| {
            let columns = self.binding.columns(self.table, slots);
            columns.iter().zip(slots).map(|(column, slot)| Cells::new(column, &values[*slot])).collect_vec()
        };
        let stored = self.binding.fields.iter().positions(|field| field.column.is_some()).collect_vec();
        let hashes = fingerprints(&cells(&stored), rows);
        diff.live = good.iter().filter(|row| !gone[**row]).count() as u64;
        if !self.binding.scope.is_empty() {
            let hashes = fingerprints(&cells(&self.binding.scope), rows);
            let distinct = good.iter().copied().unique_by(|row| hashes[*row]).collect_vec();
            let columns = self.binding.scope.iter().map(|slot| pick(&values[*slot], &distinct)).try_collect()?;
            diff.scopes = Some((distinct.iter().map(|row| hashes[*row]).collect(), columns));
        }
        if !screened.rows.is_empty() {
            good.retain(is_kept);
        }
        let kept = self.unmatched(&good, &key, &hashes, &gone, &mut diff)?;
        if !kept.is_empty() {
            let mut columns = self.in_table_order(&values, &kept)?;
            columns.extend([
                Arc::new(UInt64Array::from_iter_values(kept.iter().map(|row| hashes[*row]))) as ArrayRef,
                Arc::new(
                    TimestampMicrosecondArray::from_iter_values(kept.iter().map(|row| observed_at[*row]))
                        .with_timezone("UTC"),
                ),
                Arc::new(BooleanArray::from_iter(kept.iter().map(|row| gone[*row]))),
                Arc::new(Int64Array::from_iter_values(kept.iter().map(|row| batch.lines[*row]))),
            ]);
            diff.staged = Some(columns);
        }
        diff.rejected = self.reject(&batch, &values, bad, &screened.doubtful)?;
        Ok(diff)
    }

    /// The scope of a shard's snapshot, as its hash and its one value, unless it has a narrower one. Even a snapshot
    /// without rows has it.
    pub(super) fn scope_of_shard(&self) -> Option<(u64, ArrayRef)> {
        let ([column], Some(shard)) = (&self.binding.columns(self.table, &self.binding.scope)[..], &self.plan.shard)
        else {
            return None;
        };
        let values: ArrayRef = Arc::new(StringArray::from(vec![shard.name.as_str()]));
        Some((fingerprints(&[Cells::new(column, &values)], 1)[0], values))
    }

    /// Those of `rows` that may be a change. Marks each row's key, and counts the others.
    fn unmatched(
        &self,
        rows: &[usize],
        key: &[ArrayRef],
        hashes: &[u64],
        gone: &[bool],
        diff: &mut BatchDiff,
    ) -> Result<Vec<usize>> {
        // In a snapshot or a first load, a soft-deleted row is as good as absent.
        let absent = self.observing.is_snapshot() || self.is_first_load;
        let rows = rows.iter().copied().filter(|row| !(gone[*row] && absent));
        let Some(index) = self.index else { return Ok(rows.collect()) };
        let found = index.find(&self.binding.columns(self.table, &self.binding.key), key)?;
        let matches = index.matches(&found, hashes);
        let (mut marks, mut kept, mut matched, mut repeats) = (index.marks(), Vec::new(), 0, 0);
        for row in rows {
            match found[row] {
                Found::Entry(entry) if matches[row] && !gone[row] && !marks.has(entry, CONTESTED) => {
                    matched += 1;
                    repeats += u64::from(marks.add(entry, MATCHED) & MATCHED != 0);
                }
                Found::Entry(entry) => {
                    marks.add(entry, STAGED);
                    kept.push(row);
                }
                Found::New => kept.push(row),
                Found::Elsewhere => {}
            }
        }
        (diff.matched, diff.repeats) = (matched - repeats, repeats);
        Ok(kept)
    }

    /// Each field in its stored type.
    fn convert(
        &self,
        batch: &Batch,
        shown: &mut Vec<Shown>,
        bad: &mut BTreeMap<usize, BadRow>,
    ) -> Result<Vec<ArrayRef>> {
        let mut values = Vec::new();
        for (slot, (field, array)) in self.binding.fields.iter().zip(&batch.columns).enumerate() {
            let Some(column) = field.column.map(|index| &self.table.columns[index]) else {
                shown.push(Shown::default());
                values.push(array.clone());
                continue;
            };
            let to = column.column_type;
            let conversion = Conversion { typed: batch.typed.get(slot), ..self.typing.conversion(slot, field, to) };
            let converted = conversion.apply(array, &batch.lines)?;
            let mut seen = Shown::of(&converted, field, to, array.null_count() < array.len());
            let is_short = |line: &i64| batch.padded.binary_search(line).is_ok();
            if converted.cast_failures.iter().any(|row| is_short(&batch.lines[*row])) {
                let whole = nullif(array, &batch.lines.iter().map(is_short).collect()).or_fail("selecting rows")?;
                let whole = conversion.apply(&whole, &batch.lines)?;
                (seen.cast_failures, seen.whole_rows) = (!whole.cast_failures.is_empty(), Some(whole.profile));
            }
            if seen.cast_failures && !self.typing.fixed[slot] {
                self.unsettled.store(true, Relaxed);
            } else if !converted.cast_failures.is_empty() {
                let texts = to_text(array)?;
                for row in converted.cast_failures {
                    let (why, text): (fn(_, _) -> _, _) = match is_short(&batch.lines[row]) {
                        // It may be a hashed column's value, out of place.
                        true if !self.plan.settings.hash.is_empty() => (BadRow::short, "..."),
                        true => (BadRow::short, texts.value(row)),
                        false => (BadRow::cast_failure, texts.value(row)),
                    };
                    bad.entry(row).or_insert_with(|| why(text, column));
                }
            }
            shown.push(seen);
            values.push(converted.array);
        }
        Ok(values)
    }

    fn gone(&self, batch: &Batch, bad: &mut BTreeMap<usize, BadRow>) -> Result<Vec<bool>> {
        let Some(slot) = self.binding.deleted else { return Ok(vec![false; batch.lines.len()]) };
        let flags = deletions(&batch.columns[slot], &self.typing.value_formats[slot])?;
        let gone = flags.into_iter().enumerate().map(|(row, flag)| {
            flag.unwrap_or_else(|text| {
                bad.entry(row)
                    .or_insert_with(|| BadRow::unclear_deletion(&text, &self.binding.fields[slot].source.name));
                false
            })
        });
        Ok(gone.collect())
    }

    fn observed_at(&self, batch: &Batch, bad: &mut BTreeMap<usize, BadRow>) -> Result<Vec<i64>> {
        let read_at = self.observing.time().timestamp_micros();
        let mut observed_at = vec![read_at; batch.lines.len()];
        let times =
            |slot: usize, epochs| times(&batch.columns[slot], &self.typing.value_formats[slot], self.plan.zone, epochs);
        if let Some(events) = &batch.events {
            return Ok(events.at.iter().map(|at| at.map_or(read_at, |at| at.min(read_at - 1))).collect());
        }
        match (self.observing, self.binding.timestamps.first()) {
            (Observing::Poll { .. }, _) => {
                for slot in self.binding.timestamps.iter().rev() {
                    for (at, timestamp) in observed_at.iter_mut().zip(times(*slot, true)?) {
                        *at = timestamp.map_or(*at, |timestamp| timestamp.min(read_at));
                    }
                }
            }
            (Observing::Delta(_), Some(&slot)) if self.plan.settings.time.is_some() => {
                for (row, time) in times(slot, false)?.into_iter().enumerate() {
                    match time {
                        Some(time) => observed_at[row] = time,
                        None => {
                            let text = to_text(&batch.columns[slot].slice(row, 1))?;
                            let name = &self.binding.fields[slot].source.name;
                            bad.entry(row).or_insert_with(|| BadRow::undated(text.iter().next().flatten(), name));
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(observed_at)
    }

    /// Some rows, with NULLs for the table's columns that the input lacks.
    fn in_table_order(&self, values: &[ArrayRef], rows: &[usize]) -> Result<Vec<ArrayRef>> {
        let mut columns = vec![None; self.table.columns.len()];
        for (field, array) in self.binding.fields.iter().zip(values) {
            if let Some(index) = field.column {
                columns[index] = Some(pick(array, rows)?);
            }
        }
        Ok(or_nulls(self.table, columns, rows.len()))
    }
}

/// `columns` has an entry for each of the table's.
pub(super) fn or_nulls(table: &Table, columns: Vec<Option<ArrayRef>>, rows: usize) -> Vec<ArrayRef> {
    let typed = columns.into_iter().zip(&table.columns);
    typed.map(|(array, column)| array.unwrap_or_else(|| new_null_array(&column.column_type.arrow(), rows))).collect()
}
