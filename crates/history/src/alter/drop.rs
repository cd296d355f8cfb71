//! Erasing a whole table.

use crate::storage::displaced;
use annals_core::config::EngineKind;
use annals_core::error::{Result, counted};
use annals_core::report::RunReport;
use annals_core::source::run::RunKind;
use annals_core::sql::Literal;

use super::names::BY_NAME;
use super::note_dropped;
use crate::catalog::forgotten::Forgotten;
use crate::catalog::ledger::{self, RunRecord};
use crate::feed::change_table;
use crate::feed::outbox::{self, Ending, end_shape};
use crate::table::Table;
use crate::timeline::erase::erase_traces;
use crate::views;
use crate::warehouse::Warehouse;

/// `from` is its name in the source. The report counts its live rows as `read`, its versions as `deleted`, and its bad
/// rows as `rejected`. A name whose runs were all refused can be dropped too.
pub fn drop_table(warehouse: &Warehouse, name: &str, from: &str) -> Result<RunReport> {
    let own = format!("lower(table_name) = lower({})", name.trim().sql());
    let is_listed = format!("SELECT count(*) FROM _annals.runs WHERE {own} AND status IN ('refused', 'failed')");
    let table = match Table::find(warehouse, name)? {
        None if warehouse.count(&is_listed)? > 0 => None,
        _ => Some(Table::named(warehouse, name)?),
    };
    let name = table.as_ref().map_or(name.trim(), |table| &table.name);
    let mut report = RunReport {
        run: ledger::next_run(warehouse)?,
        table: name.into(),
        input: "the table".into(),
        ..RunReport::default()
    };
    report.rejected = warehouse.count(&format!("SELECT count(*) FROM _annals.rejects WHERE {own}"))?;
    if let Some(table) = &table {
        drop_storage(warehouse, table.clone(), &mut report)?;
    }
    BY_NAME.iter().try_for_each(|name| warehouse.execute(&format!("DELETE FROM _annals.{name} WHERE {own}")))?;
    // The runs stay, so that no number is given twice.
    warehouse.execute(&format!(
        "UPDATE _annals.runs SET status = 'dropped', error = NULL, file_name = NULL, file_stat = NULL, file_digest = NULL WHERE {own}"
    ))?;
    erase_traces(warehouse, name, from, report.run)?;
    ledger::record(warehouse, &RunRecord::new(RunKind::Drop), &report).map(|()| report)
}

fn drop_storage(warehouse: &Warehouse, mut table: Table, report: &mut RunReport) -> Result<()> {
    let sql = format!(
        "SELECT count(*), count(*) + (SELECT count(*) FROM {} WHERE NOT superseded) FROM {}",
        table.closed(),
        table.open()
    );
    // Spark's files may be gone already, after a `drop` that was killed.
    if warehouse.read_files_of(&table).is_ok() {
        (report.read, report.deleted) = warehouse.one(&sql, |row| row.try_into())?;
    }
    report.warnings.extend(outbox::discard(warehouse, &table)?);
    if !table.settings.sinks().is_empty() {
        report
            .warnings
            .push(format!("the topic {} gets a delete for each row, and keeps what it was sent before", table.topic()));
    }
    if let erased @ [_, ..] = &table.left_out.erased[..] {
        let columns = counted(erased.len() as u64, "dropped column");
        report.warnings.push(format!("a new table of its name would load its {columns} again: {}", erased.join(", ")));
    }
    end_shape(warehouse, &mut table, Ending::Erase)?;
    change_table::remove(warehouse, &mut table)?;
    displaced::remove(warehouse, &mut table)?;
    Forgotten::keep_past_key(warehouse, &table)?;
    note_dropped(warehouse, &table, views::names(&table))?;
    views::drop_all(warehouse, &table)?;
    let kind = if table.engine() == EngineKind::Spark { "VIEW" } else { "TABLE" };
    table.storage().iter().try_for_each(|relation| warehouse.execute(&format!("DROP {kind} {relation}")))?;
    ["stored_columns", "run_columns", "delivered", "tables"]
        .iter()
        .try_for_each(|name| warehouse.execute(&format!("DELETE FROM _annals.{name} WHERE table_id = {}", table.id)))
}
