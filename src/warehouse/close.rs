//! Closing the file at the end of a process, without freeing DuckDB's memory piece by piece.

use std::fs::File;
use std::path::Path;

use super::Warehouse;

impl Warehouse {
    /// Leaves the file as dropping would, and the memory to the operating system. That spares a poll a twentieth of
    /// its time. The process must not open the file again.
    pub(crate) fn close_for_exit(self, path: &Path) {
        // Only a whole shutdown removes these.
        let has_leftovers = || ["wal", "tmp"].iter().any(|ending| path.with_added_extension(ending).exists());
        let is_in_file = self.claim.is_some();
        if cfg!(unix) && is_in_file && self.execute("CHECKPOINT warehouse").is_ok() && !has_leftovers() {
            // DuckDB lives as long as any connection to it.
            std::mem::forget(self.connection.try_clone());
            // Closing any descriptor of a file ends the process's POSIX lock on it.
            drop(File::open(path));
        }
    }
}
