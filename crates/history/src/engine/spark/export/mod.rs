//! An input that Spark reads: a file, or a folder of part files. annals reads only each part's header or footer.

mod parquet;
mod text;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use annals_core::config::{Format, Plan, not_on_spark};
use annals_core::error::{Error, OrFail, Result};
use annals_core::file::compression::Compression;
use annals_core::file::{self, PartFile, Plain};
use annals_core::format::joined::{other_columns, partition_columns};
use annals_core::input::{Description, Ending, Input, Parts};
use annals_core::sql;
use itertools::Itertools;

use super::job::SparkEngine;

/// Why a row of `Export::lay_out` could not be put in the columns.
pub(crate) const SURPLUS: &str = "surplus";
pub(crate) const TOTAL: &str = "total";

pub(crate) struct Export {
    description: Description,
    parts: Vec<PathBuf>,
    layout: ExportFormat,
    /// Keeps stdin's copy.
    _files: Vec<Plain>,
}

enum ExportFormat {
    Parquet(parquet::Footers),
    Text(Box<text::Headers>),
}

impl Export {
    /// The input, if it is one that Spark reads.
    pub(crate) fn of(input: &dyn Input) -> Option<&Self> {
        input.for_engine()?.downcast_ref()
    }

    pub(crate) fn open(label: &str, parts: &[PartFile], format: Option<Format>, plan: &Plan) -> Result<Self> {
        let files = parts.iter().map(|part| part.file.clone()).collect_vec();
        let format = format.map_or_else(|| file::format_of(&files[0]), Ok)?;
        if !partition_columns(&parts.iter().map(|part| &part.partition).collect_vec(), plan).is_empty() {
            return Err(not_on_spark("a folder whose partitions are columns"));
        }
        for file in &files {
            if let Some(other) = file.compression()?.filter(|it| *it != Compression::Gzip || format == Format::Parquet)
            {
                return Err(not_on_spark(&format!("{format} that is compressed with {}", other.name())));
            }
        }
        let (description, layout) = match format {
            Format::Parquet => {
                parquet::Footers::read(&files).map(|(found, footers)| (found, ExportFormat::Parquet(footers)))
            }
            Format::Csv | Format::Tsv => text::Headers::read(&files, format, plan)
                .map(|(found, headers)| (found, ExportFormat::Text(headers.into()))),
            other => Err(not_on_spark(&format!("the format {other}"))),
        }?;
        let description = Description { label: label.into(), weight: None, ..description };
        Ok(Self { description, parts: files.iter().map(|file| file.path.clone()).collect(), layout, _files: files })
    }

    /// Returns a query of the rows: the `wanted` columns as `f0`, `f1` and so on; `line`, which counts through all the
    /// parts; whether the row was `padded`; and, if it is malformed, its `fault` and its `fields` as JSON.
    pub(crate) fn lay_out(&self, spark: &SparkEngine, wanted: &[usize]) -> Result<String> {
        match &self.layout {
            ExportFormat::Parquet(footers) => {
                footers.lay_out(spark, &self.description, self.linked(spark, |_| "parquet")?, wanted)
            }
            ExportFormat::Text(headers) => {
                headers.lay_out(spark, &self.description, self.linked(spark, |part| headers.extension(part))?, wanted)
            }
        }
    }

    /// The parts under their numbers. Spark takes a path for a glob, and passes over some names in silence.
    fn linked(&self, spark: &SparkEngine, extension: impl Fn(usize) -> &'static str) -> Result<Vec<PathBuf>> {
        let (folder, doing) = (spark.fresh_path(), "cannot make a link in Spark's storage");
        fs::create_dir(&folder).or_fail(doing)?;
        let link = |(number, part): (usize, &PathBuf)| {
            let link = folder.join(format!("{number}.{}", extension(number)));
            symlink(Path::new(&sql::absolute(part)?), &link).or_fail(doing).map(|()| link)
        };
        self.parts.iter().enumerate().map(link).collect()
    }
}

/// The first of `found`, each of which belongs to one of `files`, if all are the same.
fn agreed<T: PartialEq>(files: &[Plain], found: Vec<T>) -> Result<T> {
    if let Some(other) = found.iter().position(|other| *other != found[0]) {
        return Err(other_columns(&files[other].label, &files[0].label));
    }
    found.into_iter().next().ok_or_else(|| Error::failed("an export has no part"))
}

impl Input for Export {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, _: &[usize]) -> Result<Parts<'_>> {
        Err(Error::failed("only Spark reads the rows of its input"))
    }

    fn ending(&self) -> Option<Ending> {
        if let ExportFormat::Text(headers) = &self.layout { headers.ending.take() } else { None }
    }

    fn for_engine(&self) -> Option<&dyn std::any::Any> {
        Some(self)
    }
}
