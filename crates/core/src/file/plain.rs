//! An input as a plain file that can be read more than once, and the name that messages give it.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tempfile::{NamedTempFile, TempPath};

use super::unreadable;
use crate::error::{Error, OrFail, Result};
use crate::fs::scratch::{self, Scratch};

const STDIN: &str = "stdin";
pub(super) const SPOOLING: &str = "cannot write a temporary file (TMPDIR names the folder)";

#[derive(Clone)]
pub struct Plain {
    pub path: PathBuf,
    pub label: String,
    /// The file name that shows its format.
    pub(crate) name: String,
    /// Keeps a temporary file for as long as it may be read.
    spool: Option<Arc<(TempPath, Arc<Scratch>)>>,
}

impl Plain {
    pub fn at(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        Self { path: path.into(), label: path.display().to_string(), name, spool: None }
    }

    /// A temporary file, filled by `write`.
    pub fn spooled(label: &str, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let folder = Scratch::temporary().or_fail(SPOOLING)?;
        let mut spool =
            BufWriter::new(NamedTempFile::with_prefix_in(scratch::CONTENT, folder.path()).or_fail(SPOOLING)?);
        write(&mut spool)?;
        let path = spool.into_inner().or_fail(SPOOLING)?.into_temp_path();
        Ok(Self {
            path: path.to_path_buf(),
            label: label.into(),
            name: String::new(),
            spool: Some(Arc::new((path, folder))),
        })
    }

    /// A temporary copy of the object at a URL, which keeps the object's name.
    pub fn downloaded(url: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let Self { name, label, .. } = Self::at(url);
        Self::spooled(&label, write).map(|file| Self { name, ..file })
    }

    pub fn stdin() -> Result<Self> {
        let copy = |spool: &mut dyn Write| io::copy(&mut io::stdin(), spool).map(drop).or_fail("cannot keep stdin");
        Self::spooled(STDIN, copy).map(|file| Self { name: "stdin.csv".into(), ..file })
    }

    pub fn is_stdin(&self) -> bool {
        self.spool.is_some() && self.label == STDIN
    }

    pub(super) fn known_as(self, name: &str, label: String) -> Self {
        Self { name: name.into(), label, ..self }
    }

    /// Fewer if the file is shorter.
    pub(crate) fn first_bytes(&self, count: usize) -> Result<Vec<u8>> {
        self.bytes_at(0, count)
    }

    pub fn last_bytes(&self, count: usize) -> Result<Vec<u8>> {
        self.bytes_at(self.size().unwrap_or(0).saturating_sub(count as u64), count)
    }

    fn bytes_at(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
        let (mut file, mut bytes) = (self.open()?, Vec::new());
        let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.take(count as u64).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| self.unreadable(&error))
    }

    pub fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| self.unreadable(&error))
    }

    /// Its bytes as UTF-8. Without an encoding or a byte-order mark, they are passed on unchecked.
    pub fn text(&self, encoding: Option<&'static Encoding>) -> Result<impl io::BufRead + Send + use<>> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text =
            decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(self.open()?);
        Ok(io::BufReader::with_capacity(256 << 10, text))
    }

    pub fn unreadable(&self, error: &io::Error) -> Error {
        unreadable(Path::new(&self.label), error)
    }

    pub fn size(&self) -> Option<u64> {
        self.path.metadata().ok().map(|metadata| metadata.len())
    }

    pub fn not_utf8(&self, line: i64) -> Error {
        Error::refused(format!("{}, line {line}: the text is not UTF-8", self.label))
            .with_hint("name its encoding, such as windows-1252 or --encoding gbk (encoding = \"gbk\")")
    }

    pub fn too_long(&self, line: i64) -> Error {
        Error::refused(format!(
            "{}: the row on line {line} is over the limit of {} MiB",
            self.label,
            crate::file::LONGEST_ROW >> 20
        ))
        .with_hint("look for a stray quote or bracket there, or for the wrong format")
    }
}
