//! Keeps a forgotten key's rows out of a run, before any of their values can widen a column or reach a message.

use std::collections::HashSet;

use annals_core::error::{OrFail, Result};
use annals_core::input::{Batch, Malformed};
use annals_core::value::ColumnType;
use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::compute::nullif;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::differ::Differ;
use super::owner::{KeyPositions, Owner, Owners};
use crate::index::{Found, pick};

/// What a batch has of forgotten keys.
#[derive(Default)]
pub(super) struct Screened {
    /// Their rows, in rising order. Of these, only the key and the scope are left in the batch.
    pub(super) rows: Vec<usize>,
    /// How many of their malformed rows have been taken out of it.
    pub(super) malformed: usize,
    /// The lines of the malformed rows that may be theirs, or another key's.
    pub(super) doubtful: HashSet<i64>,
}

impl Differ<'_> {
    pub(super) fn screen(&self, batch: &mut Batch) -> Result<Screened> {
        if self.forgotten.is_empty() {
            return Ok(Screened::default());
        }
        let rows = self.forgotten_rows(batch)?;
        if !rows.is_empty() {
            let is_forgotten: BooleanArray =
                (0..batch.lines.len()).map(|row| rows.binary_search(&row).is_ok()).collect();
            for (slot, column) in batch.columns.iter_mut().enumerate() {
                if !self.binding.key.contains(&slot) && !self.binding.scope.contains(&slot) {
                    *column = nullif(column, &is_forgotten).or_fail("leaving rows out")?;
                }
            }
        }
        let mut screened = Screened { rows, ..Screened::default() };
        if !batch.malformed.is_empty() {
            self.screen_malformed(&mut batch.malformed, &mut screened)?;
        }
        Ok(screened)
    }

    fn forgotten_rows(&self, batch: &Batch) -> Result<Vec<usize>> {
        let (mut unstored, mut rows) = ((0..batch.lines.len()).collect_vec(), Vec::new());
        if !self.binding.key.is_empty() {
            let (key, cast_failures) =
                self.convert_some(batch, &self.binding.key.iter().copied().map(Some).collect_vec())?;
            // A digest is slow to take, and a stored key needs none.
            unstored = self.are_stored(&key)?.into_iter().positions(|is_stored| !is_stored).collect();
            rows = self.forgotten_among(
                &key,
                &unstored.iter().copied().filter(|row| !cast_failures.contains(row)).collect_vec(),
            )?;
        }
        for (names, digests) in &self.forgotten.by_columns {
            let slot = |name: &String| {
                let index = self.table.position_of(name);
                self.binding.fields.iter().position(|field| index.is_some() && field.column == index)
            };
            let (values, _) = self.convert_some(batch, &names.iter().map(slot).collect_vec())?;
            let picked: Vec<_> = values.iter().map(|column| pick(column, &unstored)).try_collect()?;
            let found = self.forgotten.among_those(digests, &picked)?;
            rows.extend(found.into_iter().zip(&unstored).filter(|(is, _)| *is).map(|(_, row)| *row));
        }
        Ok(rows.into_iter().sorted().dedup().collect())
    }

    /// Some fields in their stored types, and the rows in which one did not fit. A column that the input lacks is NULL.
    fn convert_some(&self, batch: &Batch, slots: &[Option<usize>]) -> Result<(Vec<ArrayRef>, HashSet<usize>)> {
        let (mut values, mut cast_failures) = (Vec::new(), HashSet::new());
        for slot in slots {
            let Some((slot, column)) =
                slot.and_then(|slot| Some((slot, *self.binding.columns(self.table, &[slot]).first()?)))
            else {
                values.push(new_null_array(&DataType::Utf8, batch.lines.len()));
                continue;
            };
            let mut conversion = self.typing.conversion(slot, &self.binding.fields[slot], column.column_type);
            conversion.typed = batch.typed.get(slot);
            let converted = conversion.apply(&batch.columns[slot], &batch.lines)?;
            values.push(converted.array);
            cast_failures.extend(converted.cast_failures);
        }
        Ok((values, cast_failures))
    }

    /// Those of `rows` at which the key's columns have a forgotten key.
    pub(super) fn forgotten_among(&self, key: &[ArrayRef], rows: &[usize]) -> Result<Vec<usize>> {
        if rows.is_empty() || self.forgotten.is_empty() {
            return Ok(vec![]);
        }
        let picked: Vec<_> = key.iter().map(|column| pick(column, rows)).try_collect()?;
        Ok(self.forgotten.among(&picked)?.into_iter().zip(rows).filter(|(is, _)| *is).map(|(_, row)| *row).collect())
    }

    /// For each row of the key's columns, whether this share of the index has it.
    pub(super) fn are_stored(&self, key: &[ArrayRef]) -> Result<Vec<bool>> {
        let Some(index) = self.index else { return Ok(vec![false; key[0].len()]) };
        Ok(index.find(&self.table.key(), key)?.into_iter().map(|found| matches!(found, Found::Entry(_))).collect())
    }

    fn screen_malformed(&self, malformed: &mut Vec<Malformed>, screened: &mut Screened) -> Result<()> {
        if !Owners::can_tell(self.table, self.forgotten) || self.plan.shard.is_some() {
            screened.doubtful.extend(malformed.iter().map(|row| row.line));
            return Ok(());
        }
        let owners = Owners::new(self.table, self.forgotten, self.plan)?;
        let positions = self.binding.positions(self.binding.key.iter().copied());
        let layout = KeyPositions { positions, width: self.input.columns.len() };
        for row in std::mem::take(malformed) {
            let fields = row.fields.iter().map(|field| field.clone().unwrap_or_default()).collect_vec();
            match owners.of_fields(&fields, Some(&layout)) {
                Owner::Forgotten if !self.may_be_anothers(&row)? => screened.malformed += 1,
                Owner::Other => malformed.push(row),
                _ => {
                    screened.doubtful.insert(row.line);
                    malformed.push(row);
                }
            }
        }
        Ok(())
    }

    /// Any field can be read as text, so a text key counts only if it is stored.
    fn may_be_anothers(&self, row: &Malformed) -> Result<bool> {
        let (keys, _) = self.possible_keys(&[row])?;
        if self.table.key().iter().any(|column| column.column_type == ColumnType::Text) {
            return Ok(self.are_stored(&keys)?.contains(&true));
        }
        Ok(self.forgotten.among(&keys)?.contains(&false))
    }
}
