//! Writing a file so that nobody meets half of it.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

use crate::error::{Error, OrFail, Result};

/// A folder that is gone when it is dropped, and from which a file can be renamed to `path`.
pub(crate) fn folder_beside(path: &Path) -> Result<TempDir> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().prefix(".annals-").tempdir_in(folder))
        .or_fail(format_args!("cannot write in {}", folder.display()))
}

/// `write` is given another path. What it leaves there takes the place of `path`.
pub(crate) fn replace<T>(path: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.exists() && !path.is_file() {
        return Err(Error::usage(format!("{} is not a file", path.display())).with_hint("name a file to write"));
    }
    let aside = folder_beside(path)?;
    let fresh = aside.path().join("fresh");
    let written = write(&fresh)?;
    sync(&fresh)?;
    fs::rename(fresh, path).or_fail(format_args!("cannot write {}", path.display()))?;
    sync(folder_of(path)).map(|()| written)
}

/// Waits until a file, or a folder's list of entries, is on the disk.
pub(crate) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).or_fail(format_args!("cannot write {}", path.display()))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
