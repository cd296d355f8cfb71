//! Reads every key of a polled table, to find hard deletes and the rows that a window missed.
//!
//! Where the window goes by a timestamp or a sequence number, the scan reads that too. A row whose timestamp is not the stored
//! one is then fetched however far outside the window it lies, so no clock, zone or late commit can hide it.

use annals_core::error::Result;
use annals_core::input::{Batch, Input, Missed};
use annals_core::value::{ColumnType, to_text};
use arrow::array::{Array, AsArray};
use itertools::Itertools;

use super::dating::deletions;
use super::differ::Differ;
use super::parallel::each_batch;
use crate::index::fingerprint::{Cells, fingerprints};
use crate::index::{Found, Index, SPARED, pick};
use crate::table::Column;

/// Beyond this many keys, reading the whole table is simpler than asking for each.
const MOST_KEYS_TO_FETCH: usize = 1000;

#[derive(Default)]
pub(super) struct KeyScan {
    pub(super) live: u64,
    pub(super) missed: u64,
    /// Forgotten keys outside the window, which are not fetched.
    pub(super) forgotten: u64,
    keys: Vec<Vec<String>>,
}

impl KeyScan {
    /// Adds the scan for another share of the index.
    pub(super) fn absorb(&mut self, other: &Self) {
        (self.live, self.missed) = (self.live.max(other.live), self.missed + other.missed);
        self.forgotten += other.forgotten;
    }
}

impl Differ<'_> {
    /// Marks the keys that still exist, and has the input add the rows that the warehouse should have and has not.
    pub(super) fn scan_keys(&self, input: &mut dyn Input, index: &Index, threads: usize) -> Result<KeyScan> {
        let slots = self.binding.key.iter().chain(self.cursors(index)).chain(&self.binding.deleted);
        let slots = slots.copied().sorted().collect_vec();
        let mut scan = KeyScan::default();
        let Some(parts) = input.scan_keys(&self.binding.positions(slots.iter().copied()))? else { return Ok(scan) };
        each_batch(
            parts,
            threads,
            |batch| self.scan_batch(&batch, &slots, index),
            |found| {
                scan.live += found.live;
                scan.missed += found.missed;
                scan.forgotten += found.forgotten;
                scan.keys.extend(found.keys.into_iter().take(MOST_KEYS_TO_FETCH - scan.keys.len()));
                Ok(())
            },
        )?;
        if scan.missed > scan.keys.len() as u64 {
            input.also_read(Missed::Everything);
        } else if scan.missed > 0 {
            let columns = self.binding.positions(self.binding.key.iter().copied());
            input.also_read(Missed::Keys { columns, keys: std::mem::take(&mut scan.keys) });
        }
        Ok(scan)
    }

    fn cursors(&self, index: &Index) -> &[usize] {
        if index.has_cursors() { &self.binding.cursors } else { &[] }
    }

    fn scan_batch(&self, batch: &Batch, slots: &[usize], index: &Index) -> Result<KeyScan> {
        let rows = batch.lines.len();
        let raw = |slot: usize| &batch.columns[slots.partition_point(|other| *other < slot)];
        let columns = self.binding.columns(self.table, &self.binding.key);
        let convert = |slot: usize, column: &Column| {
            self.typing.conversion(slot, &self.binding.fields[slot], column.column_type).apply(raw(slot), &batch.lines)
        };
        let cursors = self.binding.columns(self.table, self.cursors(index)).into_iter().zip(self.cursors(index));
        let cursors: Vec<_> = cursors
            .map(|(column, slot)| convert(*slot, column).map(|converted| Cells::new(column, &converted.array)))
            .try_collect()?;
        let cursors = fingerprints(&cursors, rows);
        let (mut keys, mut cast_failures) = (Vec::new(), Vec::new());
        for (column, &slot) in columns.iter().zip(&self.binding.key) {
            let converted = convert(slot, column)?;
            keys.push(converted.array);
            cast_failures.extend(converted.cast_failures);
        }
        let mut entries = index.find(&columns, &keys)?;
        cast_failures.into_iter().for_each(|row| entries[row] = Found::New);
        let gone =
            self.binding.deleted.map(|slot| deletions(raw(slot), &self.typing.value_formats[slot])).transpose()?;
        let in_window = batch.columns[slots.len()].as_boolean();

        // A malformed key cannot be asked for, so it counts as missed and has everything read.
        let mut scan = KeyScan { missed: batch.malformed.len() as u64, ..KeyScan::default() };
        let (mut missed, mut marks) = (Vec::new(), index.marks());
        for row in (0..rows).filter(|row| gone.as_ref().is_none_or(|gone| gone[*row] != Ok(true))) {
            scan.live += 1;
            // A key that occurs twice is fetched too, so that the guard against duplicates sees both rows.
            let is_stale = |entry| !in_window.value(row) && index.cursor_differs(entry, cursors[row]);
            match entries[row] {
                Found::Entry(entry) if marks.add(entry, SPARED) & SPARED == 0 && !is_stale(entry) => {}
                Found::New if in_window.value(row) => {}
                Found::Elsewhere => {}
                _ => missed.push(row),
            }
        }
        drop(marks);
        let forgotten = self.forgotten_among(&keys, &missed)?;
        missed.retain(|row| forgotten.binary_search(row).is_err());
        scan.forgotten = forgotten.len() as u64;
        scan.missed += missed.len() as u64;
        let plain =
            |column_type| matches!(column_type, ColumnType::Integer { .. } | ColumnType::Text | ColumnType::Uuid);
        if self.binding.key.iter().all(|slot| plain(self.binding.fields[*slot].source.column_type)) {
            let texts: Vec<_> =
                self.binding.key.iter().map(|slot| to_text(&pick(raw(*slot), &missed)?)).try_collect()?;
            let askable = |text: &&str| text.chars().all(|c| !c.is_control() && c != '\\');
            let key = |at| {
                texts
                    .iter()
                    .map(|part| Some(part.is_valid(at).then(|| part.value(at)).filter(askable)?.to_owned()))
                    .collect()
            };
            scan.keys = (0..missed.len()).filter_map(key).collect();
        }
        Ok(scan)
    }
}
