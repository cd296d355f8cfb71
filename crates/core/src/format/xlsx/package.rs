//! A workbook as a zip archive: its size, and what its reader does not tell.

use std::fmt::Display;
use std::io::{self, BufReader, Read};

use itertools::Itertools;
use regex::bytes::Regex;

use crate::error::{Error, OrFail, Result};
use crate::file::Plain;

/// In bytes.
pub(super) const LARGEST_UNPACKED: u64 = 2 << 30;

pub(super) fn damaged(file: &Plain, error: impl Display) -> Error {
    Error::refused(format!("{} is not a whole xlsx file, or has a password ({error})", file.label))
        .with_hint("save it again as .xlsx, or name its real format with --format")
}

/// A part may hold more than it declares, so each is unpacked as far as that to see.
pub(super) fn check_size(file: &Plain) -> Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file.open()?)).map_err(|error| damaged(file, error))?;
    let declared =
        (0..archive.len()).map(|at| archive.by_index_raw(at).map(|part| part.size())).fold_ok(0, u64::saturating_add);
    if declared.map_err(|error| damaged(file, error))? > LARGEST_UNPACKED {
        return Err(Error::refused(format!(
            "{} unpacks to more than the limit of {} GiB",
            file.label,
            LARGEST_UNPACKED >> 30
        ))
        .with_hint("export it as CSV"));
    }
    for at in 0..archive.len() {
        let part = archive.by_index(at).map_err(|error| damaged(file, error))?;
        let size = part.size();
        if io::copy(&mut part.take(size + 1), &mut io::sink()).map_err(|error| damaged(file, error))? > size {
            return Err(damaged(file, "a part is larger than it says"));
        }
    }
    Ok(())
}

/// Whether the writer has left the formulas for a spreadsheet to calculate when it opens the file.
pub(super) fn awaits_calculation(file: &Plain) -> Result<bool> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file.open()?)).map_err(|error| damaged(file, error))?;
    let mut settings = Vec::new();
    if let Ok(mut part) = archive.by_name("xl/workbook.xml") {
        part.read_to_end(&mut settings).map_err(|error| damaged(file, error))?;
    }
    Ok(Regex::new(r#"fullCalcOnLoad=["'](1|true)"#).or_fail("reading a workbook")?.is_match(&settings))
}
