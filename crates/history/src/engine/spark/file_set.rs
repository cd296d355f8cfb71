//! A table as a list of Parquet files, which both engines can read and neither changes.

use std::fs::File;
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::value::ColumnType;
use itertools::Itertools;
use parquet::file::metadata::ParquetMetaDataReader;
use serde::{Deserialize, Serialize};

use super::driver::Source;
use crate::dialect::spark_values::type_name;
use crate::table::relation::Relation;
use crate::warehouse::parquet::read_parquet;

/// In a file that is named by its number.
pub(super) const FILE_NUMBER: &str = "CAST(substring_index(_metadata.file_name, '.', 1) AS BIGINT)";

pub(super) type Columns = Vec<(String, ColumnType)>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FileSet {
    pub(super) columns: Columns,
    pub(super) files: Vec<DataFile>,
    /// No number is used twice, so a `rowid` never comes to mean another row, and equal numbers mean equal files.
    pub(super) files_made: u64,
    /// It has the further column `rowid`: the file's number, shifted by 32 bits, and the row's place in it.
    pub(super) has_rowid: bool,
    /// Each file holds one month of `valid_to`.
    pub(super) by_month: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DataFile {
    pub(super) number: u64,
    pub(super) month: Option<String>,
    pub(super) rows: u64,
    pub(super) path: PathBuf,
}

impl FileSet {
    pub(super) fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub(super) fn only(&self, wanted: impl Fn(&DataFile) -> bool) -> Self {
        Self { files: self.files.iter().filter(|file| wanted(file)).cloned().collect(), ..self.clone() }
    }

    /// Takes in the files that an engine has written in `folder`.
    pub(super) fn adopt(&mut self, folder: &Path) -> Result<()> {
        for (month, written) in written_in(folder)? {
            let doing = format!("cannot read {}", written.display());
            let footer = ParquetMetaDataReader::new().parse_and_finish(&File::open(&written).or_fail(&doing)?);
            let rows = footer.or_fail(&doing)?.file_metadata().num_rows().unsigned_abs();
            if rows > 0 {
                self.files_made += 1;
                let path = folder.join(format!("{}.parquet", self.files_made));
                std::fs::rename(written, &path).or_fail(doing)?;
                self.files.push(DataFile { number: self.files_made, month, rows, path });
            }
        }
        Ok(())
    }

    pub(super) fn spark_columns(&self) -> Vec<(String, String)> {
        self.columns.iter().map(|(name, column_type)| (name.clone(), type_name(*column_type))).collect()
    }

    pub(super) fn for_spark(&self) -> Source {
        let (columns, empty) = (self.spark_columns(), self.files.is_empty());
        let column = |(name, kind): &(String, String)| {
            if empty { format!("CAST(NULL AS {kind}) AS {name}") } else { name.clone() }
        };
        let rowid = if empty { "0L".into() } else { format!("shiftleft({FILE_NUMBER}, 32) + _metadata.row_index") };
        Source {
            format: "parquet",
            schema: columns.iter().map(|(name, kind)| format!("{name} {kind}")).join(", "),
            paths: self.files.iter().map(|file| file.path.clone()).collect(),
            select: columns.iter().map(column).chain(self.has_rowid.then(|| format!("{rowid} AS rowid"))).collect(),
        }
    }

    /// The statement that makes a name in a table's storage mean these files, for every query in DuckDB.
    pub(super) fn stored_view(&self, relation: Relation) -> Result<String> {
        Ok(format!(
            "CREATE OR REPLACE VIEW {relation} AS SELECT *, CAST(NULL AS BIGINT) AS rowid FROM ({})",
            self.for_duckdb()?
        ))
    }

    /// A query. It names each file, so that one that is lost is an error.
    pub(super) fn for_duckdb(&self) -> Result<String> {
        let empty = self.files.is_empty();
        let column = |(name, column_type): &(String, ColumnType)| {
            format!("CAST({} AS {}) AS {name}", if empty { "NULL" } else { name }, column_type.sql())
        };
        let from = match empty {
            true => "WHERE false".into(),
            false => format!("FROM {}", read_parquet(self.files.iter().map(|file| &file.path))?),
        };
        Ok(format!("SELECT {} {from}", self.columns.iter().map(column).join(", ")))
    }
}

/// The Parquet files in a folder and in its folders of months, each with its month.
pub(super) fn written_in(folder: &Path) -> Result<Vec<(Option<String>, PathBuf)>> {
    let mut files = Vec::new();
    for path in entries(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(month) = name.strip_prefix("_annals_month=") {
            files.extend(written_in(&path)?.into_iter().map(|(_, file)| (Some(month.into()), file)));
        } else if name.ends_with(".parquet") {
            files.push((None, path));
        }
    }
    Ok(files)
}

/// By name.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths =
        folder.read_dir().and_then(|entries| entries.map_ok(|entry| entry.path()).collect::<Result<Vec<_>, _>>());
    Ok(paths.or_fail(format_args!("cannot list {}", folder.display()))?.into_iter().sorted().collect())
}

pub(super) fn type_named(name: &str) -> Result<ColumnType> {
    match name {
        "timestamp" => Ok(ColumnType::TimestampTz),
        "timestamp_ntz" => Ok(ColumnType::Timestamp),
        other => other.parse().map_err(|_| Error::failed(format!("Spark gave a column of the type {other}"))),
    }
}
