//! The numbered steps that take a warehouse from each format to the next.
//!
//! A writing command migrates the file when it opens it. A dry run migrates within each of its transactions, which it
//! rolls back. A reading command takes the file as it is.

use annals_core::error::Result;
use annals_core::sql::Literal;

use super::Warehouse;

/// The step to format 2, and then the step to each later format.
const MIGRATIONS: [fn(&Warehouse) -> Result<()>; 1] = [to_format_2];

pub const FORMAT_VERSION: u64 = 1 + MIGRATIONS.len() as u64;

impl Warehouse {
    /// Brings the file to the present format, in one transaction, of which `then` is the last step.
    pub fn migrate(&mut self, then: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        if self.format == FORMAT_VERSION {
            return Ok(());
        }
        let from = std::mem::replace(&mut self.format, FORMAT_VERSION);
        let migrated = self.transaction(|| {
            self.apply_migrations(from)?;
            annals_core::failpoint::at("migrating");
            then(self)
        });
        migrated.and(self.read_format())
    }

    /// Applies the steps that follow a format to the transaction that has just begun.
    pub(super) fn apply_migrations(&self, from: u64) -> Result<()> {
        if from == FORMAT_VERSION {
            return Ok(());
        }
        MIGRATIONS[(from as usize).saturating_sub(1)..].iter().try_for_each(|step| step(self))?;
        self.execute(&format!("UPDATE _annals.format SET version = {FORMAT_VERSION}"))
    }
}

fn to_format_2(warehouse: &Warehouse) -> Result<()> {
    warehouse.execute(include_str!("../../../../schemas/migrations/2.sql"))?;
    // Format 1 queued the changes for a table's one sink among its notes.
    let with_sink = "SELECT table_id, settings ->> 'sink', string_agg('c' || column_id, ', ' ORDER BY position)
                     FROM _annals.tables JOIN _annals.stored_columns USING (table_id)
                     WHERE (settings ->> 'sink') IS NOT NULL AND role = 'key' GROUP BY ALL";
    let tables: Vec<(i64, String, String)> = warehouse.rows(with_sink, |row| row.try_into())?;
    tables.iter().try_for_each(|(id, sink, keys)| {
        let queued = format!("FROM _annals.t{id}_notes WHERE kind IN ('+I', '-U', '+U', '-D')");
        warehouse.execute(&format!(
            "CREATE TABLE _annals.t{id}_changes AS
             SELECT row_number() OVER (ORDER BY run, observed_at, {keys}, kind <> '-U') AS sequence,
                    NULL::VARCHAR AS only_for, * RENAME (kind AS change, observed_at AS changed_at) {queued};
             UPDATE _annals.tables SET last_change = (SELECT count(*) {queued}) WHERE table_id = {id};
             INSERT INTO _annals.sink_offsets VALUES ({id}, {}, 0);
             DELETE {queued}",
            sink.sql()
        ))
    })
}
