//! The integration tests, in one binary because linking DuckDB is slow.

#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test, these are how it fails")]

mod commands;
mod files;
mod model;
mod polling;
mod project;
mod real_data;
mod scenarios;
mod stock_duckdb;
