//! The databases, files and brokers that annals reads and writes, each in a folder of its own.
//!
//! It knows no warehouse. It is internal to annals, whose own crate has the stable API.

pub mod avro;
mod change_export;
pub mod connector;
pub mod delivery;
mod elasticsearch;
pub mod events;
mod field_names;
pub mod files;
mod http;
mod kafka;
pub mod lake;
pub mod listed;
pub mod mysql;
mod odbc;
mod odbc_endpoint;
mod oracle;
pub mod postgres;
pub mod published;
pub mod registry;
mod section;
mod sequencing;
pub mod sql;
mod sqlite;
mod sqlserver;
pub mod statements;
pub mod storage;
