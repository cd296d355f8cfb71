//! `forget` and `prune`: the two jobs that cannot be undone.

use super::ingest::finish;
use super::verify::Progress;
use super::{Annals, engine};
use crate::config::{Engine, Sibling, Strategy, not_on_spark};
use crate::error::{Error, Result};
use crate::load::erase::{erase_key, erase_past};
use crate::report::RunReport;
use crate::time::{self, Time};
use crate::warehouse::ledger::{self, Entry, Kind};
use crate::warehouse::typed_key::TypedKey;
use crate::warehouse::{Table, Warehouse, forgotten, position, statements};

impl Annals {
    /// Erases a key, and keeps it from being loaded again. With `lift`, lets it be loaded again.
    /// The report counts its versions as `deleted`, and its bad rows as `rejected`.
    pub(crate) fn forget(&self, name: &str, values: &[String], lift: bool, dry_run: bool) -> Result<RunReport> {
        let warehouse = self.existing(dry_run)?;
        let report = warehouse.amend(dry_run, || {
            if !lift {
                let table = Sibling::new(name, &self.config.table(name)?.unwrap_or_default());
                statements::withhold(&warehouse, &table.name, &table.in_source)?;
            }
            forget(&warehouse, name, values, lift)
        })?;
        if !dry_run {
            // The write-ahead log may hold the key's rows too.
            warehouse.execute("CHECKPOINT warehouse")?;
            self.publish_everywhere(&warehouse)?;
        }
        Ok(report.rehearsed_if(dry_run))
    }

    /// Drops the versions that had ended by `before`. No names means every table that can be pruned.
    pub(crate) fn prune(&self, names: &[String], before: Time, dry_run: bool) -> Result<Vec<RunReport>> {
        let warehouse = self.existing(dry_run)?;
        let (tables, others): (Vec<_>, Vec<_>) = Table::chosen(&warehouse, names)?
            .into_iter()
            .partition(|table| matches!(table.strategy(), Strategy::NewRow | Strategy::HistoryTable));
        if let Some(other) = others.first().filter(|_| !names.is_empty() || tables.is_empty()) {
            return Err(Error::usage(format!(
                "{}: the {} strategy has no old versions to drop",
                other.name,
                other.strategy()
            ))
            .with_hint("prune is for new-row and history-table"));
        }
        let each = |table| prune(&warehouse, table, before).map(|report| report.rehearsed_if(dry_run));
        let reports = warehouse.amend(dry_run, || tables.iter().map(each).collect())?;
        tables.iter().try_for_each(|table| engine::tidy(&warehouse, &table.name))?;
        self.publish_amendment(&warehouse, dry_run).map(|()| reports)
    }
}

fn forget(warehouse: &Warehouse, name: &str, values: &[String], lift: bool) -> Result<RunReport> {
    let before = Table::named(warehouse, name)?;
    if before.engine() == Engine::Spark {
        return Err(not_on_spark("forget").about(&before.name));
    }
    let (entry, key) = (Entry::new(Kind::Forget), TypedKey::new(&before, values)?);
    let typed = format!("SELECT {} FROM {}", forgotten::digest(&before), key.row());
    let digest: String = warehouse.first(&typed, |row| row.get(0))?.ok_or_else(|| {
        Error::usage(format!("{}: {} cannot be a key of it", before.name, values.join(", ")))
            .with_hint("write each value as `annals show` does")
    })?;
    // The ledger must not name the key.
    let mut report = start(warehouse, &before, if lift { "a lifted key" } else { "a key" }.into())?;
    let listed = format!("DELETE FROM _annals.forgotten WHERE table_id = {} AND digest = '{digest}'", before.id);
    match (lift, warehouse.count(&listed)? > 0) {
        (true, false) => {
            return Err(Error::usage(format!("{}: the key {} is not forgotten", before.name, values.join(", "))));
        }
        (true, true) => position::forget(warehouse, &before.name)?,
        (false, again) => {
            warehouse.execute(&format!("INSERT INTO _annals.forgotten VALUES ({}, '{digest}')", before.id))?;
            Progress::forget_key(warehouse, &before.name, values)?;
            (report.deleted, report.rejected) = erase_key(warehouse, &before, &key.condition(), report.run)?;
            if report.deleted + report.rejected == 0 && !again {
                report.warnings.push("it has never had that key, and will not load it".into());
            }
        }
    }
    finish(warehouse, &mut Table { forgets: true, ..before.clone() }, Some(&before), &mut report)?;
    ledger::record(warehouse, &entry, &report).map(|()| report)
}

fn prune(warehouse: &Warehouse, before: &Table, time: Time) -> Result<RunReport> {
    let (entry, mut table) = (Entry::new(Kind::Prune), before.clone());
    let mut report = start(warehouse, before, format!("before {}", time::display(time)))?;
    engine::enter(warehouse, before)?;
    // Nothing ends after the newest observation, and a later horizon would turn away the next load.
    table.pruned_to = table.pruned_to.max(table.newest.min(Some(time)));
    report.as_of = table.pruned_to;
    report.deleted = table.pruned_to.map_or(Ok(0), |horizon| erase_past(warehouse, before, horizon))?;
    finish(warehouse, &mut table, Some(before), &mut report)?;
    ledger::record(warehouse, &entry, &report).map(|()| report)
}

fn start(warehouse: &Warehouse, table: &Table, input: String) -> Result<RunReport> {
    Ok(RunReport { run: ledger::next_run(warehouse)?, table: table.name.clone(), input, ..RunReport::default() })
}
