//! The integration tests, in one binary because linking DuckDB is slow.

#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test, these are how it fails")]

mod altering;
mod analysts;
mod avro_files;
mod commands;
mod conformance;
mod crash;
mod database;
mod docs;
mod erasing;
mod events;
mod exporters;
mod fetching;
mod file_formats;
mod files;
mod folders;
mod formats;
mod hints;
mod importing;
mod lake;
mod layout;
mod library;
mod logging;
mod logs;
mod memory;
mod model;
mod project;
mod publishing;
mod reading;
mod real_data;
mod recovery;
mod report;
mod scenarios;
mod server;
mod sinks;
mod sources;
mod spark;
mod statements;
mod stock_duckdb;
mod text_layouts;
mod upgrading;
mod upkeep;
mod vendors;
mod wide;
