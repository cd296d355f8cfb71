//! An input that Spark reads: a file, or a folder of part files. annals reads only each part's header or footer.

mod parquet;
mod text;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Job;
use crate::config::{Format, Plan, not_on_spark};
use crate::error::{Error, OrFail, Result};
use crate::extract::file::compression::Compression;
use crate::extract::file::joined::{other_columns, partition_columns};
use crate::extract::file::{self, PartFile, Plain};
use crate::extract::{Description, Ending, Input, Parts};
use crate::sql;

/// Why a row of `Export::lay_out` could not be put in the columns.
pub(crate) const SURPLUS: &str = "surplus";
pub(crate) const TOTAL: &str = "total";

pub(crate) struct Export {
    description: Description,
    parts: Vec<PathBuf>,
    layout: Layout,
    /// Keeps stdin's copy.
    _files: Vec<Plain>,
}

enum Layout {
    Parquet(parquet::Footers),
    Text(Box<text::Headers>),
}

impl Export {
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
            Format::Parquet => parquet::Footers::read(&files).map(|(found, footers)| (found, Layout::Parquet(footers))),
            Format::Csv | Format::Tsv => {
                text::Headers::read(&files, format, plan).map(|(found, headers)| (found, Layout::Text(headers.into())))
            }
            other => Err(not_on_spark(&format!("the format {other}"))),
        }?;
        let description = Description { label: label.into(), weight: None, ..description };
        Ok(Self { description, parts: files.iter().map(|file| file.path.clone()).collect(), layout, _files: files })
    }

    /// Returns a query of the rows: the `wanted` columns as `f0`, `f1` and so on; `line`, which counts through all the
    /// parts; whether the row was `padded`; and, if it is malformed, its `fault` and its `fields` as JSON.
    pub(crate) fn lay_out(&self, job: &Job, wanted: &[usize]) -> Result<String> {
        match &self.layout {
            Layout::Parquet(footers) => {
                footers.lay_out(job, &self.description, self.linked(job, |_| "parquet")?, wanted)
            }
            Layout::Text(headers) => {
                headers.lay_out(job, &self.description, self.linked(job, |part| headers.extension(part))?, wanted)
            }
        }
    }

    /// The parts under their numbers. Spark takes a path for a glob, and passes over some names in silence.
    fn linked(&self, job: &Job, extension: impl Fn(usize) -> &'static str) -> Result<Vec<PathBuf>> {
        let (folder, doing) = (job.fresh_path(), "cannot make a link in Spark's storage");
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
        if let Layout::Text(headers) = &self.layout { headers.ending.take() } else { None }
    }

    fn for_spark(&self) -> Option<&Self> {
        Some(self)
    }
}
