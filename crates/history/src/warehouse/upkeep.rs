//! How much work a checkpoint does.
//!
//! A night's changes make a small row group in each table. Compressing it and merging it into its neighbour
//! takes a third of the night's time, and the next night would do both again. So they wait for every seventh.

use annals_core::error::Result;

use super::Warehouse;
use crate::table::Table;

const RUNS_BETWEEN_MERGES: u64 = 7;
/// Two thirds of a row group. DuckDB merges three such groups into two, and compresses them then.
const FEW_ROWS: u64 = 81_920;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Upkeep {
    #[default]
    Undecided,
    Deferred,
    /// It stays so, since what a commit leaves in the write-ahead log is checkpointed later.
    Due,
}

impl Warehouse {
    /// Comes before the commit of a run that has changed `rows` rows of a table, which `changing_runs` have changed in all.
    pub fn plan_upkeep(&self, table: &Table, rows: u64, changing_runs: impl FnOnce() -> Result<u64>) -> Result<()> {
        if self.upkeep.get() == Upkeep::Due {
            return Ok(());
        }
        if changing_runs()? % RUNS_BETWEEN_MERGES == 0 {
            self.upkeep.set(Upkeep::Due);
            return self.execute("RESET max_vacuum_tasks; RESET force_compression");
        }
        self.upkeep.set(Upkeep::Deferred);
        if table.is_wide() && rows <= FEW_ROWS {
            self.has_short_segments.set(true);
            self.checkpoint_at_commit();
        }
        let method = if rows <= FEW_ROWS { "uncompressed" } else { "auto" };
        self.execute(&format!("SET max_vacuum_tasks = 0; SET force_compression = '{method}'"))
    }

    /// Comes before the last run on this connection. Closing the file makes a checkpoint anyway, so that run's rows
    /// need not go through the write-ahead log.
    pub fn expect_last_run(&self) {
        self.checkpoint_at_commit();
    }

    /// DuckDB logs a commit of under 100 kB whatever this says.
    fn checkpoint_at_commit(&self) {
        // If an earlier run has broken the warehouse, this one says so in its own report.
        let _ = self.execute("SET checkpoint_threshold = '100KB'");
    }

    /// Comes before a run, whose rows may be many.
    pub(super) fn compress_again(&self) -> Result<()> {
        match self.upkeep.get() {
            Upkeep::Deferred => self.send("RESET force_compression"),
            _ => Ok(()),
        }
    }
}
