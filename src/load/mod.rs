//! The loader: from changes to storage, and from storage to what analysts see.
//!
//! Every strategy stores the same timeline, which docs/storage.md describes. A strategy is a set of views over it.

pub(crate) mod append;
pub(crate) mod chain;
pub(crate) mod erase;
pub(crate) mod erase_rejects;
pub(crate) mod notes;
pub(crate) mod overwrite;
mod rewrite;
pub(crate) mod splice;
pub(crate) mod views;
