//! The pages of a spool that are in its file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::Spooled;
use crate::error::{Error, OrFail, Result};

const DOING: &str = "setting changes aside in a temporary file";

pub(super) struct Disk<T: Spooled> {
    file: Option<File>,
    /// Where each page ends.
    ends: Vec<PageEnd>,
    shared: T::Shared,
    /// After this, no page is written or read.
    failure: Option<Error>,
}

#[derive(Clone, Copy, Default)]
struct PageEnd {
    items: usize,
    bytes: u64,
}

impl<T: Spooled> Default for Disk<T> {
    fn default() -> Self {
        Self { file: None, ends: Vec::new(), shared: T::Shared::default(), failure: None }
    }
}

impl<T: Spooled> Disk<T> {
    pub(super) fn len(&self) -> usize {
        self.start(self.page_count()).items
    }

    pub(super) fn page_count(&self) -> usize {
        self.ends.len()
    }

    fn start(&self, page: usize) -> PageEnd {
        page.checked_sub(1).map(|before| self.ends[before]).unwrap_or_default()
    }

    fn page_of(&self, index: usize) -> usize {
        self.ends.partition_point(|end| end.items <= index)
    }

    pub(super) fn write(&mut self, items: &[T]) {
        let start = self.start(self.page_count());
        let bytes = self.write_at(items, start.bytes).unwrap_or_else(|error| {
            self.failure = Some(error.with_hint("make room under TMPDIR, or set it to a folder that has more"));
            0
        });
        self.ends.push(PageEnd { items: start.items + items.len(), bytes: start.bytes + bytes });
    }

    /// A page is its items, after the numbers of what they share. Returns its size.
    fn write_at(&mut self, items: &[T], offset: u64) -> Result<u64> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let mut numbers = Vec::new();
        items.iter().for_each(|item| item.number_shared(&mut self.shared, &mut numbers));
        let bytes = postcard::to_stdvec(&(numbers, items)).or_fail(DOING)?;
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok).or_fail(DOING)?;
        self.file.insert(file).write_all_at(&bytes, offset).or_fail(DOING)?;
        Ok(bytes.len() as u64)
    }

    pub(super) fn read(&self, page: usize) -> Result<Vec<T>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let start = self.start(page).bytes;
        let mut bytes = vec![0; (self.ends[page].bytes - start) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, start)).or_fail(DOING)?;
        let (numbers, mut items): (Vec<usize>, Vec<T>) = postcard::from_bytes(&bytes).or_fail(DOING)?;
        let mut numbers = numbers.into_iter();
        items.iter_mut().for_each(|item| item.restore_shared(&self.shared, &mut numbers));
        Ok(items)
    }

    pub(super) fn get(&self, index: usize) -> Result<Option<T>> {
        let page = self.page_of(index);
        Ok(self.read(page)?.into_iter().nth(index - self.start(page).items))
    }

    /// Drops the pages from that of an item on, and returns the items of that one.
    pub(super) fn take_back(&mut self, index: usize) -> Vec<T> {
        let page = self.page_of(index);
        let items = self.read(page);
        match &items {
            Ok(_) => self.ends.truncate(page),
            // The page stays, so that whatever reads the spool meets the failure.
            Err(error) => {
                self.failure = Some(error.clone());
                self.ends.truncate(page + 1);
                self.ends[page].items = index;
            }
        }
        items.unwrap_or_default()
    }
}
