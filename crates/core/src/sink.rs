//! The contract between the warehouse and a destination that is kept up to date with it.
//!
//! After its runs have committed, a command hands each sink a [`Feed`]. The sink takes from it what suits its
//! destination: each table's changes in sequence, or whole datasets of which it skips the partitions that it has.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;

use crate::config::ChangeMode;
use crate::error::Result;

/// A destination. It never touches the warehouse.
///
/// A command may fail or be killed at any point of a delivery, and the next one offers the same again. So a sink must
/// tolerate a repeat, and may call nothing committed before it is durable.
pub trait Sink {
    /// Brings the destination up to the feed's end.
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()>;
}

/// The warehouse, as one sink sees it.
pub trait Feed {
    /// Offers the backlog of each table that names the sink. `take` returns the sequence number up to which the sink
    /// has then committed, which becomes its offset. One table's failure does not keep the others back.
    fn offer_changes(&self, take: &mut dyn FnMut(&dyn Backlog) -> Result<i64>) -> Result<()>;

    fn warehouse(&self) -> Result<WarehouseState<'_>>;

    fn datasets(&self) -> Result<Vec<Box<dyn Dataset + '_>>>;
}

/// The changes of one table that follow a sink's offset.
pub trait Backlog {
    /// The topic that the table names, or else its own name.
    fn topic(&self) -> &str;

    fn mode(&self) -> ChangeMode;

    /// The positions of the key's columns in a batch.
    fn key(&self) -> Vec<usize>;

    /// The sequence number of the last.
    fn end(&self) -> i64;

    /// Hands them over in sequence. A batch has the kind of change, the table's columns, and the time.
    fn read(&self, take: &mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<()>;
}

/// Which warehouse a feed is of, and how far that has come.
pub struct WarehouseState<'a> {
    pub id: &'a str,
    /// What is made of it must be no more readable than this file.
    pub path: &'a Path,
    pub format: u64,
    pub last_run: i64,
    /// Stands for all that has been erased or ignored. A copy that was made under another has some of that.
    pub withheld: String,
}

/// A view that analysts read, or a private relation that the commands need in order to read a copy.
pub trait Dataset {
    fn name(&self) -> &str;

    fn is_private(&self) -> bool;

    /// While this stays the same, so do the rows. It is empty if only they can tell.
    fn state(&self) -> &str;

    /// It reads all the rows. An empty dataset has one partition, for its columns.
    fn partitions(&self) -> Result<Vec<Partition>>;

    /// Writes each of the named partitions to a new file. The warehouse does it, which spares the way through Arrow.
    fn write_parquet(&self, partitions: &[(&str, PathBuf)]) -> Result<()>;
}

pub struct Partition {
    /// `current`, or a month.
    pub name: String,
    pub rows: u64,
    /// Of the columns and the rows.
    pub digest: String,
}
