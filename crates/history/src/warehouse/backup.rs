//! A copy of the warehouse that holds its rows and none of its free blocks: a backup, or the purged file itself.

use std::path::Path;

use annals_core::error::{Error, Result};
use annals_core::fs::atomic;
use annals_core::fs::scratch::Scratch;
use annals_core::{failpoint, sql};

use super::Warehouse;
use super::open::STORAGE;
use super::replacing::Replacement;

impl Warehouse {
    /// Returns how many rows were copied.
    pub fn back_up(&self, path: &Path) -> Result<u64> {
        atomic::export(path, &self.path, |fresh| self.copy_to(fresh))
    }

    /// In the transaction that erases something. Until the purge is done, each command that writes tries it.
    pub fn require_purge(&self) -> Result<()> {
        self.is_purge_due.set(true);
        self.execute("UPDATE _annals.format SET purge_due = true")
    }

    pub fn is_purge_due(&self) -> bool {
        self.is_purge_due.get()
    }

    /// DuckDB leaves a deleted row's bytes in its blocks, its statistics and its log. So a copy takes the file's place.
    pub fn purge(self) -> Result<()> {
        let scratch = Scratch::beside(&self.path)?;
        self.checkpoint()?;
        self.copy_to(&scratch.file())?;
        failpoint::at("purge-copied");
        Replacement { file: &scratch.file(), path: &self.path.clone() }.take_place_of(Some(self))
    }

    /// The copy is opened again and compared. Returns how many rows it has.
    fn copy_to(&self, path: &Path) -> Result<u64> {
        self.execute(&format!(
            "RESET force_compression; ATTACH {file} AS backup (TYPE duckdb, {STORAGE}); COPY FROM DATABASE warehouse TO backup;
             {purged} CHECKPOINT backup; DETACH backup; ATTACH {file} AS backup (TYPE duckdb, READ_ONLY)",
            file = sql::path(path)?,
            purged = if self.is_purge_due() { "UPDATE backup._annals.format SET purge_due = false;" } else { "" }
        ))?;
        let (original, copy) = (self.contents("warehouse")?, self.contents("backup"));
        self.execute("DETACH backup")?;
        if copy.ok().is_none_or(|copy| copy != original) {
            return Err(Error::failed("the copy does not read back as the warehouse does, so it was not kept")
                .with_hint("check the disk, and try again"));
        }
        Ok(original.iter().map(|content| content.rows).sum())
    }
}
