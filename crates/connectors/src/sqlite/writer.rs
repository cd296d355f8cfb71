//! Tells whether another process is in the middle of writing a SQLite file, without taking any lock.

use std::path::Path;

/// SQLite's write lock is one byte: the reserved byte of the file or, with a write-ahead log, byte 120 of its index.
#[cfg(unix)]
pub(super) fn holder(path: &Path) -> Option<String> {
    use std::collections::BTreeMap;
    use std::fs::File;
    use std::os::unix::fs::MetadataExt;
    use std::sync::{Mutex, PoisonError};

    use rustix::process::{Flock, FlockType, fcntl_getlk};

    // Closing any handle on a file drops all of this process's locks on it, SQLite's among them. So these stay open
    // until the file is deleted.
    static OPEN: Mutex<BTreeMap<(u64, u64), File>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    open.retain(|_, file| file.metadata().is_ok_and(|metadata| metadata.nlink() > 0));

    let path = path.canonicalize().ok()?;
    let mut index = path.clone().into_os_string();
    index.push("-shm");
    [(path, 0x4000_0001), (index.into(), 120)].into_iter().find_map(|(path, start)| {
        let id = path.metadata().map(|metadata| (metadata.dev(), metadata.ino())).ok()?;
        if let std::collections::btree_map::Entry::Vacant(unopened) = open.entry(id) {
            unopened.insert(File::open(&path).ok()?);
        }
        let lock = fcntl_getlk(open.get(&id)?, &Flock { start, length: 1, ..FlockType::ReadLock.into() }).ok()??;
        Some(format!("the open transaction of process {}", lock.pid.map_or(0, |pid| pid.as_raw_nonzero().get())))
    })
}

#[cfg(not(unix))]
pub(super) fn holder(_: &Path) -> Option<String> {
    None
}
