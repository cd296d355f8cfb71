//! The integration tests, in one binary because linking DuckDB is slow.

#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test, these are how it fails")]

mod model;
mod project;
mod scenarios;
