//! What every part of annals shares: errors, the config, values, file formats, and the traits of sources and sinks.
//!
//! It knows no DuckDB and no network client. It is internal to annals, whose own crate has the stable API.

pub mod change;
pub mod config;
pub mod error;
pub mod failpoint;
pub mod file;
pub mod format;
pub mod fs;
pub mod input;
pub mod panics;
pub mod progress;
pub mod report;
pub mod retry;
pub mod sql;
pub mod value;

pub use value::time;
