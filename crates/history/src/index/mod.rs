//! The keys that are live at one time, each with its fingerprint and what the input has shown of it.

mod dense;
pub(crate) mod fingerprint;
mod hashed;
pub(crate) mod key_range;
mod layout;

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use annals_core::error::{OrFail, Result};
use annals_core::value::{ColumnType, is_packed, normalize};
use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use itertools::Itertools;

use self::dense::DenseIndex;
use self::fingerprint::Cells;
use self::hashed::Hashed;
use crate::table::Column;

pub(crate) use self::layout::{Beside, IndexLayout};

/// A row with the stored fingerprint was read, and went no further.
pub(crate) const MATCHED: u8 = 1;
/// A row was sent on to SQL.
pub(crate) const STAGED: u8 = 2;
/// A key scan saw the key, or its row was quarantined. It is not deleted.
pub(crate) const SPARED: u8 = 4;
/// The key occurs with several values, so all its rows must go to SQL.
pub(crate) const CONTESTED: u8 = 8;

/// Stands for a stored fingerprint that is NULL, and matches none.
const NO_FINGERPRINT: u64 = 1;
/// In place of a fingerprint, marks an entry that holds no key.
const VACANT: u64 = 0;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Found {
    Entry(u32),
    New,
    /// Another partition of the index has the key, if any has.
    Elsewhere,
}

enum Keys {
    DenseIndex(DenseIndex),
    Hashed(Hashed),
}

/// Each vector has one item an entry.
pub(crate) struct Index {
    keys: Keys,
    fingerprints: Vec<u64>,
    /// A hash of each key's scope values. Empty unless the snapshot is scoped.
    scopes: Vec<u64>,
    /// A hash of each key's timestamp and sequence number. Empty unless a poll goes by those.
    cursors: Vec<u64>,
    marks: Mutex<Vec<u8>>,
}

/// One lock for a batch costs less than an atomic operation for each row.
pub(crate) struct Marks<'a>(MutexGuard<'a, Vec<u8>>);

impl Marks<'_> {
    pub(crate) fn has(&self, entry: u32, mark: u8) -> bool {
        self.0[entry as usize] & mark != 0
    }

    /// Returns the marks that the entry had before.
    pub(crate) fn add(&mut self, entry: u32, mark: u8) -> u8 {
        let marks = &mut self.0[entry as usize];
        std::mem::replace(marks, *marks | mark)
    }
}

impl Index {
    /// What the index knows of each row's key. Keys are compared exactly.
    pub(crate) fn find(&self, key: &[&Column], arrays: &[ArrayRef]) -> Result<Vec<Found>> {
        match &self.keys {
            Keys::DenseIndex(keys) => keys.find(&arrays[0], |entry| self.fingerprints[entry] != VACANT),
            Keys::Hashed(keys) => Ok(keys.find(&cells_of(key, arrays), arrays[0].len())),
        }
    }

    /// Whether each row has its key's stored fingerprint. A loop of its own lets the cache misses overlap.
    pub(crate) fn matches(&self, found: &[Found], fingerprints: &[u64]) -> Vec<bool> {
        let matches = |(found, &fingerprint): (&Found, &u64)| match *found {
            Found::Entry(entry) => (self.fingerprints[entry as usize] == fingerprint) & (fingerprint != NO_FINGERPRINT),
            _ => false,
        };
        found.iter().zip(fingerprints).map(matches).collect()
    }

    pub(crate) fn has_cursors(&self) -> bool {
        !self.cursors.is_empty()
    }

    /// Whether a row's timestamp or sequence number, whose hash this is, is not the stored one.
    pub(crate) fn cursor_differs(&self, entry: u32, hash: u64) -> bool {
        self.cursors.get(entry as usize).is_some_and(|stored| *stored != hash)
    }

    pub(crate) fn marks(&self) -> Marks<'_> {
        Marks(self.marks.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// If some key had one row matched and another staged, prepares for a second read in which SQL sees both.
    pub(crate) fn restart_if_contested(&self) -> bool {
        let contested = |marks: u8| marks & (MATCHED | STAGED) == MATCHED | STAGED;
        let Marks(mut all) = self.marks();
        let any = all.iter().fold(false, |any, marks| any | contested(*marks));
        if any {
            all.iter_mut().for_each(|marks| *marks = if contested(*marks) { CONTESTED } else { *marks & CONTESTED });
        }
        any
    }

    /// Adds the stored fingerprints of the keys that were staged or not seen, until there are more than `most`.
    /// Zero stands for NULL.
    pub(crate) fn add_unmatched(&self, met: &mut Vec<u64>, most: usize) {
        met.extend([0, NO_FINGERPRINT]);
        let Marks(all) = self.marks();
        let unmatched = all.iter().positions(|marks| *marks == 0 || marks & STAGED != 0);
        let stored = unmatched.map(|entry| self.fingerprints[entry]).filter(|fingerprint| *fingerprint != VACANT);
        met.extend(stored.take((most + 1).saturating_sub(met.len())));
    }

    /// Hands over, in batches, the keys that the input should have had and did not. Returns how many it should have had.
    pub(crate) fn unseen(
        &self,
        scope: &HashSet<u64>,
        mut each: impl FnMut(Vec<ArrayRef>) -> Result<()>,
    ) -> Result<u64> {
        let Marks(all) = self.marks();
        let is_due = |entry: &usize| {
            self.fingerprints[*entry] != VACANT && self.scopes.get(*entry).is_none_or(|hash| scope.contains(hash))
        };
        let unseen = memchr::memchr_iter(0, &all).filter(is_due).map(|entry| entry as u32).collect_vec();
        let seen = all.len() - memchr::memchr_iter(0, &all).count();
        let moved_in = self.scopes.iter().zip(&*all).filter(|(hash, marks)| **marks != 0 && !scope.contains(hash));
        let covered = (seen - moved_in.count() + unseen.len()) as u64;
        for entries in unseen.chunks(hashed::PAGE) {
            each(match &self.keys {
                Keys::DenseIndex(keys) => vec![keys.at(entries)?],
                Keys::Hashed(keys) => keys.at(entries)?,
            })?;
        }
        Ok(covered)
    }
}

fn cells_of(columns: &[&Column], arrays: &[ArrayRef]) -> Vec<Cells> {
    columns.iter().zip(arrays).map(|(column, array)| Cells::new(column, array)).collect()
}

/// `rows` must rise. Packed text comes out as plain text.
pub(crate) fn pick(array: &ArrayRef, rows: &[usize]) -> Result<ArrayRef> {
    let picked = match rows.len() == array.len() {
        true => array.clone(),
        false => take(array, &UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32)), None)
            .or_fail("selecting rows")?,
    };
    if is_packed(picked.data_type()) { normalize(&picked, ColumnType::Text) } else { Ok(picked) }
}
