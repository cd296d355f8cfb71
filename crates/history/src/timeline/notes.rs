//! What a run observed and the segments cannot tell.

use annals_core::error::Result;
use annals_core::input::{Description, PART_SHIFT};
use annals_core::report::RunReport;
use annals_core::sql::{self, Literal};
use itertools::Itertools;

use crate::catalog::ledger;
use crate::compare::Observing;
use crate::table::{Role, Table};
use crate::warehouse::Warehouse;

/// `rows` is a query with the stored columns, `gone`, `observed_at` and `run`.
pub(super) fn keep_observations(warehouse: &Warehouse, table: &Table, rows: &str) -> Result<()> {
    let values = table.columns.iter().map(|column| match column.role {
        Role::Key => column.stored(),
        _ => format!("if(gone, NULL, {0}) AS {0}", column.stored()),
    });
    warehouse.execute(&format!(
        "INSERT INTO {} BY NAME SELECT if(gone, 'gone', 'seen') AS kind, observed_at, run, {} FROM ({rows})",
        table.notes(),
        values.format(", ")
    ))
}

/// Keeps the scope of a partial snapshot, but for the values that only a forgotten key may have had.
pub fn keep_scope(warehouse: &Warehouse, table: &Table, run: i64, observing: Observing) -> Result<()> {
    let is_kept = match table.forgets {
        true => [table.segments(None), "incoming".into()].map(|rows| is_in_scope_of(table, &rows)).join(" OR "),
        false => "true".into(),
    };
    warehouse.execute(&format!(
        "INSERT INTO {} BY NAME SELECT 'scope' AS kind, {} AS observed_at, {run} AS run, * FROM scope v WHERE {is_kept}",
        table.notes(),
        observing.time().sql()
    ))
}

/// A condition: one of `rows` has the scope values of `v`.
pub(super) fn is_in_scope_of(table: &Table, rows: &str) -> String {
    let same = table.scope().map(|column| format!("({} IS NOT DISTINCT FROM {})", column.of("r"), column.of("v")));
    format!("EXISTS (SELECT 1 FROM {rows} r WHERE {})", sql::all(same))
}

/// A key with a good row beside its bad one was read after all.
pub fn release_read_keys(warehouse: &Warehouse, table: &Table, good: &str) -> Result<()> {
    warehouse.execute(&format!(
        "DELETE FROM quarantined q WHERE EXISTS (SELECT 1 FROM {good} i WHERE {})",
        table.same_key("q", "i")
    ))
}

/// Takes out of `rejected` the rows that are kept already, and returns how many.
pub fn drop_known_rejects(warehouse: &Warehouse, table: &Table) -> Result<u64> {
    warehouse.count(&format!(
        "DELETE FROM rejected WHERE record IN (
             SELECT record FROM _annals.rejects WHERE run IN (SELECT run FROM _annals.runs WHERE {}))",
        ledger::in_force(&table.name)
    ))
}

/// Keeps the rejected rows and, of a snapshot, the keys about which it therefore says nothing.
pub fn keep_rejects(
    warehouse: &Warehouse,
    table: &Table,
    report: &RunReport,
    input: &Description,
    observing: Observing,
) -> Result<()> {
    let run = report.run;
    let place = match input.parts() {
        [] => format!("{}, line", report.input.sql()),
        parts => {
            let labels = parts.iter().map(Literal::sql).join(", ");
            format!("[{labels}][(line >> {PART_SHIFT}) + 1], line % {}", 1_u64 << PART_SHIFT)
        }
    };
    warehouse.execute(&format!(
        "INSERT INTO _annals.rejects SELECT {run}, {}, {place}, reason, record FROM rejected ORDER BY line",
        table.name.sql()
    ))?;
    let Observing::Snapshot(at) = observing else { return Ok(()) };
    warehouse.execute(&format!(
        "INSERT INTO {} BY NAME SELECT DISTINCT 'quarantined' AS kind, {} AS observed_at, {run} AS run, * FROM quarantined",
        table.notes(),
        at.sql()
    ))
}
