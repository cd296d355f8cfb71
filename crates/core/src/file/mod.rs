//! Input files, whatever their format: their names, bytes, headers and cells.

pub(crate) mod cells;
pub mod compression;
pub mod header;
pub mod name;
mod plain;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use self::compression::Compression;
use crate::config::Format;
use crate::error::{Error, Result};

pub use plain::Plain;

/// In bytes. Past it, a quote or a bracket has most likely been left open.
pub const LONGEST_ROW: usize = 128 << 20;
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The extensions of files that may hold rows, and that annals cannot read.
const UNREAD: [&str; 16] = [
    "xz", "lz4", "lzo", "br", "snappy", "deflate", "7z", "rar", "tar", "tgz", "xls", "xlsb", "ods", "orc", "xml", "dat",
];

/// One file of an input.
#[derive(Clone)]
pub struct PartFile {
    pub file: Plain,
    pub partition: Partition,
}

impl From<Plain> for PartFile {
    fn from(file: Plain) -> Self {
        Self { file, partition: vec![] }
    }
}

/// By its name or, for a zip archive, by that of its first file.
pub fn format_of(file: &Plain) -> Result<Format> {
    let by_own_name = format_by_name(compression::without_extension(&file.name));
    let by_member = || inner_names(file).first().and_then(|name| format_by_name(name));
    by_member().or(by_own_name).ok_or_else(|| unknown_format(&file.label))
}

/// The names of the files in a zip archive. Any other file has none, and nor has an archive that cannot be read.
pub fn inner_names(file: &Plain) -> Vec<String> {
    let is_archive = is_named_as_archive(file) && matches!(file.compression(), Ok(Some(Compression::Zip)));
    if is_archive { file.members().unwrap_or_default() } else { vec![] }
}

pub fn is_named_as_archive(file: &Plain) -> bool {
    file.name.to_lowercase().ends_with(".zip")
}

pub(crate) fn format_by_name(name: &str) -> Option<Format> {
    Some(match name.rsplit_once('.')?.1.to_lowercase().as_str() {
        "csv" | "txt" | "psv" => Format::Csv,
        "tsv" | "tab" => Format::Tsv,
        "json" => Format::Json,
        "jsonl" | "ndjson" => Format::Jsonl,
        "xlsx" | "xlsm" => Format::Xlsx,
        "parquet" | "pq" => Format::Parquet,
        "arrow" | "arrows" | "feather" | "ipc" => Format::Arrow,
        "avro" => Format::Avro,
        _ => return None,
    })
}

pub(crate) fn unknown_format(label: &str) -> Error {
    Error::refused(format!("the name {label} does not show a format that annals reads")).with_hint(
        "say which it is with --format: csv, tsv, text, json, jsonl, parquet, arrow, avro, xlsx, or a format of change events. \
         It may be compressed with gzip, zstd, bzip2 or zip",
    )
}

/// Whether a file's name shows that it may have rows, if only in a format that annals cannot read. A checksum has none.
pub fn may_hold_rows(name: &str) -> bool {
    let inner = compression::without_extension(name);
    let is_unread = |(_, extension): (&str, &str)| UNREAD.iter().any(|unread| unread.eq_ignore_ascii_case(extension));
    inner != name || format_by_name(name).is_some() || name.rsplit_once('.').is_none_or(is_unread)
}

/// Whether it is a name such as `_SUCCESS`, `.part-0.crc`, or what Excel keeps beside a file that it has open.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.']) || name.starts_with("~$")
}

pub fn unreadable(path: &Path, error: &io::Error) -> Error {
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
pub struct Stat {
    /// Its size and the time of its last write, which a program can set back.
    pub written: String,
    /// The time of its last change of any kind, which no program can.
    pub changed: String,
}

impl Stat {
    /// One that stands for those of several files.
    pub fn of_all(stats: &[Self]) -> Self {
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

pub fn stat(path: &Path) -> Result<Stat> {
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

pub fn digest(path: &Path) -> Result<String> {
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

/// The `name=value` folders of a part's path. A value is `None` for NULL.
pub type Partition = Vec<(String, Option<String>)>;
