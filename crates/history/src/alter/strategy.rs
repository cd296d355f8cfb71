//! A new strategy for a table. All but `overwrite` store the same timeline, so among them only the views change.

use crate::catalog::gaps;
use crate::storage::displaced;
use annals_core::config::Strategy;
use annals_core::error::{Result, counted};
use annals_core::report::RunReport;
use annals_core::sql::Literal;
use annals_core::time;

use crate::catalog::ledger::{self, OBSERVES};
use crate::table::Table;
use crate::timeline::overwrite::forget_past;
use crate::warehouse::Warehouse;

pub fn change(warehouse: &Warehouse, table: &mut Table, to: Strategy, report: &mut RunReport) -> Result<()> {
    match (table.strategy(), to) {
        (from, to) if from == to => return Ok(()),
        (_, Strategy::Overwrite) => drop_past(warehouse, table, report)?,
        (Strategy::Overwrite, _) => start_past(warehouse, table, report)?,
        _ => {}
    }
    if let (Strategy::NewColumn | Strategy::ChangeTable, Some(horizon)) = (to, table.pruned_to) {
        report.warnings.push(format!("a row's first values will be those that it had at {}", time::display(horizon)));
    }
    table.settings.strategy = Some(to);
    if to != Strategy::NewColumn {
        (table.settings.layout, table.settings.max_values) = (None, None);
    }
    Ok(())
}

fn drop_past(warehouse: &Warehouse, table: &mut Table, report: &mut RunReport) -> Result<()> {
    let ended = format!("SELECT version_id FROM {} WHERE NOT superseded", table.closed());
    let lost = warehouse.count(&format!("SELECT count(*) FROM ({ended})"))?;
    let name = table.name.sql();
    warehouse.execute(&format!(
        "UPDATE _annals.retired SET successor = NULL WHERE table_name = {name} AND successor IN ({ended})"
    ))?;
    forget_past(warehouse, table)?;
    displaced::remove(warehouse, table)?;
    table.undoable_run = None;
    report.deleted += lost;
    report.warnings.push(format!(
        "overwrite keeps no past, so it loses {} for good, and no earlier run can be undone",
        counted(lost, "ended version")
    ));
    warehouse.require_purge()
}

/// `overwrite` has forgotten what came before its newest observation, as if that were pruned. After one run, nothing has.
fn start_past(warehouse: &Warehouse, table: &mut Table, report: &mut RunReport) -> Result<()> {
    gaps::record(warehouse, Some(table), None, "it had the strategy overwrite")?;
    let own = format!("table_name = {} AND status IN ('loaded', 'undone') AND {OBSERVES}", table.name.sql());
    let has_forgotten = warehouse.count(&format!("SELECT count(*) FROM _annals.runs WHERE {own}"))? > 1
        || (table.undoable_run.is_none() && table.newest.is_some());
    let Some(horizon) = table.newest.filter(|_| has_forgotten) else { return Ok(()) };
    // A row's values may have been the same for longer, but only from the horizon on is the whole table known.
    warehouse.execute(&format!(
        "DELETE FROM {closed}; DELETE FROM {notes} WHERE kind IN ('seen', 'gone', 'horizon');
         UPDATE _annals.runs SET pruned = true WHERE {in_force}",
        closed = table.closed(),
        notes = table.notes(),
        in_force = ledger::in_force(&table.name)
    ))?;
    table.pruned_to = Some(horizon);
    report.warnings.push(format!("overwrite has kept no past, so its history starts at {}", time::display(horizon)));
    Ok(())
}
