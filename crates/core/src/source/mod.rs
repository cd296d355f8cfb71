//! The contract between a source and the pipeline that stores what it reads.
//!
//! A source never touches the warehouse. It hands the pipeline an [`Extraction`] for each run. The pipeline opens a
//! transaction and lets the extraction give its rows to a [`Run`]. It then saves the checkpoint, commits, and has the
//! source acknowledge. The source calls the pipeline, and not the reverse, since it must keep a snapshot transaction or a
//! log stream open around those steps.

pub mod admission;
pub mod catalog;
pub mod checkpoint;
pub mod identity;
pub mod loader;
pub mod run;
pub mod verification;

use self::checkpoint::Checkpoint;
use self::loader::Loader;
use self::run::RunKind;
use crate::config::Settings;
use crate::config::{Config, defaults};
use crate::error::Result;

/// A batch of changes ends at the first commit past one of these. It fills two of DuckDB's row groups, which two cores
/// store.
pub const BATCH_CHANGES: usize = 2 * 122_880;
pub const BATCH_CHANGE_BYTES: usize = 64 << 20;

/// Where one or more tables' rows come from.
///
/// After any failure or kill, reading again from the stored checkpoints must give every change that is not stored. So a
/// source lets go of nothing until its run has been committed.
pub trait Source: Send {
    fn kind(&self) -> SourceKind;

    /// Its name in the ledger, without a user or a password.
    fn label(&self) -> Option<String>;

    /// The tables that it reads. One that has failed may be left out from then on.
    fn tables(&self) -> Vec<&SourceTable>;

    /// How often `read` is tried again after a transient fault.
    fn retries(&self) -> u8 {
        0
    }

    /// Does what it can before the warehouse is open. It may run on another thread, or not at all.
    fn prepare(&mut self) {}

    /// Hands over all that is new, up to the source's present end. An error is that of all its tables.
    fn read(&mut self, loader: &dyn Loader) -> Result<()>;

    /// The input and the kind under which a table's run is recorded if it fails before it has an extraction.
    fn failed_run(&self, table: &SourceTable) -> (String, RunKind);

    /// How much follows a table's checkpoint.
    fn lag(&mut self, _: &SourceTable, _: &Checkpoint) -> Result<Lag> {
        Ok(Lag::default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceKind {
    /// Each file is a run. Only files can go to Spark.
    Files,
    /// Each read of a table is a run, and follows all earlier ones.
    Poll,
    /// A log or a topic, which is read in as many batches as it takes, and can be followed.
    Stream,
}

/// A table that is to be read, with the settings that the config and the caller give.
#[derive(Clone, Default)]
pub struct SourceTable {
    pub name: String,
    pub settings: Settings,
    /// It has a section, which is then the whole truth about it. Any other table keeps what earlier loads said.
    pub is_configured: bool,
    /// What it has from `[defaults]`. A section's settings include these. For any other table they come last.
    pub defaults: Settings,
    /// The config's, as it is written.
    pub hash_key: Option<String>,
}

impl SourceTable {
    /// A table that is to be read with these settings.
    pub fn new(config: &Config, name: &str, settings: Settings) -> Self {
        let inherited = config.inherited(name);
        Self {
            name: name.into(),
            settings,
            is_configured: inherited.is_some(),
            defaults: inherited.cloned().unwrap_or_else(|| defaults::for_load(&config.defaults)),
            hash_key: config.hash_key.clone(),
        }
    }
    pub fn name_in_source(&self) -> &str {
        self.settings.name_in_source(&self.name)
    }
}

/// What a command asks of its sources.
#[derive(Clone, Copy, Default)]
pub struct ReadOptions {
    pub mode: ReadMode,
    /// Nothing is kept, so nothing may be written to the source.
    pub dry_run: bool,
    /// The source is read again and again, so a batch without changes makes no run.
    pub is_following: bool,
    /// Another database may take the place of a table's source.
    pub accept_source: bool,
}

impl ReadOptions {
    /// Whether a batch of this size ends. A dry run has one batch, since nothing of it is kept for the next to build on.
    pub fn is_batch_full(self, changes: usize, bytes: usize) -> bool {
        !self.dry_run && (changes >= BATCH_CHANGES || bytes >= BATCH_CHANGE_BYTES)
    }
}

/// How much of a table is read.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ReadMode {
    /// What is new, with the verification that is due.
    #[default]
    WhatIsNew,
    /// The same between the hourly verifications of `--follow`.
    OnlyWhatIsNew,
    Everything,
    /// What is new, and then every row is verified.
    Checking,
}

/// What a source has that is not stored. Each figure is `None` unless the source can tell.
#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub bytes: Option<u64>,
    pub messages: Option<u64>,
    /// The bytes of log that the server keeps for annals.
    pub retained: Option<u64>,
}
