//! Transactions on the warehouse.

use std::fs;
use std::path::PathBuf;

use annals_core::error::Result;
use annals_core::failpoint;
use annals_core::fs::permissions::Readers;
use itertools::Itertools;

use super::Warehouse;

/// An open transaction. Dropping it rolls it back.
#[must_use]
pub struct Transaction<'a> {
    warehouse: &'a Warehouse,
    is_open: bool,
}

impl Warehouse {
    pub fn begin(&self) -> Result<Transaction<'_>> {
        self.compress_again()?;
        self.send("BEGIN")?;
        self.write_buffer.borrow_mut().begin();
        let transaction = Transaction { warehouse: self, is_open: true };
        self.apply_migrations(self.format).map(|()| transaction)
    }

    /// Commits `work` if it succeeds.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.amend(false, work)
    }

    /// Commits `work` if it succeeds and this is no dry run.
    pub fn amend<T>(&self, dry_run: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = self.begin()?;
        let done = work()?;
        if dry_run { Ok(done) } else { transaction.commit().map(|()| done) }
    }

    /// Has a folder removed unless the open transaction commits.
    pub fn remove_on_rollback(&self, folder: PathBuf) {
        self.uncommitted_folders.borrow_mut().push(folder);
    }
}

impl Transaction<'_> {
    /// Returns once all that it has done is on the disk.
    pub fn commit(self) -> Result<()> {
        self.warehouse.flush()?;
        self.end()
    }

    /// The same, unless all that `run` has done is to add rows to the catalog. Those then wait for a group commit with
    /// later runs, so the caller must see to `Warehouse::flush` before it tells anyone that `run` is stored.
    pub fn commit_in_group(self, run: i64) -> Result<()> {
        let is_waiting = self.warehouse.write_buffer.borrow_mut().postpone(run);
        if is_waiting { self.end() } else { self.commit() }
    }

    fn end(mut self) -> Result<()> {
        let warehouse = self.warehouse;
        warehouse.write_buffer.borrow_mut().end();
        let names = warehouse.temporary_tables.take().into_iter().unique();
        let drops: String = names.map(|name| format!("DROP TABLE temp.{name}; ")).collect();
        warehouse.save_journal()?;
        // They are kept from here on, since a commit that seems to fail may yet have reached the disk.
        warehouse.uncommitted_folders.take();
        failpoint::at("before-commit");
        warehouse.commit_with(&format!("{drops}COMMIT"))?;
        self.is_open = false;
        // DuckDB gives its log the process's group and umask. Most commits leave none.
        let _ = Readers::of(&warehouse.path).confine(&warehouse.path.with_added_extension("wal"));
        failpoint::at("after-commit");
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let Self { warehouse, is_open: true } = *self else { return };
        warehouse.temporary_tables.take();
        warehouse.last_run.take();
        warehouse.has_short_segments.take();
        warehouse.write_buffer.borrow_mut().end();
        for folder in warehouse.uncommitted_folders.take() {
            // The table's next run removes what is left.
            let _ = fs::remove_dir_all(folder);
        }
        // A commit that failed has ended the transaction already, and nothing else can be done about an error here.
        let _ = warehouse.send("ROLLBACK");
        let _ = warehouse.execute("RESET preserve_insertion_order");
        let _ = (warehouse.lend_memory(0), warehouse.use_all_threads());
    }
}
