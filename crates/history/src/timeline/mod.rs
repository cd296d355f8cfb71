//! The loader: from changes to storage, and from storage to what analysts see.
//!
//! Every strategy stores the same timeline, which docs/storage.md describes. A strategy is a set of views over it.

pub mod append;
pub mod chain;
pub mod erase;
pub mod erase_rejects;
pub mod notes;
pub mod overwrite;
mod rewrite;
pub mod splice;
