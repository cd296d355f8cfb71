//! The tables in `_annals` that describe the history: its tables, columns, runs, checkpoints and sources.

pub mod audit;
pub mod checkpoints;
pub(crate) mod columns;
pub(crate) mod delivered;
pub(crate) mod file_traits;
pub mod forgotten;
pub mod gaps;
pub mod ledger;
pub(crate) mod sink_offsets;
pub(crate) mod sources;
mod tables;
