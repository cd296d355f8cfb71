//! The load times of which the warehouse cannot say what it held.

use annals_core::error::{Error, Result};
use annals_core::sql::Literal;
use annals_core::value::time::{self, Time};

use crate::table::Table;
use crate::warehouse::{Warehouse, time_at};

/// Records one that ends now. Without a table it is of all, and without a start it reaches back for ever.
pub fn record(warehouse: &Warehouse, table: Option<&Table>, starts_at: Option<Time>, reason: &str) -> Result<()> {
    warehouse.execute(&format!(
        "INSERT INTO _annals.gaps VALUES ({}, coalesce({}, TIMESTAMPTZ '-infinity'), {}, {})",
        table.map(|table| table.id).sql(),
        starts_at.sql(),
        time::now().sql(),
        reason.sql()
    ))
}

/// From when on a backup does not tell what the warehouse held. `None` if it has every run of `present`, which is not
/// given if it cannot be read.
pub fn start_after_backup(backup: &Warehouse, present: Option<&Warehouse>) -> Result<Option<Time>> {
    let last =
        backup.one("SELECT epoch_us(max(finished_at)) FROM _annals.runs", |row| time_at(row, 0))?.unwrap_or_default();
    let later = format!(
        "SELECT epoch_us(greatest(min(started_at), {0})) FROM _annals.runs WHERE finished_at > {0} HAVING count(*) > 0",
        last.sql()
    );
    let found = present.and_then(|present| present.first(&later, |row| time_at(row, 0)).ok());
    Ok(found.map_or(Some(last), Option::flatten).map(|start| start + time::TICK))
}

/// A query for the reason why a table has no answer for the time in the expression `at`. It is NULL if it has one.
pub(crate) fn refusal(table: &Table, at: &str) -> String {
    format!(
        "SELECT {} || strftime(make_timestamp(epoch_us(max(ends_at))), '%Y-%m-%d %H:%M:%S.%f UTC') || ', ' || arg_max(reason, ends_at)
         FROM _annals.gaps WHERE coalesce(table_id = {}, true) AND starts_at <= {at} AND {at} < ends_at",
        format!("what {} held then is not kept: until ", table.name).sql(),
        table.id
    )
}

pub(crate) fn refuse(warehouse: &Warehouse, table: &Table, at: Time) -> Result<()> {
    if warehouse.format < 2 {
        return Err(Error::usage("the warehouse is in format 1, which does not keep what it held earlier")
            .with_hint("it does from the next command that writes to it"));
    }
    let refusal: Option<String> = warehouse.one(&refusal(table, &at.sql()), |row| row.get(0))?;
    refusal.map_or(Ok(()), |cause| Err(Error::usage(cause).with_hint("ask about that time or a later one")))
}
