//! Folders for files in the making. One that a killed command has left is cleared by the next command.
//!
//! Its maker holds a lock in each, which ends with the process. So a folder whose lock is free has been abandoned.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::{TempDir, TempPath};

use super::atomic::folder_of;
use crate::error::{OrFail, Result};

const PREFIX: &str = ".annals-";
/// How the name of everything in such a folder starts. A folder that holds anything else is somebody's own.
pub const CONTENT: &str = "fresh";
const LOCK: &str = "fresh.lock";

/// It is gone when it is dropped, and only this user can enter it.
pub struct Scratch {
    folder: TempDir,
    _link: Option<TempPath>,
    _lock: File,
}

impl Scratch {
    /// One from which a file can be renamed to `path`.
    pub fn beside(path: &Path) -> Result<Self> {
        super::location::require_local(path, "that file")?;
        let folder = folder_of(path);
        let made = fs::create_dir_all(folder).and_then(|()| Self::within(folder));
        made.or_fail(format_args!("cannot write in {}", folder.display()))
    }

    /// The process's own under `TMPDIR`. It is shared, since an export may have more parts than a process has locks.
    pub fn temporary() -> io::Result<Arc<Self>> {
        static SHARED: Mutex<Weak<Scratch>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let scratch = shared.upgrade().map_or_else(|| Self::within(&std::env::temp_dir()).map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&scratch);
        Ok(scratch)
    }

    fn within(parent: &Path) -> io::Result<Self> {
        loop {
            let folder = tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)?;
            let path = folder.path().join(LOCK);
            // Where the file system has no locks, nobody can find this one free either.
            let lock = File::create(&path).inspect(|lock| _ = lock.lock());
            // Another command may have cleared the folder before it was locked.
            if folder.path().exists() {
                return Ok(Self { _lock: lock?, _link: None, folder });
            }
        }
    }

    /// Leaves a link beside the warehouse, by which its next command finds the folder wherever that is.
    pub fn known_to(self, warehouse: &Path) -> Self {
        let link = self.path().file_name().map(|name| folder_of(warehouse).join(name));
        // Someone who may only read the warehouse can leave none.
        let link = link.filter(|link| warehouse.is_file() && symlink(self.path(), link).is_ok());
        Self { _link: link.and_then(|link| TempPath::try_from_path(link).ok()), ..self }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A path in it, for a folder that holds one file.
    pub fn file(&self) -> PathBuf {
        self.path().join(CONTENT)
    }
}

/// Clears the abandoned folders that are in `parent`, or that a link there leads to. Returns those that resist.
pub fn sweep(parent: &Path) -> Vec<PathBuf> {
    let is_scratch = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
    let entries = parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let left = entries.filter(|path| is_scratch(path)).filter_map(|path| {
        let folder = path.read_link().unwrap_or_else(|_| path.clone());
        if !is_scratch(&folder) {
            return None;
        }
        let cleared = clear_if_abandoned(&folder);
        if path.is_symlink() && !path.exists() && folder_of(&folder).exists() {
            let _ = fs::remove_file(&path);
        }
        cleared
            .is_err_and(|error| ![io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&error.kind()))
            .then_some(folder)
    });
    left.collect()
}

fn clear_if_abandoned(folder: &Path) -> io::Result<()> {
    let names: Vec<_> = folder.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    if names.is_empty() {
        // This fails if its maker is still at work, and has put the lock there since.
        return fs::remove_dir(folder).or(Ok(()));
    }
    if !names.iter().all(|name| name.to_string_lossy().starts_with(CONTENT)) {
        return Ok(());
    }
    let open_lock = || File::options().read(true).write(true).open(folder.join(LOCK));
    match names.iter().any(|name| name == LOCK).then(open_lock).transpose()? {
        Some(lock) if lock.try_lock().is_err() => Ok(()),
        _held => fs::remove_dir_all(folder),
    }
}
