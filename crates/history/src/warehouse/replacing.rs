//! Putting another file in the warehouse's place, while no other process can be using either.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{fs, io};

use annals_core::error::{OrFail, Result};
use annals_core::failpoint;
use annals_core::fs::{atomic, permissions};

use super::Warehouse;
use super::open::{RETRY, busy, identity};
use super::rollback_journal::{RollbackJournal, locked};

pub struct Replacement<'a> {
    /// It is whole, closed, and on the same file system as the warehouse.
    pub file: &'a Path,
    /// The warehouse's, without links.
    pub path: &'a Path,
}

impl Replacement<'_> {
    /// Takes the lock first: for a warehouse that is open only for reading, cannot be opened, or does not exist.
    pub fn wait_and_take_place_of(&self, old: Option<Warehouse>, wait: Duration) -> Result<()> {
        let (started, path) = (Instant::now(), self.path);
        let _lock = loop {
            let before = identity(path);
            match locked(path) {
                Ok(Some(lock)) if identity(path) == before => break Some(lock),
                Ok(_) if started.elapsed() >= wait => return Err(busy(path, "another process")),
                Ok(_) => sleep(RETRY),
                Err(error) if error.kind() == io::ErrorKind::NotFound => break None,
                Err(error) => return Err(error).or_fail(format_args!("cannot write {}", path.display())),
            }
        };
        self.take_place_of(old)
    }

    /// The caller holds the lock on the old file.
    pub(super) fn take_place_of(&self, mut old: Option<Warehouse>) -> Result<()> {
        let Self { file, path } = *self;
        let doing = format!("cannot replace {}", path.display());
        if path.exists() {
            permissions::inherit(file, path)?;
        }
        // Closing the old file must write no log under the name that is then the new one's.
        old.iter().try_for_each(|old| old.execute("PRAGMA disable_checkpoint_on_shutdown"))?;
        // It comes first, since closing any descriptor of a file ends the process's lock on it.
        atomic::sync(file)?;
        let lock = locked(file).or_fail(&doing)?;
        old.iter().flat_map(|old| &old.journal).for_each(RollbackJournal::discard);
        remove_logs(path).or_fail(&doing)?;
        failpoint::at("logs-removed");
        fs::rename(file, path).or_fail(&doing)?;
        failpoint::at("replaced");
        let claim = old.as_mut().and_then(|old| old.claim.take());
        drop((old, lock, claim));
        atomic::sync(atomic::folder_of(path))
    }
}

/// The endings of the rollback journal and of DuckDB's write-ahead logs. The last two exist only during a checkpoint, or
/// its recovery.
const LOGS: [&str; 4] = ["journal", "wal", "wal.checkpoint", "wal.recovery"];

fn remove_logs(path: &Path) -> io::Result<()> {
    let logs = LOGS.into_iter().map(|ending| path.with_added_extension(ending));
    logs.filter(|log| log.exists()).try_for_each(fs::remove_file)?;
    remove_spills(path);
    Ok(())
}

/// Removes the rows that a killed query has spilt. No other process may have the warehouse open.
pub(super) fn remove_spills(path: &Path) {
    let folder = path.with_added_extension("tmp");
    let entries = folder.read_dir().into_iter().flatten().flatten();
    for spill in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("duckdb_temp")) {
        let _ = fs::remove_file(spill.path());
    }
    // It stays if it holds anything else.
    let _ = fs::remove_dir(folder);
}
