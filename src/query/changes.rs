//! The rows that one run, or one stretch of time, added, changed or deleted.

use super::versions::with_past;
use super::{Rows, added};
use crate::config::Strategy;
use crate::error::{Error, Result};
use crate::sql::Literal;
use crate::time::Time;
use crate::warehouse::{Role, Table, Warehouse, ledger};

pub(crate) enum Period {
    /// `None` is the table's last run in force.
    Run(Option<i64>),
    /// After `from` and up to `to`: what turns the table as of the one into the table as of the other.
    Between { from: Option<Time>, to: Option<Time> },
}

/// A deleted row has its last values, and any other its new ones.
pub(crate) fn changes(warehouse: Warehouse, name: &str, period: Period) -> Result<Rows> {
    let table = Table::named(&warehouse, name)?;
    let (starts, ends) = match period {
        Period::Run(run) => {
            let run = run_in_force(&warehouse, &table, run)?.sql();
            (format!("v.run = {run}"), format!("v.end_run = {run}"))
        }
        Period::Between { from: Some(from), to: Some(to) } if from > to => {
            return Err(Error::usage("--from is after --to").with_hint("swap them"));
        }
        Period::Between { from, to } => {
            with_past(&table)?;
            let within =
                |time| format!("coalesce({time} > {}, true) AND coalesce({time} <= {}, true)", from.sql(), to.sql());
            (within("v.observed_at"), within("v.valid_to"))
        }
    };
    let sql = format!(
        "SELECT v.change AS {change}, {named}, v.changed_at AS {changed_at}
         FROM (
             SELECT if(p.run IS NULL, 'new', 'changed') AS change, {all}, v.observed_at AS changed_at
             FROM {segments} v LEFT JOIN {closed} p ON {same_key} AND p.valid_to = v.observed_at
             WHERE {starts} AND (p.run IS NULL OR {matters})
             UNION ALL
             SELECT 'deleted', {all}, v.valid_to
             FROM {closed} v ANTI JOIN {segments} p ON {same_key} AND p.observed_at = v.valid_to
             WHERE {ends}
         ) v
         ORDER BY {keys}, v.changed_at",
        change = added(&table, "change"),
        changed_at = added(&table, "changed_at"),
        named = table.all_named("v"),
        all = table.all("v"),
        segments = table.segments(None),
        closed = table.closed(),
        same_key = table.same_key("v", "p"),
        matters = table.differs("v", "p", |role| role != Role::Stamp),
        keys = table.keys("v")
    );
    Ok(Rows::new(warehouse, sql))
}

fn run_in_force(warehouse: &Warehouse, table: &Table, wanted: Option<i64>) -> Result<Option<i64>> {
    let condition = wanted.map_or_else(|| "true".into(), |run| format!("run = {run}"));
    let found = ledger::last(warehouse, table, &condition)?.map(|found| found.run);
    if let (Some(run), None) = (wanted, found) {
        return Err(Error::usage(format!("run {run} is not a load of {} that is in force", table.name))
            .with_hint(format!("`annals runs {}` lists its runs", table.name)));
    }
    if table.strategy() == Strategy::Overwrite && found != table.undoable_run {
        with_past(table)?;
    }
    Ok(found)
}
