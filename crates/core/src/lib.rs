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
mod panics;
pub mod progress;
pub mod published;
pub mod report;
pub mod retry;
pub mod row;
pub mod sink;
pub mod source;
pub mod spool;
pub mod sql;
pub mod value;

pub use value::time;
