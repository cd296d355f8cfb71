//! What a run observed and the segments cannot tell.

use annals_core::error::Result;
use annals_core::input::{Description, PART_SHIFT};
use annals_core::report::RunReport;
use annals_core::source::run::Observing;
use annals_core::sql::{self, Literal};
use itertools::Itertools;

use crate::catalog::ledger;
use crate::engine::Engine;
use crate::table::relation::{INCOMING, QUARANTINED, REJECTED, Relation};
use crate::table::{Role, Table};
use crate::warehouse::Warehouse;

/// `rows` is a query with the stored columns, `gone`, `observed_at` and `run`.
pub(super) fn keep_observations(engine: &dyn Engine, table: &Table, rows: &str) -> Result<()> {
    let values = table.columns.iter().map(|column| match column.role {
        Role::Key => column.stored(),
        _ => format!("if(gone, NULL, {0}) AS {0}", column.stored()),
    });
    let values = values.format(", ").to_string();
    engine.insert(table.notes(), &|_| {
        format!("SELECT if(gone, 'gone', 'seen') AS kind, observed_at, run, {values} FROM ({rows})")
    })
}

/// Keeps the scope of a partial snapshot, but for the values that only a forgotten key may have had.
pub(crate) fn keep_scope(engine: &dyn Engine, table: &Table, run: i64, observing: Observing) -> Result<()> {
    engine.insert(table.notes(), &|dialect| {
        let is_kept = match table.forgets {
            true => [table.segments_in(dialect, None), INCOMING.to_string()]
                .map(|rows| is_in_scope_of(table, &rows))
                .join(" OR "),
            false => "true".into(),
        };
        let at = dialect.time(observing.time());
        format!("SELECT 'scope' AS kind, {at} AS observed_at, {run} AS run, * FROM scope v WHERE {is_kept}")
    })
}

/// A condition: one of `rows` has the scope values of `v`.
pub(super) fn is_in_scope_of(table: &Table, rows: &str) -> String {
    let same = table.scope().map(|column| format!("({} IS NOT DISTINCT FROM {})", column.of("r"), column.of("v")));
    format!("EXISTS (SELECT 1 FROM {rows} r WHERE {})", sql::all(same))
}

/// A key with a good row beside its bad one was read after all.
pub(crate) fn release_read_keys(engine: &dyn Engine, table: &Table, good: Relation) -> Result<()> {
    engine.delete(QUARANTINED, &|_| format!("EXISTS (SELECT 1 FROM {good} i WHERE {})", table.same_key("d", "i")))
}

/// Keeps the rejected rows and, of a snapshot, the keys about which it therefore says nothing.
pub(crate) fn keep_rejects(
    engine: &dyn Engine,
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
    let name = table.name.sql();
    let keep = format!(
        "INSERT INTO _annals.rejects SELECT {run}, {name}, {place}, reason, record FROM rejected ORDER BY line"
    );
    engine.exposing(&[REJECTED], || engine.warehouse().execute(&keep))?;
    let Observing::Snapshot(at) = observing else { return Ok(()) };
    engine.insert(table.notes(), &|dialect| {
        format!(
            "SELECT DISTINCT 'quarantined' AS kind, {} AS observed_at, {run} AS run, * FROM quarantined",
            dialect.time(at)
        )
    })
}

/// Takes out of `rejected` the rows that are kept already, and returns how many.
pub(crate) fn drop_known_rejects(warehouse: &Warehouse, table: &Table) -> Result<u64> {
    warehouse.count(&format!(
        "DELETE FROM rejected WHERE record IN (
             SELECT record FROM _annals.rejects WHERE run IN (SELECT run FROM _annals.runs WHERE {}))",
        ledger::in_force(&table.name)
    ))
}
