//! Compressed files and zip archives, unpacked into plain files. That finds one that was cut off before any row is read.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Read};

use itertools::Itertools;
use zip::ZipArchive;

use super::plain::{Plain, SPOOLING};
use super::{format_by_name, is_hidden};
use crate::error::{Error, OrFail, Result};

pub(super) const EXTENSIONS: [&str; 5] = ["gz", "zst", "zstd", "bz2", "zip"];

/// A file may unpack to so many times its size, or to so many bytes if that is more. Exports stay far below it.
const MOST_EXPANSION: u64 = 200;
const ALWAYS_ALLOWED: u64 = 256 << 20;
/// As much as a header needs.
const BEGINNING: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Zip,
}

impl Compression {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Zip => "zip",
        }
    }
}

impl Plain {
    /// By its first bytes, since stdin has no name. A workbook is a zip archive, and counts as not compressed.
    pub fn compression(&self) -> Result<Option<Compression>> {
        let is_workbook =
            || self.archive().is_ok_and(|archive| archive.index_for_name("[Content_Types].xml").is_some());
        Ok(match self.first_bytes(10)?[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, 0x26, 0x53, 0x59] => Some(Compression::Bzip2),
            [b'P', b'K', 3, 4, ..] if !self.name.to_lowercase().ends_with(".xlsx") && !is_workbook() => {
                Some(Compression::Zip)
            }
            _ => None,
        })
    }

    /// Itself, or the one file that it holds.
    pub fn unpacked(&self) -> Result<Self> {
        self.contents()?.into_iter().exactly_one().map_err(|_| {
            Error::refused(format!("{} holds several files", self.label)).with_hint("unpack it, and load them")
        })
    }

    /// Itself, or the files that it holds.
    pub(crate) fn contents(&self) -> Result<Vec<Self>> {
        let mut allowance = ALWAYS_ALLOWED.max(self.size().unwrap_or(0).saturating_mul(MOST_EXPANSION));
        let Some(compression) = self.compression()? else { return Ok(vec![self.clone()]) };
        if compression != Compression::Zip {
            return Ok(vec![self.spool(compression, self.decoder(compression)?, &mut allowance)?]);
        }
        let (mut archive, names) = (self.archive()?, self.members()?);
        let member = |name: &String| {
            let bytes = archive.by_name(name).map_err(|error| self.damaged(compression, error))?;
            let file = self.spool(compression, bytes, &mut allowance)?;
            let label = if names.len() > 1 { format!("{} ({name})", self.label) } else { self.label.clone() };
            Ok(file.known_as(name, label))
        };
        names.iter().map(member).collect()
    }

    /// With no more unpacked than a header needs. It must be no zip archive.
    pub fn beginning(&self) -> Result<Self> {
        let Some(compression) = self.compression()? else { return Ok(self.clone()) };
        self.spool(compression, self.decoder(compression)?.take(BEGINNING), &mut { BEGINNING })
    }

    /// The names of a zip archive's files: those that show a format, if any does.
    pub(super) fn members(&self) -> Result<Vec<String>> {
        let archive = self.archive()?;
        let names: Vec<_> =
            archive.file_names().try_collect().map_err(|error| self.damaged(Compression::Zip, error))?;
        let files = names.iter().filter(|name| !name.ends_with('/') && !name.split('/').any(is_hidden));
        let mut files = files.map(ToString::to_string).sorted().collect_vec();
        if files.iter().any(|name| format_by_name(name).is_some()) {
            files.retain(|name| crate::file::may_hold_rows(name));
        }
        match files.is_empty() {
            true => Err(Error::refused(format!("{} holds no file", self.label)).with_hint("export it again")),
            false => Ok(files),
        }
    }

    fn archive(&self) -> Result<ZipArchive<BufReader<File>>> {
        ZipArchive::new(BufReader::new(self.open()?)).map_err(|error| self.damaged(Compression::Zip, error))
    }

    /// Each reads on through streams that were joined.
    fn decoder(&self, compression: Compression) -> Result<Box<dyn Read>> {
        let bytes = self.open()?;
        Ok(match compression {
            Compression::Zstd => Box::new(zstd::Decoder::new(bytes).map_err(|error| self.damaged(compression, error))?),
            Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(bytes)),
            _ => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        })
    }

    /// Takes what it writes off the `allowance`.
    fn spool(&self, compression: Compression, mut bytes: impl Read, allowance: &mut u64) -> Result<Self> {
        let mut buffer = vec![0; 256 << 10];
        let spooled = Self::spooled(&self.label, |spool| {
            while let filled @ 1.. = bytes.read(&mut buffer).map_err(|error| self.damaged(compression, error))? {
                *allowance = allowance.checked_sub(filled as u64).ok_or_else(|| self.expands_too_far())?;
                spool.write_all(&buffer[..filled]).or_fail(SPOOLING)?;
            }
            Ok(())
        })?;
        Ok(spooled.known_as(without_extension(&self.name), self.label.clone()))
    }

    fn damaged(&self, compression: Compression, error: impl Display) -> Error {
        Error::refused(format!("{} is not a whole {} file that annals reads ({error})", self.label, compression.name()))
            .with_hint("export or copy it again, or unpack it first")
    }

    fn expands_too_far(&self) -> Error {
        Error::refused(format!(
            "{} unpacks to more than the limit of {MOST_EXPANSION} times its size, and {} MiB",
            self.label,
            ALWAYS_ALLOWED >> 20
        ))
        .with_hint("if it is really that large, unpack it first")
    }
}

/// The name without `.gz` or the like.
pub(super) fn without_extension(name: &str) -> &str {
    let is_compression = |extension: &str| EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension));
    name.rsplit_once('.').filter(|(_, extension)| is_compression(extension)).map_or(name, |(stem, _)| stem)
}
