//! The pipeline, as a source sees it.

use serde::Serialize;

use super::SourceTable;
use super::catalog::Catalog;
use super::checkpoint::Checkpoint;
use super::run::{Run, RunKind};
use crate::error::{Error, Result};
use crate::report::RunReport;

/// Stores what a source extracts. A call returns only once its runs are durable, unless it says otherwise.
pub trait Loader {
    /// Lets `ask` read the catalog between runs. Under `--follow`, another command may change it right after.
    fn with_catalog(&self, ask: &mut dyn FnMut(&dyn Catalog) -> Result<()>) -> Result<()>;

    /// Makes a run of each extraction, in a transaction of its own, and returns their reports. One that fails is
    /// recorded, and stops no other unless it is a mistake in the command. Only a transient fault is an error.
    ///
    /// A poll that has found nothing and asks for no acknowledgement may wait for a group commit.
    fn load_each(&self, extractions: &mut [Extraction]) -> Result<Vec<RunReport>>;

    /// Stores all the extractions in one transaction, or none. Returns the report of each that has made a run.
    fn load_together(&self, extractions: &mut [Extraction]) -> Result<Vec<Option<RunReport>>, Failure>;

    /// Records that a table has failed, while the source goes on with its others.
    fn fail(&self, table: &SourceTable, kind: RunKind, error: Error);

    /// Notes that files have the content that was loaded under another stat, so that they need not be read again.
    fn update_file_stats(&self, stats: &[FileStat]);

    /// Whether the source is to store what it has in hand, and return.
    fn is_stopping(&self) -> bool;
}

impl dyn Loader + '_ {
    /// `with_catalog`, with the answer.
    pub fn look_up<T>(&self, mut ask: impl FnMut(&dyn Catalog) -> Result<T>) -> Result<T> {
        let mut answer = None;
        self.with_catalog(&mut |catalog| ask(catalog).map(|found| answer = Some(found)))?;
        answer.ok_or_else(|| Error::failed("the catalog was not asked"))
    }
}

/// Why a transaction was rolled back.
pub struct Failure {
    /// The index of the extraction that is to blame, if one is.
    pub culprit: Option<usize>,
    pub error: Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { culprit: None, error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// Gives a run its rows. A dry run may call it more than once.
pub type ReadRows<'a> = Box<dyn FnMut(&mut dyn Run) -> Result<Extracted> + 'a>;

/// What a source has for one run of one table.
pub struct Extraction<'a> {
    pub table: &'a SourceTable,
    /// The file, source table or topic, for the ledger.
    pub input: String,
    pub kind: RunKind,
    /// It is not reported, and its transaction is rolled back.
    pub is_trial: bool,
    pub read: ReadRows<'a>,
}

impl<'a> Extraction<'a> {
    pub fn new(
        table: &'a SourceTable,
        input: &str,
        kind: RunKind,
        read: impl FnMut(&mut dyn Run) -> Result<Extracted> + 'a,
    ) -> Self {
        Self { table, input: input.into(), kind, is_trial: false, read: Box::new(read) }
    }
}

/// What is to follow an extraction's rows. If it has given none, it only moves the checkpoint, and makes no run.
#[derive(Default)]
pub struct Extracted {
    /// It is committed with the rows.
    pub checkpoint: NextCheckpoint,
    /// Tells the source that they are stored, after the commit. It returns warnings, since the run stands.
    pub acknowledge: Option<Box<dyn FnOnce() -> Vec<String>>>,
}

impl Extracted {
    pub fn up_to(checkpoint: &Checkpoint<impl Serialize>) -> Result<Self> {
        Ok(Self { checkpoint: NextCheckpoint::Save(checkpoint.to_stored()?), acknowledge: None })
    }
}

#[derive(Default)]
pub enum NextCheckpoint {
    #[default]
    Unchanged,
    Save(Checkpoint),
    /// The next run reads everything.
    Clear,
}

/// A loaded file's new stat.
pub struct FileStat {
    pub run: i64,
    pub name: String,
    pub stat: String,
}
