//! Writing a relation as Parquet, with every value intact.

use std::path::Path;

use annals_core::error::{OrFail, Result};
use annals_core::sql::{self, ident};
use itertools::Itertools;
use regex::{Captures, Regex};

use super::Warehouse;

/// A column with more distinct values in a row group gets no dictionary. DuckDB's own limit is three times this, and
/// trying that far on names and addresses takes a fifth of its writing time.
const DICTIONARY_VALUES: u32 = 8192;

impl Warehouse {
    /// Each column's name and type.
    pub fn describe(&self, relation: &str) -> Result<Vec<(String, String)>> {
        self.rows(&format!("DESCRIBE FROM {relation}"), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The relation in types that Parquet keeps: DuckDB's writer makes a double of a HUGEINT, and cuts an interval
    /// to milliseconds.
    pub fn lossless(&self, relation: &str) -> Result<String> {
        self.without(relation, "U?HUGEINT|INTERVAL")
    }

    /// The same for others to read. Spark cannot open a file that has a UUID, and Polars takes JSON for bytes.
    pub fn portable(&self, relation: &str) -> Result<String> {
        self.without(relation, "U?HUGEINT|INTERVAL|UUID|JSON")
    }

    fn without(&self, relation: &str, types: &str) -> Result<String> {
        // A list's or a struct's type holds its parts' types.
        let awkward = Regex::new(&format!(r"(^|[ (])({types})($|[,)\[])")).or_fail("reading a type")?;
        let stand_in = |found: &Captures| {
            format!(
                "{}{}{}",
                &found[1],
                if found[2].ends_with("HUGEINT") { "DECIMAL(38, 0)" } else { "VARCHAR" },
                &found[3]
            )
        };
        let column = |(name, stored): (String, String)| match awkward.replace_all(&stored, stand_in) {
            portable if portable != stored && !stored.starts_with("ENUM") => {
                format!("CAST({0} AS {portable}) AS {0}", ident(&name))
            }
            _ => ident(&name),
        };
        Ok(format!("(SELECT {} FROM {relation})", self.describe(relation)?.into_iter().map(column).join(", ")))
    }

    /// Returns how many rows there were.
    pub fn write_parquet(&self, query: &str, path: &Path) -> Result<u64> {
        self.copy_to_parquet(query, path, "v1")
    }

    /// The same in Parquet's later encodings, for a file that only DuckDB reads. Rising numbers take next to no room.
    pub fn write_compact_parquet(&self, query: &str, path: &Path) -> Result<u64> {
        self.copy_to_parquet(query, path, "v2")
    }

    fn copy_to_parquet(&self, query: &str, path: &Path, version: &str) -> Result<u64> {
        let options = format!("FORMAT parquet, PARQUET_VERSION {version}, DICTIONARY_SIZE_LIMIT {DICTIONARY_VALUES}");
        self.count(&format!("COPY ({query}) TO {} ({options}, USE_TMP_FILE false)", sql::path(path)?))
    }
}

/// The files as one relation, whatever their folders are called.
pub(crate) fn read_parquet(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<String> {
    let files: Vec<_> = paths.into_iter().map(|path| sql::unglobbed(path.as_ref())).try_collect()?;
    Ok(format!("read_parquet([{}], hive_partitioning = false)", files.join(", ")))
}
