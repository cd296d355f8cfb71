//! The integration tests, in one binary because linking DuckDB is slow.

#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test, these are how it fails")]

mod commands;
mod database;
mod files;
mod model;
mod project;
mod real_data;
mod scenarios;
mod sources;
mod stock_duckdb;
