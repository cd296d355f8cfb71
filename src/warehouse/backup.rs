//! A copy of the warehouse that holds its rows and none of its free blocks.

use std::path::Path;

use super::Warehouse;
use super::open::STORAGE;
use crate::error::{Error, Result};
use crate::{aside, sql};

impl Warehouse {
    /// Returns how many rows were copied. The copy is opened again and compared before it gets its name.
    pub(crate) fn back_up(&self, path: &Path) -> Result<u64> {
        if path.symlink_metadata().is_ok() {
            return Err(Error::usage(format!("{} exists already", path.display()))
                .with_hint("name a new file: a backup never replaces one"));
        }
        aside::replace(path, |fresh| {
            self.execute(&format!(
                "ATTACH {file} AS backup (TYPE duckdb, {STORAGE}); COPY FROM DATABASE warehouse TO backup;
                 CHECKPOINT backup; DETACH backup; ATTACH {file} AS backup (TYPE duckdb, READ_ONLY)",
                file = sql::path(fresh)?
            ))?;
            let (original, copy) = (self.contents("warehouse")?, self.contents("backup")?);
            self.execute("DETACH backup")?;
            if original != copy {
                return Err(Error::failed("the copy does not read back as the warehouse does, so it was not kept")
                    .with_hint("check the disk, and try again"));
            }
            Ok(copy.iter().map(|(_, rows, _)| rows).sum())
        })
    }

    /// The name of each table, view and macro. A table's comes with its count of rows and a hash of them.
    fn contents(&self, database: &str) -> Result<Vec<(String, u64, Option<String>)>> {
        let listing = format!(
            "SELECT schema_name, name, is_table FROM (
                 SELECT database_name, schema_name, table_name AS name, true AS is_table FROM duckdb_tables()
                 UNION ALL SELECT database_name, schema_name, view_name, false FROM duckdb_views() WHERE NOT internal
                 UNION ALL SELECT database_name, schema_name, function_name, false FROM duckdb_functions() WHERE NOT internal
             ) WHERE database_name = '{database}' ORDER BY ALL"
        );
        let summary = |(schema, name, is_table): (String, String, bool)| {
            let name = format!("{}.{}", sql::ident(&schema), sql::ident(&name));
            let sql = format!("SELECT count(*), CAST(sum(hash(*COLUMNS(*))) AS VARCHAR) FROM {database}.{name}");
            let (rows, hash) = if is_table { self.one(&sql, |row| row.try_into())? } else { (0, None) };
            Ok((name, rows, hash))
        };
        self.rows(&listing, |row| row.try_into())?.into_iter().map(summary).collect()
    }
}
