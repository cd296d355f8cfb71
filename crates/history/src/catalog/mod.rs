//! The tables in `_annals` that describe the history: its tables, columns, runs, checkpoints and sources.

pub mod audit;
pub mod checkpoints;
pub mod columns;
pub mod delivered;
pub mod file_traits;
pub mod forgotten;
pub mod ledger;
pub mod sources;
mod tables;
