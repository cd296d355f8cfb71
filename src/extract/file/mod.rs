//! Files as input.

mod cells;
mod chunk;
pub(crate) mod compression;
pub(crate) mod delimited;
pub(crate) mod header;
mod ipc;
pub(crate) mod joined;
mod json;
pub(crate) mod name;
pub(crate) mod parquet;
mod plain;
mod records;
mod splitter;
mod typed;
mod xlsx;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub(crate) use plain::Plain;

use self::compression::Compression;
use self::joined::{Joined, Partition};
use super::Input;
use crate::config::{Format, Plan};
use crate::error::{Error, Result};

/// In bytes. Past it, a quote or a bracket has most likely been left open.
pub(crate) const LONGEST_ROW: usize = 128 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The extensions of files that may hold rows, and that annals cannot read.
const UNREAD: [&str; 17] = [
    "xz", "lz4", "lzo", "br", "snappy", "deflate", "7z", "rar", "tar", "tgz", "xls", "xlsb", "ods", "avro", "orc",
    "xml", "dat",
];

/// One file of an input.
#[derive(Clone)]
pub(crate) struct PartFile {
    pub(crate) file: Plain,
    pub(crate) partition: Partition,
}

impl From<Plain> for PartFile {
    fn from(file: Plain) -> Self {
        Self { file, partition: vec![] }
    }
}

/// Opens files as one input. Without a `format`, each goes by its name.
pub(crate) fn open(label: &str, parts: &[PartFile], format: Option<Format>, plan: &Plan) -> Result<Box<dyn Input>> {
    let (mut inputs, mut is_sparse) = (Vec::new(), true);
    for part in parts {
        for file in part.file.contents()? {
            let format = format.or_else(|| format_by_name(&file.name)).ok_or_else(|| unknown_format(&file.label))?;
            is_sparse &= matches!(format, Format::Json | Format::Jsonl);
            inputs.push((open_one(file, format, plan)?, &part.partition));
        }
    }
    let has_partitions =
        !joined::partition_columns(&parts.iter().map(|part| &part.partition).collect_vec(), plan).is_empty();
    match inputs.pop_if(|_| parts.len() == 1 && !has_partitions) {
        Some((only, _)) if inputs.is_empty() => Ok(only),
        last => Ok(Box::new(Joined::new(label, inputs.into_iter().chain(last).collect(), is_sparse, plan)?)),
    }
}

fn open_one(file: Plain, format: Format, plan: &Plan) -> Result<Box<dyn Input + Send>> {
    Ok(match format {
        Format::Csv | Format::Tsv | Format::Text => Box::new(delimited::Delimited::open(file, format, plan)?),
        Format::Json | Format::Jsonl => Box::new(json::Json::open(file, plan, format == Format::Jsonl)?),
        Format::Parquet => Box::new(parquet::Parquet::open(file)?),
        Format::Arrow => Box::new(ipc::Ipc::open(file)?),
        Format::Xlsx => Box::new(xlsx::Xlsx::open(&file, plan)?),
        events => {
            return Err(Error::usage(format!("{events} events are changes, and not a table's rows"))
                .with_hint("use `annals load`"));
        }
    })
}

/// By its name or, for a zip archive, by that of its first file.
pub(crate) fn format_of(file: &Plain) -> Result<Format> {
    let by_own_name = format_by_name(compression::without_extension(&file.name));
    let by_member = || inner_names(file).first().and_then(|name| format_by_name(name));
    by_member().or(by_own_name).ok_or_else(|| unknown_format(&file.label))
}

/// The names of the files in a zip archive. Any other file has none, and nor has an archive that cannot be read.
pub(crate) fn inner_names(file: &Plain) -> Vec<String> {
    let is_archive =
        file.name.to_lowercase().ends_with(".zip") && matches!(file.compression(), Ok(Some(Compression::Zip)));
    if is_archive { file.members().unwrap_or_default() } else { vec![] }
}

fn format_by_name(name: &str) -> Option<Format> {
    Some(match name.rsplit_once('.')?.1.to_lowercase().as_str() {
        "csv" | "txt" | "psv" => Format::Csv,
        "tsv" | "tab" => Format::Tsv,
        "json" => Format::Json,
        "jsonl" | "ndjson" => Format::Jsonl,
        "xlsx" | "xlsm" => Format::Xlsx,
        "parquet" | "pq" => Format::Parquet,
        "arrow" | "arrows" | "feather" | "ipc" => Format::Arrow,
        _ => return None,
    })
}

fn unknown_format(label: &str) -> Error {
    Error::refused(format!("the name {label} does not show a format that annals reads")).with_hint(
        "say which it is with --format: csv, tsv, text, json, jsonl, parquet, arrow, xlsx, or a format of change events. \
         It may be compressed with gzip, zstd, bzip2 or zip",
    )
}

/// Whether a file's name shows that it may have rows, if only in a format that annals cannot read. A checksum has none.
pub(crate) fn may_hold_rows(name: &str) -> bool {
    let inner = compression::without_extension(name);
    let is_unread = |(_, extension): (&str, &str)| UNREAD.iter().any(|unread| unread.eq_ignore_ascii_case(extension));
    inner != name || format_by_name(name).is_some() || name.rsplit_once('.').is_none_or(is_unread)
}

/// Whether it is a name such as `_SUCCESS`, `.part-0.crc`, or what Excel keeps beside a file that it has open.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.']) || name.starts_with("~$")
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Error {
    let cause = format!("cannot read {}: {error}", path.display());
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::IsADirectory => {
            Error::usage(cause).with_hint("name a file that exists")
        }
        _ => Error::failed(cause),
    }
}

/// What the file system tells of a file without reading it.
#[derive(Clone, PartialEq)]
pub(crate) struct Stat {
    /// Its size and the time of its last write, which a program can set back.
    pub(crate) written: String,
    /// The time of its last change of any kind, which no program can.
    pub(crate) changed: String,
}

impl Stat {
    /// One that stands for those of several files.
    pub(crate) fn of_all(stats: &[Self]) -> Self {
        let digest = |all: String| format!("{:032x}", xxh3_128(all.as_bytes()));
        Self {
            written: digest(stats.iter().map(|stat| format!("{},", stat.written)).join("")),
            changed: digest(stats.iter().map(|stat| &stat.changed).join(",")),
        }
    }
}

impl fmt::Display for Stat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.written, self.changed)
    }
}

pub(crate) fn stat(path: &Path) -> Result<Stat> {
    let metadata = path.metadata().map_err(|error| unreadable(path, &error))?;
    // A file is opened several times, and each reader of a pipe would get only some of it.
    if !metadata.is_file() {
        return Err(Error::usage(format!("{} is a pipe or a device, and not a file", path.display()))
            .with_hint("send it to stdin and give - as the file, or save it first"));
    }
    let written = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(Stat {
        written: format!("{}@{}", metadata.len(), written.unwrap_or_default().as_nanos()),
        changed: format!("{}.{:09}", metadata.ctime(), metadata.ctime_nsec()),
    })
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
