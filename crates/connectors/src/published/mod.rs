//! The warehouse as a folder of Parquet files, which any number of readers can use while a run holds the DuckDB file.

mod bucket;
mod folder;
mod generation;
pub mod known;

use std::path::PathBuf;

use annals_core::error::Result;
use annals_core::fs::location;
use annals_core::sink::{Feed, Sink, WarehouseState};

use crate::storage::{Storage, StorageOptions};

/// What a published folder holds.
pub struct Published {
    /// It counts from 1, and moves on only when something has changed.
    pub generation: u64,
    /// One for each published view.
    pub tables: Vec<TableFiles>,
}

/// One view's Parquet files.
pub struct TableFiles {
    /// The view's name.
    pub name: String,
    /// Their rows.
    pub rows: u64,
    /// How many they are.
    pub files: u64,
    /// The files that the generation before did not have.
    pub written: u64,
}

/// A published folder, local or in a bucket. Its manifest says what it has committed.
pub struct ParquetCopy {
    root: PathBuf,
    options: StorageOptions,
}

impl Sink for ParquetCopy {
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()> {
        self.publish(feed).map(drop)
    }

    /// Each generation has just the views of its time, and one that has what was since erased is removed.
    fn remove(&mut self, _: &[String], _: &WarehouseState) -> Result<()> {
        Ok(())
    }
}

impl ParquetCopy {
    pub(crate) fn new(root: PathBuf, options: StorageOptions) -> Self {
        Self { root, options }
    }

    /// A bucket is reached as the environment says.
    pub fn at(root: PathBuf) -> Self {
        Self::new(root, StorageOptions::default())
    }

    /// `deliver`, which also tells what the folder then holds.
    pub fn publish(&self, feed: &dyn Feed) -> Result<Published> {
        match location::url(&self.root) {
            Some(_) => bucket::publish(&Storage::open(&self.root, &self.options)?, feed),
            None => folder::publish(&self.root, feed),
        }
    }

    /// Whether it is in a bucket from which it has been deleted.
    pub fn is_deleted(&self) -> Result<bool> {
        Ok(location::url(&self.root).is_some() && Storage::open(&self.root, &self.options)?.list()?.is_empty())
    }
}
