//! The keys that are live at one time, each with its fingerprint and what the input has shown of it.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_empty_array};
use arrow::compute::{concat, filter};
use arrow::datatypes::UInt64Type;
use hashbrown::HashTable;
use itertools::Itertools;

use super::fingerprint::{Cells, fingerprint, fingerprints};
use crate::error::{OrFail, Result};
use crate::sql::Literal;
use crate::time::Time;
use crate::value::normalize;
use crate::warehouse::{Column, Table, Warehouse};

/// A row with the stored fingerprint was read, and went no further.
pub(super) const MATCHED: u8 = 1;
/// A row was sent on to SQL.
pub(super) const STAGED: u8 = 2;
/// A key scan saw the key, or its row was quarantined. It is not deleted.
pub(super) const SPARED: u8 = 4;
/// The key occurs with several values, so all its rows must go to SQL.
pub(super) const CONTESTED: u8 = 8;

const DOING: &str = "reading the current keys";

pub(super) struct Index {
    keys: Vec<ArrayRef>,
    cells: Vec<Cells>,
    /// Zero where none is stored.
    fingerprints: Vec<u64>,
    /// A hash of each key's scope values. Empty unless the snapshot is scoped.
    scopes: Vec<u64>,
    marks: Vec<AtomicU8>,
    by_hash: OnceLock<HashTable<u32>>,
}

impl Index {
    /// `at` is `None` for the present.
    pub(super) fn load(warehouse: &Warehouse, table: &Table, at: Option<Time>, scope: &[&Column]) -> Result<Self> {
        let key = table.key();
        let rows = match at {
            None => format!("{} s", table.open()),
            Some(time) => {
                format!("{} s WHERE observed_at <= {at} AND {at} < valid_to", table.segments(at), at = time.sql())
            }
        };
        let columns = key.iter().chain(scope).map(|column| column.of("s")).join(", ");
        let mut chunks = vec![Vec::new(); key.len()];
        let (mut stored, mut scopes) = (Vec::new(), Vec::new());
        warehouse.stream(&format!("SELECT {columns}, coalesce(fingerprint, 0::UBIGINT) FROM {rows}"), |batch| {
            let typed = key.iter().chain(scope).zip(batch.columns());
            let mut arrays: Vec<_> = typed.map(|(column, array)| normalize(array, column.column_type)).try_collect()?;
            stored.extend_from_slice(batch.column(arrays.len()).as_primitive::<UInt64Type>().values());
            if !scope.is_empty() {
                scopes.extend(fingerprints(&cells_of(scope, &arrays.split_off(key.len())), batch.num_rows()));
            }
            chunks.iter_mut().zip(arrays).for_each(|(chunks, array)| chunks.push(array));
            Ok(())
        })?;
        let joined = key.iter().zip(chunks).map(|(column, chunks): (_, Vec<ArrayRef>)| match chunks.len() {
            0 => Ok(new_empty_array(&column.column_type.arrow())),
            _ => concat(&chunks.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>()).or_fail(DOING),
        });
        let keys: Vec<_> = joined.try_collect()?;
        let marks = stored.iter().map(|_| AtomicU8::new(0)).collect();
        Ok(Self { cells: cells_of(&key, &keys), keys, fingerprints: stored, scopes, marks, by_hash: OnceLock::new() })
    }

    /// Each row's entry. Keys are compared exactly; the hash only says where to look.
    pub(super) fn find(&self, keys: &[Cells], rows: usize) -> Vec<Option<usize>> {
        let mut next = 0;
        let same =
            |entry: usize, row| self.cells.iter().zip(keys).all(|(ours, theirs)| ours.get(entry) == theirs.get(row));
        let find = |row| {
            // Input tends to come in last night's order.
            let entry = if next < self.marks.len() && same(next, row) {
                next
            } else {
                *self.by_hash().find(fingerprint(keys, row), |entry| same(*entry as usize, row))? as usize
            };
            next = entry + 1;
            Some(entry)
        };
        (0..rows).map(find).collect()
    }

    fn by_hash(&self) -> &HashTable<u32> {
        self.by_hash.get_or_init(|| {
            let hashes = fingerprints(&self.cells, self.marks.len());
            let mut table = HashTable::with_capacity(hashes.len());
            for (entry, hash) in hashes.iter().enumerate() {
                table.insert_unique(*hash, entry as u32, |entry| hashes[*entry as usize]);
            }
            table
        })
    }

    pub(super) fn matches(&self, entry: usize, fingerprint: u64) -> bool {
        fingerprint != 0 && self.fingerprints[entry] == fingerprint && self.marks(entry) & CONTESTED == 0
    }

    pub(super) fn marks(&self, entry: usize) -> u8 {
        self.marks[entry].load(Relaxed)
    }

    /// Returns the marks that the entry had before.
    pub(super) fn mark(&self, entry: usize, mark: u8) -> u8 {
        self.marks[entry].fetch_or(mark, Relaxed)
    }

    /// If some key had one row matched and another staged, prepares for a second read in which SQL sees both.
    pub(super) fn restart_if_contested(&mut self) -> bool {
        let contested = |marks: u8| marks & (MATCHED | STAGED) == MATCHED | STAGED;
        let any = self.marks.iter_mut().any(|marks| contested(*marks.get_mut()));
        for marks in self.marks.iter_mut().filter(|_| any).map(AtomicU8::get_mut) {
            *marks = if contested(*marks) { CONTESTED } else { *marks & CONTESTED };
        }
        any
    }

    /// The keys that the input should have had and did not, and how many it should have had.
    pub(super) fn unseen(&self, scope: &HashSet<u64>) -> Result<(Vec<ArrayRef>, u64)> {
        let covered = |entry: &usize| self.scopes.get(*entry).is_none_or(|hash| scope.contains(hash));
        let unseen =
            BooleanArray::from_iter((0..self.marks.len()).map(|entry| self.marks(entry) == 0 && covered(&entry)));
        let keys = self.keys.iter().map(|keys| filter(keys, &unseen).or_fail(DOING)).try_collect()?;
        Ok((keys, (0..self.marks.len()).filter(covered).count() as u64))
    }
}

pub(super) fn cells_of(columns: &[&Column], arrays: &[ArrayRef]) -> Vec<Cells> {
    columns.iter().zip(arrays).map(|(column, array)| Cells::new(column, array)).collect()
}
