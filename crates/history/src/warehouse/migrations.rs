//! The numbered steps that take a warehouse from each format to the next.
//!
//! A writing command migrates the file when it opens it. A dry run migrates within each of its transactions, which it
//! rolls back. A reading command takes the file as it is.

use annals_core::error::Result;

use super::Warehouse;

/// The step to format 2, and then the step to each later format.
const MIGRATIONS: [&str; 1] = [include_str!("../../../../schemas/migrations/2.sql")];

pub const FORMAT_VERSION: u64 = 1 + MIGRATIONS.len() as u64;

impl Warehouse {
    /// Brings the file to the present format, in one transaction.
    pub fn migrate(&mut self) -> Result<()> {
        if self.format < FORMAT_VERSION {
            self.transaction(|| {
                annals_core::failpoint::at("migrating");
                Ok(())
            })?;
            self.read_format()?;
        }
        Ok(())
    }

    /// Applies the steps that the file lacks to the transaction that has just begun.
    pub(super) fn apply_migrations(&self) -> Result<()> {
        if self.format == FORMAT_VERSION {
            return Ok(());
        }
        let steps = MIGRATIONS[(self.format as usize).saturating_sub(1)..].concat();
        self.execute_here(&format!("{steps} UPDATE _annals.format SET version = {FORMAT_VERSION}"))
    }
}
