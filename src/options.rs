//! What a caller can ask of each job.

use std::path::PathBuf;
use std::time::Duration;

use annals_core::config::Settings;
use annals_core::source::{ReadMode, ReadOptions};
use annals_history::import::Tool;
use annals_history::ingest::attempt::Permits;
use chrono::{DateTime, Utc};

/// Where a project is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The config file. The default is `annals.toml` in the current folder, if there is one.
    pub config: Option<PathBuf>,
    /// The warehouse, in place of the config's.
    pub warehouse: Option<PathBuf>,
    /// How long to wait for a busy warehouse. The default is a minute.
    pub wait: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { config: None, warehouse: None, wait: Duration::from_secs(60) }
    }
}

/// The options of [`Annals::run`](crate::Annals::run).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// The tables to read. None means all.
    pub tables: Vec<String>,
    /// Reads every row of a polled table, which repairs drift.
    pub full: bool,
    /// Lets a file restate a time that is loaded already.
    pub replace: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
    /// Turns off the guard against mass deletes.
    pub allow_mass_delete: bool,
    /// Loads a file that seems to be cut off or damaged.
    pub as_is: bool,
    /// Takes another database for a table's source, though most rows differ, and takes over another warehouse's marks.
    pub accept_source: bool,
    /// Verifies every row, for `check --source`.
    pub(crate) checks_source: bool,
}

impl RunOptions {
    pub(crate) fn reading(&self) -> ReadOptions {
        let mode = match self {
            Self { full: true, .. } => ReadMode::Everything,
            Self { checks_source: true, .. } => ReadMode::Checking,
            _ => ReadMode::WhatIsNew,
        };
        ReadOptions { mode, dry_run: self.dry_run, is_following: false, accept_source: self.accept_source }
    }

    pub(crate) fn permits(&self) -> Permits {
        Permits {
            replace: self.replace,
            mass_delete: self.allow_mass_delete,
            other_source: self.accept_source,
            as_is: self.as_is,
        }
    }
}

/// The options of [`Annals::load`](crate::Annals::load).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// These come before the config's and the remembered ones.
    pub settings: Settings,
    /// The files' time. The default is the date in each one's name, else now.
    pub as_of: Option<DateTime<Utc>>,
    /// Lets a file restate a time that is loaded already.
    pub replace: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
    /// Turns off the guard against mass deletes.
    pub allow_mass_delete: bool,
    /// Loads a file that seems to be cut off or damaged.
    pub as_is: bool,
}

/// The options of [`Annals::undo`](crate::Annals::undo).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UndoOptions {
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// The options of [`Annals::forget`](crate::Annals::forget) and [`Annals::drop_columns`](crate::Annals::drop_columns).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EraseOptions {
    /// Erases nothing, and lets what was erased be loaded again.
    pub lift: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// The options of [`Annals::prune`](crate::Annals::prune).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PruneOptions {
    /// The tables. None means all that keep old versions.
    pub tables: Vec<String>,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// The options of [`Annals::restore`](crate::Annals::restore).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// The options of [`Annals::import`](crate::Annals::import).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// These come before the config's.
    pub settings: Settings,
    /// The table in a DuckDB file. The default is the one of the same name, or the only one in the layout.
    pub from_table: Option<String>,
    /// The tool that wrote it.
    pub layout: Option<Tool>,
    /// The column at which a version starts. The default is the layout's.
    pub valid_from: Option<String>,
    /// The column at which a version ends. The default is the layout's.
    pub valid_to: Option<String>,
    /// Ends each version where the next starts, and keeps what cannot be placed in `_annals.rejects`.
    pub repair: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// How [`Annals::catch_up`](crate::Annals::catch_up) treats the sinks.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PublishOptions {
    /// Take over a Delta or an Iceberg table that another warehouse, or another copy of this one, has written last.
    pub replace: bool,
}
