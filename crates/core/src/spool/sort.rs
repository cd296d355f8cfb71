//! An external merge sort, and what it tells of keys that come again.

use std::rc::Rc;

use itertools::{Either, Itertools};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Spool, Spooled, outgrows_memory, size_of_item};
use crate::error::Result;

/// The merge holds a page of each sorted run.
const PAGE_BYTES: usize = 128 << 10;

pub trait SortKey: Ord + Clone + Serialize + DeserializeOwned {}

impl<K: Ord + Clone + Serialize + DeserializeOwned> SortKey for K {}

/// Sorts items by their keys. Those of one key come in any order.
pub struct Sorter<K: SortKey, T: Spooled> {
    unsorted: Vec<(K, T)>,
    unsorted_bytes: usize,
    runs: Spool<(K, T)>,
    /// The page at which each run ends.
    run_ends: Vec<usize>,
}

impl<K: SortKey, T: Spooled> Default for Sorter<K, T> {
    fn default() -> Self {
        Self { unsorted: Vec::new(), unsorted_bytes: 0, runs: Spool::with_pages_of(PAGE_BYTES), run_ends: vec![0] }
    }
}

impl<K: SortKey, T: Spooled> Sorter<K, T> {
    pub fn push(&mut self, key: K, item: T) {
        let pair = (key, item);
        self.unsorted_bytes += size_of_item(&pair);
        self.unsorted.push(pair);
        if outgrows_memory(self.unsorted.len(), self.unsorted_bytes) {
            self.runs.tail = self.take_run();
            self.runs.move_to_disk();
            self.run_ends.push(self.runs.page_count());
        }
    }

    fn take_run(&mut self) -> Vec<(K, T)> {
        self.unsorted.sort_unstable_by(|(key, _), (other, _)| key.cmp(other));
        self.unsorted_bytes = 0;
        std::mem::take(&mut self.unsorted)
    }

    pub fn sorted(mut self) -> impl Iterator<Item = Result<(K, T)>> {
        let (last, runs) = (self.take_run(), Rc::new(self.runs));
        let written = self.run_ends.into_iter().tuple_windows().map(|(start, end)| {
            let runs = runs.clone();
            Either::Left((start..end).map(move |page| runs.page(page).map(|page| page.into_owned())).flatten_ok())
        });
        let all = written.chain([Either::Right(last.into_iter().map(Ok))]).collect_vec();
        all.into_iter().kmerge_by(|first, second| match (first, second) {
            (Ok((key, _)), Ok((other, _))) => key < other,
            _ => first.is_err(),
        })
    }
}

/// Finds which keys of a sequence come again, so that a later pass need remember only those.
pub struct Recurrences<K: SortKey> {
    keys: Sorter<(K, usize), ()>,
    count: usize,
}

/// Whether a key is also at an earlier place of its sequence, and whether at a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recurs {
    pub earlier: bool,
    pub later: bool,
}

impl<K: SortKey> Default for Recurrences<K> {
    fn default() -> Self {
        Self { keys: Sorter::default(), count: 0 }
    }
}

impl<K: SortKey> Recurrences<K> {
    pub fn push(&mut self, key: K) {
        self.keys.push((key, self.count), ());
        self.count += 1;
    }

    /// One for each key that was pushed, in that order.
    pub fn find(self) -> Result<Vec<Recurs>> {
        let mut found = vec![Recurs::default(); self.count];
        self.keys.sorted().map_ok(|(key, ())| key).process_results(|keys| {
            for ((_, earlier), (_, later)) in keys.tuple_windows().filter(|((key, _), (next, _))| key == next) {
                (found[earlier].later, found[later].earlier) = (true, true);
            }
        })?;
        Ok(found)
    }
}
