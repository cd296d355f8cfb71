//! The loader: applies changes to a table's timeline, in any order, and takes them out again.
//!
//! Every strategy stores the same timeline, which docs/storage.md describes. A strategy is a set of views over it.

pub(crate) mod append;
pub(crate) mod chain;
pub mod erase;
pub mod erase_rejects;
pub mod finish;
pub(crate) mod notes;
pub(crate) mod overwrite;
mod rewrite;
pub mod splice;
pub(crate) mod split;
