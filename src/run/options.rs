//! What a caller can ask of each job.

use std::path::PathBuf;
use std::time::Duration;

use annals_core::config::Settings;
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
