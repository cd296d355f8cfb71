//! Single files that a command reads or writes, whose paths may be URLs. They pass through `TMPDIR`.

use std::path::Path;
use std::sync::Arc;

use annals_core::error::{Error, OrFail, Result};
use annals_core::file::Plain;
use annals_core::fs::location;
use annals_core::fs::scratch::{CONTENT, Scratch};
use tempfile::TempDir;

use super::{Object, Storage, StorageOptions};

/// A local folder for files on their way to a bucket. It is gone when it is dropped.
pub(crate) struct Staging {
    folder: TempDir,
    _within: Arc<Scratch>,
}

impl Staging {
    pub(crate) fn new() -> Result<Self> {
        let within = Scratch::temporary().or_fail("cannot make a temporary folder (TMPDIR names where)")?;
        let folder = TempDir::with_prefix_in(CONTENT, within.path()).or_fail("cannot make a temporary folder")?;
        Ok(Self { folder, _within: within })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// The folder of the object at a URL, and its name.
pub(crate) fn split(url: &str) -> Result<(Storage, &str)> {
    let whole = Storage::open(Path::new(url), &StorageOptions::default())?;
    match url.rsplit_once('/').filter(|(_, name)| !name.is_empty() && !whole.prefix.as_ref().is_empty()) {
        Some((folder, name)) => {
            let prefix = whole.prefix.parent().unwrap_or_default();
            Ok((Storage { prefix, address: folder.into(), ..whole }, name))
        }
        None => Err(Error::usage(format!("{url} is not a file")).with_hint("end the URL with a file's name")),
    }
}

fn find(url: &str) -> Result<(Storage, Option<Object>)> {
    let (folder, name) = split(url)?;
    let object = folder.head(name)?;
    Ok((folder, object))
}

pub fn exists(path: &Path) -> Result<bool> {
    location::url(path).map_or_else(|| Ok(path.symlink_metadata().is_ok()), |url| Ok(find(url)?.1.is_some()))
}

/// The file itself if it is local, and else a copy.
pub fn fetch(path: &Path) -> Result<Plain> {
    let Some(url) = location::url(path) else { return Ok(Plain::at(path)) };
    let (folder, object) = find(url)?;
    let object = object.ok_or_else(|| missing(url))?;
    Plain::downloaded(path, |copy| folder.download(&object, copy))
}

pub(crate) fn missing(url: &str) -> Error {
    Error::usage(format!("cannot read {url}: there is no such object")).with_hint("name a file that exists")
}

/// Lets `write` make a file at a local path. For a URL that is a temporary one of the same name, which is then uploaded.
pub fn write_to<T>(path: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let Some(url) = location::url(path) else { return write(path) };
    let ((folder, name), staging) = (split(url)?, Staging::new()?);
    let local = staging.path().join(name);
    let written = write(&local)?;
    folder.upload(name, &local).map(|()| written)
}
