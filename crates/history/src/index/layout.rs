//! Chooses the index's form and how many partitions it needs to fit in memory, and reads a partition from the warehouse.

use annals_core::config::Shard;
use annals_core::error::{OrFail, Result};
use annals_core::sql::Literal;
use annals_core::value::time::Time;
use annals_core::value::{ColumnType, normalize};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::{Int64Type, UInt64Type};
use itertools::Itertools;

use super::dense::{DenseIndex, DenseRange};
use super::fingerprint::fingerprints;
use super::hashed::{Hashed, PAGE, Partition, SLOTS_A_KEY};
use super::key_range::{KeyRange, count_and_range, count_and_range_of};
use super::{Index, Keys, NO_FINGERPRINT, VACANT, cells_of, pick};
use crate::table::{Column, Table};
use crate::warehouse::Warehouse;
use crate::warehouse::memory::longest_texts;

const DOING: &str = "reading the current keys";
/// An entry is a `u32`, and a partition can be larger than its due.
const MOST_ENTRIES: u64 = 1 << 31;
/// A table that has had so few has its keys read before they are measured, which takes one statement and not four.
const FEW_VERSIONS: i64 = 4096;

/// What the columns are whose values the index hashes beside each key.
#[derive(Clone, Copy)]
pub(crate) enum Beside {
    Scope,
    Cursors,
}

pub(crate) struct IndexLayout {
    key: Vec<Column>,
    beside: Beside,
    hashed: Vec<Column>,
    /// Gives the key, the hashed columns and the fingerprint of each live row.
    query: String,
    /// Its result, if that is small.
    held: Option<Vec<RecordBatch>>,
    counted: Option<DenseRange>,
    /// The input is read once for each.
    pub partitions: u64,
    bytes_a_partition: u64,
    /// Keys that count up find their open rows faster than fingerprints do. In the past, a key has too many rows.
    pub is_filtered_by_key: bool,
}

impl IndexLayout {
    /// `at` is `None` for the present. It has only the keys of `shard`, if there is one.
    pub(crate) fn choose(
        warehouse: &Warehouse,
        table: &Table,
        shard: Option<&Shard>,
        at: Option<Time>,
        beside: Beside,
        hashed: &[&Column],
    ) -> Result<Self> {
        let in_shard = table.in_shard(shard, "s");
        let rows = match at {
            None if shard.is_some() => format!("{} s WHERE {in_shard}", table.open()),
            None => format!("{} s", table.open()),
            Some(time) => {
                format!(
                    "{} s WHERE observed_at <= {at} AND {at} < valid_to AND {in_shard}",
                    table.segments(at),
                    at = time.sql()
                )
            }
        };
        let key = table.key();
        let list = key.iter().chain(hashed).map(|column| column.of("s")).join(", ");
        let (query, mut held) = (format!("SELECT {list}, fingerprint FROM {rows}"), None);
        let (count, range) = if table.next_version_id <= FEW_VERSIONS {
            let batches = held.insert(Vec::new());
            warehouse.stream(&query, |batch| {
                batches.push(batch);
                Ok(())
            })?;
            count_and_range_of(table, batches)?
        } else {
            count_and_range(warehouse, table, &rows)?
        };

        let budget = std::env::var("ANNALS_INDEX_BYTES").ok().and_then(|bytes| bytes.parse().ok());
        let budget = budget.unwrap_or(warehouse.memory_limit / 2).max(1);
        let an_entry = if hashed.is_empty() { 9 } else { 17 };
        let counted = range.and_then(|KeyRange { column, first, last }| {
            let entries = last.abs_diff(first).checked_add(1).filter(|entries| *entries <= 3 * count)?;
            Some(DenseRange { first, entries, stored_as: column.column_type.arrow() })
        });
        let bytes = match &counted {
            Some(counted) => counted.entries * an_entry,
            None if count == 0 => 0,
            None => {
                count * (an_entry + 4 * SLOTS_A_KEY as u64 + key_bytes(warehouse, &key, &rows, budget / count / 4)?)
            }
        };
        let entries = counted.as_ref().map_or(count, |counted| counted.entries);
        let partitions = bytes.div_ceil(budget).max(entries.div_ceil(MOST_ENTRIES)).min(entries).max(1);
        let owned = |columns: &[&Column]| columns.iter().copied().cloned().collect();
        let (bytes_a_partition, is_filtered_by_key) = (bytes / partitions, counted.is_some() && at.is_none());
        Ok(Self {
            key: owned(&key),
            beside,
            hashed: owned(hashed),
            query,
            held,
            counted,
            partitions,
            bytes_a_partition,
            is_filtered_by_key,
        })
    }

    pub(crate) fn load(&self, warehouse: &Warehouse, partition: u64) -> Result<Index> {
        warehouse.lend_memory(self.bytes_a_partition)?;
        let partition = Partition { number: partition, of: self.partitions };
        let (keys, fingerprints, hashes) = match &self.counted {
            Some(counted) => self.load_counted(warehouse, counted.partition(partition))?,
            None => self.load_hashed(warehouse, partition)?,
        };
        let marks = vec![0; fingerprints.len()].into();
        let (scopes, cursors) = match self.beside {
            Beside::Scope => (hashes, vec![]),
            Beside::Cursors => (vec![], hashes),
        };
        Ok(Index { keys, fingerprints, scopes, cursors, marks })
    }

    fn load_counted(&self, warehouse: &Warehouse, counted: DenseIndex) -> Result<(Keys, Vec<u64>, Vec<u64>)> {
        let entries = counted.entries as usize;
        let query = match self.partitions {
            1 => self.query.clone(),
            _ => {
                let (key, last) = (self.key[0].stored(), counted.first + i64::from(counted.entries - 1));
                format!("FROM ({}) WHERE {key} BETWEEN {} AND {last}", self.query, counted.first)
            }
        };
        if self.hashed.is_empty() && self.held.is_none() {
            const { assert!(VACANT == 0 && NO_FINGERPRINT == 1) };
            let stored = warehouse.spread(&query, counted.first, entries)?;
            return Ok((Keys::DenseIndex(counted), stored, Vec::new()));
        }
        let (mut stored, mut besides) =
            (vec![VACANT; entries], vec![0; if self.hashed.is_empty() { 0 } else { entries }]);
        self.each_batch(warehouse, &query, |keys, fingerprints, hashes| {
            let keys = normalize(&keys[0], ColumnType::BIGINT)?;
            let keys = keys.as_primitive::<Int64Type>().values().iter().enumerate();
            for (row, key) in keys.filter(|(_, key)| counted.owned.contains(key)) {
                let entry = (key - counted.first) as usize;
                stored[entry] = usable(fingerprints.value(row));
                if let Some(hash) = hashes.get(row) {
                    besides[entry] = *hash;
                }
            }
            Ok(())
        })?;
        Ok((Keys::DenseIndex(counted), stored, besides))
    }

    fn load_hashed(&self, warehouse: &Warehouse, partition: Partition) -> Result<(Keys, Vec<u64>, Vec<u64>)> {
        let key = self.key.iter().collect_vec();
        let (mut stored, mut besides, mut pages) = (Vec::new(), Vec::new(), None);
        self.each_batch(warehouse, &self.query, |keys, all, hashes| {
            let rows = match partition.of {
                1 => (0..all.len()).collect_vec(),
                _ => fingerprints(&cells_of(&key, &keys), all.len())
                    .into_iter()
                    .positions(|hash| partition.has(hash))
                    .collect(),
            };
            stored.extend(rows.iter().map(|row| usable(all.value(*row))));
            besides.extend(rows.iter().filter_map(|row| hashes.get(*row)));
            let own: Vec<_> = keys.iter().map(|keys| pick(keys, &rows).map(|keys| ("", keys, true))).try_collect()?;
            let batch = RecordBatch::try_from_iter_with_nullable(own).or_fail(DOING)?;
            pages.get_or_insert_with(|| BatchCoalescer::new(batch.schema(), PAGE)).push_batch(batch).or_fail(DOING)
        })?;
        pages.as_mut().map(BatchCoalescer::finish_buffered_batch).transpose().or_fail(DOING)?;
        let pages = std::iter::from_fn(|| pages.as_mut()?.next_completed_batch()).map(|page| page.columns().to_vec());
        Ok((Keys::Hashed(Hashed::new(&key, pages.collect(), partition, warehouse.threads)), stored, besides))
    }

    /// Hands over the keys in any order, with their fingerprints and, if there are hashed columns, a hash of their values.
    /// `query` is the layout's own, or gives part of its rows. If they are held, all of them come.
    fn each_batch(
        &self,
        warehouse: &Warehouse,
        query: &str,
        mut each: impl FnMut(Vec<ArrayRef>, &UInt64Array, Vec<u64>) -> Result<()>,
    ) -> Result<()> {
        let (columns, hashed) = (|| self.key.iter().chain(&self.hashed), self.hashed.iter().collect_vec());
        let read = |batch: RecordBatch| {
            let typed = columns().zip(batch.columns());
            let mut arrays: Vec<_> = typed.map(|(column, array)| normalize(array, column.column_type)).try_collect()?;
            let mut stored = batch.column(arrays.len()).as_primitive::<UInt64Type>().clone();
            // `coalesce` would copy every value, and few are NULL.
            if stored.null_count() > 0 {
                stored = stored.iter().map(Option::unwrap_or_default).collect_vec().into();
            }
            let rows = if hashed.is_empty() { 0 } else { batch.num_rows() };
            let hashes = fingerprints(&cells_of(&hashed, &arrays.split_off(self.key.len())), rows);
            each(arrays, &stored, hashes)
        };
        match &self.held {
            Some(batches) => batches.iter().cloned().try_for_each(read),
            None => warehouse.unordered(|| warehouse.stream(query, read).map(drop)),
        }
    }
}

fn usable(fingerprint: u64) -> u64 {
    fingerprint.max(NO_FINGERPRINT)
}

/// The size of one key. Unless even the longest is `harmless`, it goes by a sample, which takes longer.
fn key_bytes(warehouse: &Warehouse, key: &[&Column], rows: &str, harmless: u64) -> Result<u64> {
    let width = |column: &&Column| column.column_type.arrow().primitive_width();
    let fixed = key.iter().map(|column| width(column).unwrap_or(4) as u64).sum();
    let lengths = key.iter().filter(|column| width(column).is_none());
    let lengths = lengths.map(|column| format!("coalesce(strlen(CAST({} AS VARCHAR)), 0)", column.of("s"))).join(" + ");
    if lengths.is_empty() {
        return Ok(fixed);
    }
    let longest = warehouse.count(&format!("SELECT {} FROM {rows} LIMIT 1", longest_texts(key.iter().copied())))?;
    if (1..=harmless).contains(&longest) {
        return Ok(fixed + longest);
    }
    let sql =
        format!("SELECT CAST(ceil(avg(bytes)) AS BIGINT) FROM (SELECT {lengths} AS bytes FROM {rows} LIMIT 8192)");
    Ok(fixed + warehouse.count(&sql)?)
}
