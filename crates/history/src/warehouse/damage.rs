//! Finding damage to the file, and telling it from other failures.

use annals_core::config::EngineKind;
use annals_core::error::{Cause, Error, Result};
use annals_core::sql::ident;
use bytesize::ByteSize;

use super::{DOING, Warehouse};
use crate::table::Table;
use crate::table::relation::Relation;

pub(super) const RESTORE: &str = "put a backup in its place with `annals restore FILE`";
/// DuckDB's errors reach Rust only as text. These are its words for a block that is altered, or past the file's end.
const SIGNS: [&str; 3] = ["Corrupt database file", "corrupt database file", "Could not read enough bytes"];
/// A commit gives the cause without its kind.
const OUT_OF_MEMORY: [&str; 4] = [
    "Out of Memory Error",
    "Failed to commit: failed to pin block",
    "Failed to commit: failed to allocate",
    "Failed to commit: could not allocate",
];

/// A table, a view or a macro. A table has a count of its rows, and a hash of them.
#[derive(PartialEq)]
pub(super) struct Content {
    name: String,
    pub(super) rows: u64,
    hash: Option<String>,
}

impl Warehouse {
    /// The error for a statement that has failed.
    pub(super) fn failure(&self, error: duckdb::Error) -> Error {
        let cause = error.to_string();
        if self.path.is_file() && SIGNS.iter().any(|sign| cause.contains(sign)) {
            return Error::failed(format!("{} is damaged: {cause}", self.path.display()))
                .with_hint(RESTORE)
                .with_cause(Cause::DamagedWarehouse)
                .with_source(error);
        }
        if OUT_OF_MEMORY.iter().any(|sign| cause.contains(sign)) {
            let (limit, first) = (ByteSize(self.memory_limit).display().si(), cause.lines().next().unwrap_or_default());
            return Error::failed(format!(
                "it needs more memory than memory_limit, {limit}, and nothing was changed ({first})"
            ))
            .with_hint("raise memory_limit in the config, or lower threads")
            .with_cause(Cause::OutOfMemory)
            .with_source(error);
        }
        Error::failed(format!("{DOING}: {cause}")).with_source(error)
    }

    /// DuckDB verifies a block's checksum when it reads it, so this reads every value of every table.
    pub fn read_every_block(&self) -> Result<()> {
        self.contents("warehouse").map(drop)
    }

    /// The same for the files of a table that is on Spark.
    pub fn read_files_of(&self, table: &Table) -> Result<()> {
        let read = |relation: Relation| {
            self.hashed(&relation.to_string()).map(drop).map_err(|error| {
                Error::failed(format!("the files of {} cannot be read: {}", table.name, error.source_message()))
                    .with_hint("restore its folder in Spark's storage, or set storage under [spark] to where that is")
            })
        };
        table.storage().into_iter().filter(|_| table.engine() == EngineKind::Spark).try_for_each(read)
    }

    /// All that an attached database holds.
    pub(super) fn contents(&self, database: &str) -> Result<Vec<Content>> {
        let listing = format!(
            "SELECT schema_name, name, is_table FROM (
                 SELECT database_name, schema_name, table_name AS name, true AS is_table FROM duckdb_tables()
                 UNION ALL SELECT database_name, schema_name, view_name, false FROM duckdb_views() WHERE NOT internal
                 UNION ALL SELECT database_name, schema_name, function_name, false FROM duckdb_functions() WHERE NOT internal
             ) WHERE database_name = '{database}' ORDER BY ALL"
        );
        let content = |(schema, name, is_table): (String, String, bool)| {
            let is_format = (&*schema, &*name) == ("_annals", "format");
            let name = format!("{}.{}", ident(&schema), ident(&name));
            let (rows, hash) = if is_table { self.hashed(&format!("{database}.{name}"))? } else { (0, None) };
            // A copy needs no purge, and says so there.
            Ok(Content { name, rows, hash: hash.filter(|_| !is_format) })
        };
        self.rows(&listing, |row| row.try_into())?.into_iter().map(content).collect()
    }

    fn hashed(&self, relation: &str) -> Result<(u64, Option<String>)> {
        self.one(&format!("SELECT count(*), CAST(sum(hash(*COLUMNS(*))) AS VARCHAR) FROM {relation}"), |row| {
            row.try_into()
        })
    }
}
