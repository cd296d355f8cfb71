//! Keys of any kind, in a table with linear probing that is read a batch at a time, so that its cache misses overlap.

use std::hint::black_box;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use annals_core::error::{OrFail, Result};
use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use itertools::Itertools;

use super::fingerprint::{Cells, fingerprint, fingerprints};
use super::{Found, cells_of};
use crate::table::Column;

/// Every page of keys but the last has this many.
pub(crate) const PAGE: usize = 8192;
pub(crate) const SLOTS_A_KEY: usize = 2;

/// One of the parts into which the keys are split when they do not fit in memory together.
#[derive(Clone, Copy)]
pub(crate) struct Partition {
    pub(crate) number: u64,
    pub(crate) of: u64,
}

impl Partition {
    pub(crate) fn has(self, hash: u64) -> bool {
        // Stirred, so that the partition says nothing of the slot or the tag.
        self.of == 1 || scaled(hash.wrapping_mul(0x9e37_79b9_7f4a_7c15), self.of) == self.number
    }
}

fn scaled(hash: u64, range: u64) -> u64 {
    ((u128::from(hash) * u128::from(range)) >> 64) as u64
}

pub(crate) struct Hashed {
    pages: Vec<(Vec<ArrayRef>, Vec<Cells>)>,
    /// Zero, or an entry plus one, with some bits of its key's hash where the entry leaves room.
    slots: Vec<AtomicU32>,
    entries: u32,
    tag_bits: u32,
    partition: Partition,
}

impl Hashed {
    pub(crate) fn new(key: &[&Column], pages: Vec<Vec<ArrayRef>>, partition: Partition, threads: usize) -> Self {
        let entries: usize = pages.iter().map(|page| page[0].len()).sum();
        let pages = pages.into_iter().map(|arrays| {
            let cells = cells_of(key, &arrays);
            (arrays, cells)
        });
        let table = Self {
            pages: pages.collect(),
            slots: std::iter::repeat_with(AtomicU32::default).take(entries * SLOTS_A_KEY + 1).collect(),
            entries: entries as u32,
            tag_bits: !u32::MAX.unbounded_shr((entries as u32).leading_zeros()),
            partition,
        };
        let fill = |first: usize| (first..table.pages.len()).step_by(threads).for_each(|page| table.insert(page));
        std::thread::scope(|scope| {
            (1..threads.min(table.pages.len())).for_each(|first| drop(scope.spawn(move || fill(first))));
            fill(0);
        });
        table
    }

    /// Each row's hash. The slot at which its search starts is then in the cache.
    fn hashes(&self, keys: &[Cells], rows: usize) -> Vec<u64> {
        let hashes = fingerprints(keys, rows);
        black_box(hashes.iter().fold(0, |any, hash| any | self.slots[self.home(*hash)].load(Relaxed)));
        hashes
    }

    fn home(&self, hash: u64) -> usize {
        scaled(hash, self.slots.len() as u64) as usize
    }

    fn after(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }

    fn insert(&self, page: usize) {
        let (arrays, cells) = &self.pages[page];
        for (row, hash) in self.hashes(cells, arrays[0].len()).into_iter().enumerate() {
            let (mut slot, value) = (self.home(hash), hash as u32 & self.tag_bits | (page * PAGE + row + 1) as u32);
            while self.slots[slot].compare_exchange(0, value, Relaxed, Relaxed).is_err() {
                slot = self.after(slot);
            }
        }
    }

    /// The first entry with the hash's tag that `accept` takes.
    fn search(&self, hash: u64, accept: impl Fn(u32) -> bool) -> Found {
        let mut slot = self.home(hash);
        loop {
            match self.slots[slot].load(Relaxed) {
                0 => return Found::New,
                value if (value ^ hash as u32) & self.tag_bits == 0 && accept((value & !self.tag_bits) - 1) => {
                    return Found::Entry((value & !self.tag_bits) - 1);
                }
                _ => slot = self.after(slot),
            }
        }
    }

    fn holds(&self, entry: u32, keys: &[Cells], row: usize) -> bool {
        let same = |(ours, theirs): (&Cells, &Cells)| ours.get(entry as usize % PAGE) == theirs.get(row);
        entry < self.entries && self.pages[entry as usize / PAGE].1.iter().zip(keys).all(same)
    }

    pub(crate) fn find(&self, keys: &[Cells], rows: usize) -> Vec<Found> {
        self.follow(keys, rows).unwrap_or_else(|| self.look_up(keys, rows))
    }

    /// An export often has the order of the one before, so this tries the next entry first. It gives up if many stray.
    fn follow(&self, keys: &[Cells], rows: usize) -> Option<Vec<Found>> {
        let (mut next, mut strays, mut found) = (0, 0, Vec::with_capacity(rows));
        for row in 0..rows {
            let mut place = Found::Entry(next);
            if !self.holds(next, keys, row) {
                strays += 1;
                if strays > 16 + row / 8 {
                    return None;
                }
                let hash = fingerprint(keys, row);
                place = if self.partition.has(hash) {
                    self.search(hash, |entry| self.holds(entry, keys, row))
                } else {
                    Found::Elsewhere
                };
            }
            if let Found::Entry(entry) = place {
                next = entry + 1;
            }
            found.push(place);
        }
        Some(found)
    }

    fn look_up(&self, keys: &[Cells], rows: usize) -> Vec<Found> {
        let (hashes, same) = (self.hashes(keys, rows), |entry, row| self.holds(entry, keys, row));
        let likely =
            |hash: &u64| if self.partition.has(*hash) { self.search(*hash, |_| true) } else { Found::Elsewhere };
        let mut found = hashes.iter().map(likely).collect_vec();
        for (row, found) in found.iter_mut().enumerate() {
            if matches!(*found, Found::Entry(entry) if !same(entry, row)) {
                *found = self.search(hashes[row], |entry| same(entry, row));
            }
        }
        found
    }

    pub(crate) fn at(&self, entries: &[u32]) -> Result<Vec<ArrayRef>> {
        let places = entries.iter().map(|entry| (*entry as usize / PAGE, *entry as usize % PAGE)).collect_vec();
        let column = |part: usize| {
            let pages = self.pages.iter().map(|(arrays, _)| &arrays[part] as &dyn Array).collect_vec();
            interleave(&pages, &places).or_fail("looking up keys")
        };
        (0..self.pages[0].0.len()).map(column).collect()
    }
}
