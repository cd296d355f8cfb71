//! Writing a file so that nobody meets half of it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::permissions::Readers;
use super::scratch::{self, Scratch};
use crate::error::{Error, OrFail, Result};

/// `write` is given another path. What it leaves there takes the place of `path`, and is no more readable than that was.
pub fn replace<T>(path: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    export(path, Path::new(""), write)
}

/// The same for a file that is made from a warehouse, which nobody may read who cannot read that.
pub fn export<T>(path: &Path, warehouse: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let path = &resolved(path);
    if path.exists() && !path.is_file() {
        return Err(Error::usage(format!("{} is not a file", path.display())).with_hint("name a file to write"));
    }
    scratch::sweep(folder_of(path));
    let scratch = Scratch::beside(path)?.known_to(warehouse);
    let written = write(&scratch.file())?;
    crate::failpoint::at("written-aside");
    [warehouse, path].into_iter().try_for_each(|model| Readers::of(model).confine(&scratch.file()))?;
    rename(&scratch.file(), path).map(|()| written)
}

/// Returns once the file is on the disk under its new name.
fn rename(file: &Path, to: &Path) -> Result<()> {
    sync(file)?;
    fs::rename(file, to).or_fail(format_args!("cannot write {}", to.display()))?;
    sync(folder_of(to))
}

/// Waits until a file, or a folder's list of entries, is on the disk.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).or_fail(format_args!("cannot write {}", path.display()))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The path without links, or as it is if it leads to nothing yet.
pub fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
