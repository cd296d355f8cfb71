//! Keeps the history of changing tables in DuckDB.
//!
//! [`Annals`] does what the `annals` command's `run`, `load` and `undo` do. The history is read with any DuckDB client.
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
//! let reports = Annals::open(&options)?.load("customers", &[export], &load)?;
//! assert_eq!((reports[0].status, reports[0].inserted), (Status::Loaded, 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod cli;
mod demo;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod run;
#[cfg(test)]
mod schemas;

pub use annals_core::config::{
    Capture, ChangeMode, Deletes, Engine, Format, Layout, OnBadRow, OnNewColumn, OnSchemaChange, Settings, Strategy,
    Verify,
};
pub use annals_core::error::{Cause, Error, ErrorKind, Result};
pub use annals_core::report::{RunReport, Status};
#[doc(hidden)]
pub use cli::main;
pub use run::{Annals, LoadOptions, Options, RunOptions, UndoOptions};
