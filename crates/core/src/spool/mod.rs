//! Sequences that may be larger than memory, as one transaction of a log or one file of events is.

mod disk;
mod sort;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use itertools::{Either, Itertools};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::disk::Disk;
use crate::error::Result;

pub use self::sort::{Recurrences, Recurs, Sorter};

/// A spool stays in memory up to this size. A test sets it low, so that a few items take several pages.
static RESIDENT_BYTES: LazyLock<usize> =
    LazyLock::new(|| std::env::var("ANNALS_SPOOL_BYTES").ok().and_then(|bytes| bytes.parse().ok()).unwrap_or(32 << 20));
/// Small items leave it sooner, since a run has several spools of those at once.
const RESIDENT_ITEMS: usize = 1 << 18;
const PAGE_BYTES: usize = 1 << 20;
/// What is in memory is read in pages too, so that threads can share the work.
const RESIDENT_PAGE_ITEMS: usize = 8192;

/// An item of a spool.
pub trait Spooled: Clone + Serialize + DeserializeOwned {
    /// What many items refer to. It stays in memory, and the file has numbers in its place.
    type Shared: Default;

    /// Roughly, beyond its own size.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// Adds to `numbers` one for each thing that it refers to.
    fn number_shared(&self, _shared: &mut Self::Shared, _numbers: &mut Vec<usize>) {}

    /// Takes those numbers back, once it has been read from the file.
    fn restore_shared(&mut self, _shared: &Self::Shared, _numbers: &mut impl Iterator<Item = usize>) {}
}

impl Spooled for () {
    type Shared = ();
}

impl<K: Clone + Serialize + DeserializeOwned, T: Spooled> Spooled for (K, T) {
    type Shared = T::Shared;

    fn heap_bytes(&self) -> usize {
        self.1.heap_bytes()
    }

    fn number_shared(&self, shared: &mut Self::Shared, numbers: &mut Vec<usize>) {
        self.1.number_shared(shared, numbers);
    }

    fn restore_shared(&mut self, shared: &Self::Shared, numbers: &mut impl Iterator<Item = usize>) {
        self.1.restore_shared(shared, numbers);
    }
}

/// Roughly the memory that an item takes.
fn size_of_item<T: Spooled>(item: &T) -> usize {
    size_of::<T>() + item.heap_bytes()
}

fn outgrows_memory(items: usize, bytes: usize) -> bool {
    items > RESIDENT_ITEMS || bytes > *RESIDENT_BYTES
}

/// A sequence that is added to at its end, and moves to an unnamed temporary file once it is large. A failure to write
/// that file is returned by whatever reads it.
pub struct Spool<T: Spooled> {
    disk: Option<Box<Disk<T>>>,
    /// The items after those on the disk.
    tail: Vec<T>,
    tail_bytes: usize,
    page_bytes: usize,
}

impl<T: Spooled> Default for Spool<T> {
    fn default() -> Self {
        Self::with_pages_of(PAGE_BYTES)
    }
}

impl<T: Spooled> Spool<T> {
    /// A page is what is read from the disk at once.
    pub fn with_pages_of(bytes: usize) -> Self {
        Self { disk: None, tail: Vec::new(), tail_bytes: 0, page_bytes: bytes.min(*RESIDENT_BYTES).max(1) }
    }

    pub fn len(&self) -> usize {
        self.written() + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_on_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// Roughly, in bytes.
    pub fn memory(&self) -> usize {
        self.tail_bytes
    }

    pub fn page_count(&self) -> usize {
        self.written_pages() + self.tail.len().div_ceil(RESIDENT_PAGE_ITEMS)
    }

    fn written(&self) -> usize {
        self.disk.as_ref().map_or(0, |disk| disk.len())
    }

    fn written_pages(&self) -> usize {
        self.disk.as_ref().map_or(0, |disk| disk.page_count())
    }

    pub fn push(&mut self, item: T) {
        self.tail_bytes += size_of_item(&item);
        self.tail.push(item);
        let is_full = match self.disk {
            Some(_) => self.tail_bytes >= self.page_bytes,
            None => outgrows_memory(self.tail.len(), self.tail_bytes),
        };
        if is_full {
            self.move_to_disk();
        }
    }

    /// Ends the page. From then on, only the last page is in memory.
    pub fn move_to_disk(&mut self) {
        let (disk, tail) = (self.disk.get_or_insert_default(), std::mem::take(&mut self.tail));
        let (mut start, mut bytes) = (0, 0);
        for (index, item) in tail.iter().enumerate() {
            bytes += size_of_item(item);
            if bytes >= self.page_bytes || index + 1 == tail.len() {
                disk.write(&tail[start..=index]);
                (start, bytes) = (index + 1, 0);
            }
        }
        self.tail_bytes = 0;
    }

    /// Keeps the first `len` items.
    pub fn truncate(&mut self, len: usize) {
        if let Some(disk) = self.disk.as_mut().filter(|disk| len < disk.len()) {
            self.tail = disk.take_back(len);
            self.tail_bytes = self.tail.iter().map(size_of_item).sum();
        }
        let kept = (len - self.written()).min(self.tail.len());
        self.tail_bytes -= self.tail.drain(kept..).map(|item| size_of_item(&item)).sum::<usize>();
    }

    pub fn page(&self, number: usize) -> Result<Cow<'_, [T]>> {
        match self.disk.as_ref().filter(|disk| number < disk.page_count()) {
            Some(disk) => disk.read(number).map(Cow::Owned),
            None => {
                Ok(self.tail.chunks(RESIDENT_PAGE_ITEMS).nth(number - self.written_pages()).unwrap_or_default().into())
            }
        }
    }

    pub fn pages(&self) -> impl Iterator<Item = Result<Cow<'_, [T]>>> {
        (0..self.page_count()).map(|number| self.page(number))
    }

    /// It reads the item's whole page.
    pub fn get(&self, index: usize) -> Result<Option<T>> {
        match self.disk.as_ref().filter(|disk| index < disk.len()) {
            Some(disk) => disk.get(index),
            None => Ok(self.tail.get(index - self.written()).cloned()),
        }
    }

    /// Shows each item, with its index.
    pub fn scan(&self, mut see: impl FnMut(usize, &T)) -> Result<()> {
        let mut indexes = 0..;
        for page in self.pages() {
            page?.iter().zip(&mut indexes).for_each(|(item, index)| see(index, item));
        }
        Ok(())
    }

    /// The index of the last item that meets a condition, which is given its index too.
    pub fn rposition(&self, mut meets: impl FnMut(usize, &T) -> bool) -> Result<Option<usize>> {
        let mut indexes = (0..self.len()).rev();
        for number in (0..self.page_count()).rev() {
            let page = self.page(number)?;
            if let Some((_, index)) = page.iter().rev().zip(&mut indexes).find(|(item, index)| meets(*index, item)) {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Changes or drops each item. What was in memory stays there.
    pub fn rewrite(self, mut edit: impl FnMut(usize, T) -> Option<T>) -> Result<Self> {
        if !self.is_on_disk() {
            let edited = self.tail.into_iter().enumerate().filter_map(|(index, item)| edit(index, item));
            return Ok(edited.collect_vec().into());
        }
        let mut edited = Self::with_pages_of(self.page_bytes);
        edited.move_to_disk();
        for (index, item) in self.into_items().enumerate() {
            edited.extend(edit(index, item?));
        }
        Ok(edited)
    }

    pub fn into_items(self) -> impl Iterator<Item = Result<T>> {
        let tail = self.tail.into_iter().map(Ok);
        match self.disk {
            Some(disk) => {
                Either::Left((0..disk.page_count()).map(move |number| disk.read(number)).flatten_ok().chain(tail))
            }
            None => Either::Right(tail),
        }
    }
}

/// The items stay in memory, where they are already.
impl<T: Spooled> From<Vec<T>> for Spool<T> {
    fn from(tail: Vec<T>) -> Self {
        Self { tail_bytes: tail.iter().map(size_of_item).sum(), tail, ..Self::default() }
    }
}

impl<T: Spooled> Extend<T> for Spool<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T: Spooled> fmt::Debug for Spool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} spooled", self.len())
    }
}
