//! The rows that one run, or one stretch of time, added, changed or deleted.

use annals_core::config::{ChangeMode as Mode, Strategy};
use annals_core::error::{Error, Result};
use annals_core::sql::Literal;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::rows::{MARKS, Rows};
use super::{added, require_past};
use crate::catalog::ledger;
use crate::table::{Column, Role, Table};
use crate::warehouse::Warehouse;

/// Which changes are meant.
#[derive(Clone, Copy, Debug)]
pub enum Period {
    /// `None` is the table's last run in force.
    Run(Option<i64>),
    /// After `from` and up to `to`: what turns the table as of the one into the table as of the other.
    Between { from: Option<Time>, to: Option<Time> },
}

/// A deleted row has its last values, and any other its new ones. A changelog is in time order.
pub fn changes(warehouse: Warehouse, name: &str, period: Period, mode: Option<Mode>) -> Result<Rows> {
    let table = Table::named(&warehouse, name)?;
    let (starts, ends) = bounds(&warehouse, &table, period)?;
    let keys = table.keys("v");
    let sql = format!(
        "SELECT v.change AS {change}, {named}, v.changed_at AS {changed_at}, v.marks AS {MARKS} FROM ({parts}) v ORDER BY {order}",
        change = added(&table, "change"),
        changed_at = added(&table, "changed_at"),
        named = table.all_named("v"),
        parts = changelog(&table, &starts, &ends, mode),
        order = if mode.is_some() {
            format!("v.changed_at, {keys}, v.change <> '-U'")
        } else {
            format!("{keys}, v.changed_at")
        }
    );
    Ok(Rows::marked(warehouse, sql).of(&table))
}

/// A query for `change`, the stored columns, `changed_at` and `marks`. The conditions are those of `bounds`.
pub fn changelog(table: &Table, starts: &str, ends: &str, mode: Option<Mode>) -> String {
    let (segments, closed, same_key, all) =
        (table.segments(None), table.closed(), table.same_key("v", "p"), table.all("v"));
    let matters = table.differs("v", "p", Role::is_reported);
    let marks = |mark: char| {
        let of = |column: &Column| format!("if({}, '{mark}', ' ')", column.differs("v", "p"));
        format!("concat('{mark}', {})", table.shown().map(of).join(", "))
    };
    let [new, changed, deleted] = if mode.is_some() { ["+I", "+U", "-D"] } else { ["new", "changed", "deleted"] };
    let mut parts = vec![format!(
        "SELECT if(p.run IS NULL, '{new}', '{changed}') AS change, {all}, v.observed_at AS changed_at, if(p.run IS NULL, '+', {}) AS marks
         FROM {segments} v LEFT JOIN {closed} p ON {same_key} AND p.valid_to = v.observed_at
         WHERE {starts} AND (p.run IS NULL OR {})",
        marks('~'),
        if mode == Some(Mode::Append) { "false" } else { &matters }
    )];
    if mode != Some(Mode::Append) {
        parts.push(format!(
            "SELECT '{deleted}', {all}, v.valid_to, '-'
             FROM {closed} v ANTI JOIN {segments} p ON {same_key} AND p.observed_at = v.valid_to WHERE {ends}"
        ));
    }
    if mode == Some(Mode::Retract) {
        parts.push(format!(
            "SELECT '-U', {}, v.observed_at, {}
             FROM {segments} v JOIN {closed} p ON {same_key} AND p.valid_to = v.observed_at WHERE {starts} AND {matters}",
            table.all("p"),
            marks('-')
        ));
    }
    parts.join(" UNION ALL ")
}

/// Two conditions on a segment `v`: that it starts in the period, and that it ends in it.
fn bounds(warehouse: &Warehouse, table: &Table, period: Period) -> Result<(String, String)> {
    match period {
        Period::Run(run) => {
            let run = run_in_force(warehouse, table, run)?.sql();
            Ok((format!("v.run = {run}"), format!("v.end_run = {run}")))
        }
        Period::Between { from: Some(from), to: Some(to) } if from > to => {
            Err(Error::usage("--from is after --to").with_hint("swap them"))
        }
        Period::Between { from, to } => {
            require_past(table, Some(from.unwrap_or(Time::MIN_UTC)))?;
            let within =
                |time| format!("coalesce({time} > {}, true) AND coalesce({time} <= {}, true)", from.sql(), to.sql());
            Ok((within("v.observed_at"), within("v.valid_to")))
        }
    }
}

fn run_in_force(warehouse: &Warehouse, table: &Table, wanted: Option<i64>) -> Result<Option<i64>> {
    let condition = wanted.map_or_else(|| "true".into(), |run| format!("run = {run}"));
    let found = ledger::last(warehouse, table, &condition)?;
    if let (Some(run), None) = (wanted, &found) {
        return Err(Error::usage(format!("run {run} is not a load of {} that is in force", table.name))
            .with_hint(format!("`annals runs {}` lists its runs", table.name)));
    }
    let (run, pruned) = (found.as_ref().map(|found| found.run), found.is_some_and(|found| found.pruned));
    if pruned || (table.strategy() == Strategy::Overwrite && run != table.undoable_run) {
        require_past(table, Some(Time::MIN_UTC))?;
    }
    Ok(run)
}
