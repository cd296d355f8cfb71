//! Files as input.

pub(crate) mod delimited;
mod json;
mod name;
pub(crate) mod parquet;
mod plain;
mod records;
mod xlsx;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use xxhash_rust::xxh3::Xxh3;

pub(crate) use name::time_in_name;
pub(crate) use plain::Plain;

use super::Input;
use crate::config::{Format, Plan};
use crate::error::{Error, Result};

/// In bytes. Past it, a quote or a bracket has most likely been left open.
pub(crate) const LONGEST_ROW: usize = 128 << 20;

pub(crate) fn open(file: &Plain, format: Format, plan: &Plan) -> Result<Box<dyn Input>> {
    if file.path.is_dir() {
        return Err(Error::usage(format!("{} is a folder", file.label))
            .with_hint("name a file. Only the Spark engine (--engine spark) takes a folder of parts for one input"));
    }
    let file = file.unpacked()?;
    Ok(match format {
        Format::Csv | Format::Tsv => Box::new(delimited::Delimited::open(file, plan, delimiters(format))?),
        Format::Json | Format::Jsonl => Box::new(json::Json::open(file, plan, format == Format::Jsonl)?),
        Format::Parquet => Box::new(parquet::Parquet::open(file)?),
        Format::Xlsx => Box::new(xlsx::open(&file, plan)?),
        events => {
            return Err(Error::usage(format!("{events} events are changes, and not a table's rows"))
                .with_hint("use `annals load`"));
        }
    })
}

/// Those that a file of the format may have.
pub(crate) fn delimiters(format: Format) -> &'static [u8] {
    if format == Format::Tsv { b"\t" } else { b",;\t|" }
}

/// The file itself, or a folder's files by name. Those such as `_SUCCESS` and `.part-0.crc` hold no rows.
pub(crate) fn parts(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries: Vec<_> = path.read_dir().and_then(Iterator::collect).map_err(|error| unreadable(path, &error))?;
    if entries.iter().any(|entry| entry.file_name() == "_temporary") {
        return Err(Error::refused(format!("{} is still being written, or its job has failed", path.display()))
            .with_hint("load it once its folder _temporary is gone"));
    }
    let is_part = |entry: &&std::fs::DirEntry| !entry.file_name().to_string_lossy().starts_with(['_', '.']);
    let parts = entries.iter().filter(is_part).map(|entry| entry.path()).sorted().collect_vec();
    if parts.is_empty() || parts.iter().any(|part| part.is_dir()) {
        return Err(Error::usage(format!("{} is a folder that has no files, or has folders", path.display()))
            .with_hint(
                "name a file that exists or, for the Spark engine, a folder of one export's parts with no partitions",
            ));
    }
    Ok(parts)
}

/// A folder's is that of its first part.
pub(crate) fn format_of(path: &Path) -> Result<Format> {
    let path = &parts(path)?[0];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.').unwrap_or_default().1 {
        "csv" | "txt" | "psv" => Ok(Format::Csv),
        "tsv" | "tab" => Ok(Format::Tsv),
        "json" => Ok(Format::Json),
        "jsonl" | "ndjson" => Ok(Format::Jsonl),
        "xlsx" | "xlsm" => Ok(Format::Xlsx),
        "parquet" | "pq" => Ok(Format::Parquet),
        _ => Err(Error::usage(format!("the name {} does not show a format that annals reads", path.display()))
            .with_hint(
                "say which it is with --format: csv, tsv, json, jsonl, parquet, xlsx, or a format of change events",
            )),
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    let cause = format!("cannot read {}: {error}", path.display());
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::IsADirectory => {
            Error::usage(cause).with_hint("name a file that exists")
        }
        _ => Error::failed(cause),
    }
}

/// The file's size and the time of its last write, or a digest of those of a folder's parts.
pub(crate) fn stat(path: &Path) -> Result<String> {
    if path.is_dir() {
        let all: String = parts(path)?.iter().map(|part| stat(part).map(|stat| stat + ",")).try_collect()?;
        return Ok(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(all.as_bytes())));
    }
    let metadata = path.metadata().map_err(|error| unreadable(path, &error))?;
    // A file is opened several times, and each reader of a pipe would get only some of it.
    if !metadata.is_file() {
        return Err(Error::usage(format!("{} is a pipe or a device, and not a file", path.display()))
            .with_hint("send it to stdin and give - as the file, or save it first"));
    }
    let written = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(format!("{}@{}", metadata.len(), written.unwrap_or_default().as_nanos()))
}

pub(crate) fn digest(path: &Path) -> Result<String> {
    let hash = || {
        let (mut file, mut hasher, mut buffer) = (File::open(path)?, Xxh3::new(), vec![0; 256 << 10]);
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(format!("{:032x}", hasher.digest128())),
                filled => hasher.update(&buffer[..filled]),
            }
        }
    };
    hash().map_err(|error| unreadable(path, &error))
}
