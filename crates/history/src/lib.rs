//! History itself: comparing rows with it, storing it, and answering questions about it.
//!
//! It is the only user of DuckDB, and knows no source. It is internal to annals, whose own crate has the stable API.

pub mod alter;
pub mod catalog;
pub mod compare;
mod dialect;
pub mod engine;
pub mod erased_keys;
pub mod feed;
pub mod files;
pub mod import;
mod index;
pub mod ingest;
pub mod published;
pub mod query;
pub mod storage;
pub mod store;
pub mod table;
pub mod timeline;
pub mod undo;
mod views;
pub mod warehouse;
