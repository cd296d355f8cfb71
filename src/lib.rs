//! Keeps the history of changing tables in DuckDB.
//!
//! [`Annals`] does all that the `annals` command does, with Arrow in and out. A [`Progress`] follows a call, and can
//! cancel it. Logs go to [`tracing`].
//!
//! A later release may add fields to any struct and variants to any enum, so start a struct from its `Default`.
//!
//! ```
//! use annals::{Annals, LoadOptions, Options, Status};
//!
//! let folder = tempfile::tempdir()?;
//! let export = folder.path().join("2024-03-01.csv");
//! std::fs::write(&export, "id,city\n1,Oslo\n2,Lima\n")?;
//!
//! let mut options = Options::default();
//! options.warehouse = Some(folder.path().join("warehouse.duckdb"));
//! let mut load = LoadOptions::default();
//! load.settings.key = vec!["id".into()];
//!
//! let annals = Annals::open(&options)?;
//! let reports = annals.load("customers", &[export], &load)?;
//! assert_eq!((reports[0].status, reports[0].inserted), (Status::Loaded, 2));
//!
//! let batches = annals.show("customers", None, Some("city = 'Oslo'"))?.to_arrow()?;
//! assert_eq!(batches[0].num_rows(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod alter;
mod capture;
mod delivery;
mod diff;
mod erase;
mod follow;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod import;
mod init;
mod key_list;
mod load;
mod options;
mod pipeline;
mod policies;
mod project;
mod query;
mod report;
mod restore;
#[cfg(test)]
mod schemas;
mod status;
pub mod text;
mod undo;

pub use annals_connectors::published::{Published, TableFiles};
pub use annals_connectors::sql::setup::CaptureAction;
pub use annals_connectors::storage::transfer::write_to;
pub use annals_core::config::{
    Capture, ChangeMode, Deletes, EngineKind as Engine, FirstVersion, Format, Layout, Names, OnBadRow, OnNewColumn,
    OnSchemaChange, Settings, Strategy, Verify,
};
pub use annals_core::error::{Cause, Error, ErrorKind, OrFail, Result};
pub use annals_core::fs::location::require_local;
pub use annals_core::progress::Progress;
pub use annals_core::report::{RunReport, Status};
pub use annals_core::row::{Heading, Row, ValueKind};
pub use annals_history::erased_keys::Keys;
pub use annals_history::import::Tool;
pub use annals_history::query::Rows;
pub use annals_history::query::changes::Period;
pub use arrow;
pub use diff::diff;
pub use init::init;
pub use options::{
    AlterOptions, DropOptions, EraseOptions, ImportOptions, InitOptions, LoadOptions, Options, PruneOptions,
    PublishOptions, RestoreOptions, RunOptions, UndoOptions,
};
pub use project::Annals;
pub use query::KnownAt;
pub use restore::{Backup, Restored};
pub use status::Inspection;
