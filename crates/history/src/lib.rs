//! History itself: comparing rows with it, storing it, and answering questions about it.
//!
//! It is the only user of DuckDB, and knows no source. It is internal to annals, whose own crate has the stable API.

pub mod catalog;
pub mod compare;
pub mod engine;
pub mod files;
pub mod import;
pub mod publish;
pub mod query;
pub mod storage;
pub mod table;
pub mod timeline;
pub mod views;
pub mod warehouse;
