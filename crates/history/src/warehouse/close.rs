//! Closing the file, which leaves everything in it and no log beside it.

use std::fs::File;
use std::path::Path;

use annals_core::error::Result;

use super::Warehouse;
use super::rollback_journal::RollbackJournal;

impl Warehouse {
    /// Moves what the write-ahead log has into the file.
    pub fn checkpoint(&self) -> Result<()> {
        self.flush()?;
        if self.has_log() {
            self.save_journal()?;
        }
        self.send("CHECKPOINT warehouse")?;
        self.journal.iter().for_each(RollbackJournal::discard);
        Ok(())
    }

    fn has_log(&self) -> bool {
        self.path.with_added_extension("wal").exists()
    }

    /// Leaves the file as dropping would, and the memory to the operating system. That spares a poll a twentieth of
    /// its time. The process must not open the file again.
    pub fn close_for_exit(self, path: &Path) {
        // Only a whole shutdown removes these.
        let has_leftovers = || ["wal", "tmp"].iter().any(|ending| path.with_added_extension(ending).exists());
        let is_in_file = self.claim.is_some();
        if cfg!(unix) && is_in_file && self.checkpoint().is_ok() && !has_leftovers() {
            // DuckDB lives as long as any connection to it.
            std::mem::forget(self.connection.try_clone());
            // Closing any descriptor of a file ends the process's POSIX lock on it.
            drop(File::open(path));
        }
    }
}

impl Drop for Warehouse {
    /// DuckDB would make this checkpoint by itself, without the journal.
    fn drop(&mut self) {
        if self.journal.as_ref().is_some_and(|journal| journal.is_written() || self.has_log())
            && self.checkpoint().is_err()
        {
            // The log keeps every commit, and the next command that writes tries again.
            let _ = self.send("PRAGMA disable_checkpoint_on_shutdown");
        }
    }
}
