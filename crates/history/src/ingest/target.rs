//! The table that a run loads into, and the settings that hold for it.

use annals_core::config::{EngineKind, Plan, Settings, same_name};
use annals_core::error::{Error, Result};
use annals_core::input::Description;
use annals_core::source::SourceTable;
use annals_core::source::catalog::{StoredTable, TableState};
use itertools::Itertools;

use super::attempt::Attempt;
use crate::catalog::columns::History;
use crate::import::matching_name;
use crate::store::Store;
use crate::table::Table;
use crate::warehouse::Warehouse;

/// The table that a run loads into, and the settings that hold for it.
pub struct Target {
    pub plan: Plan,
    pub stored: Option<Table>,
    /// If it has been read already, for a run that comes after all others.
    pub history: Option<History>,
}

impl Target {
    pub(super) fn state(&self) -> TableState {
        let stored = self.stored.as_ref().map(|table| StoredTable {
            id: table.id,
            newest: table.newest,
            last_run: table.undoable_run,
            columns: table.columns.iter().map(|column| (column.name.clone(), column.column_type)).collect(),
            source_columns: table.source_columns.clone(),
        });
        TableState { plan: self.plan.clone(), stored }
    }

    /// Takes the table as an attempt has left it.
    pub(super) fn advance(&mut self, attempt: &mut Attempt) {
        if let Some((table, history)) = attempt.outcome.take() {
            (self.stored, self.history) = (Some(table), Some(history));
        }
    }

    pub fn resolve(warehouse: &Warehouse, table: &SourceTable) -> Result<Self> {
        Self::of(Table::find(warehouse, &table.name)?, table)
    }

    pub(super) fn of(
        stored: Option<Table>,
        SourceTable { name, settings: given, is_configured }: &SourceTable,
    ) -> Result<Self> {
        let Some(table) = &stored else {
            return Ok(Self { plan: Plan::new(name, given.clone())?, stored, history: None });
        };
        let built = table.newest.is_some();
        if let Some(strategy) = given.strategy.filter(|strategy| built && *strategy != table.strategy()) {
            return Err(Error::usage(format!("it was built with the strategy {}, not {strategy}", table.strategy()))
                .with_hint("use that strategy, or load into a table of another name"));
        }
        let inherited = match *is_configured || given.strategy.is_some_and(|strategy| strategy != table.strategy()) {
            true => {
                Settings { key: table.settings.key.clone(), strategy: table.settings.strategy, ..Settings::default() }
            }
            false => table.settings.clone(),
        };
        let mut inherited = Settings { engine: Some(table.engine()), ..inherited };
        for names in [&mut inherited.overwrite, &mut inherited.punch_through] {
            names.retain(|name| !given.ignore.iter().any(|ignored| same_name(ignored, name)));
        }
        let mut plan = Plan::new(&table.name, given.or(&inherited))?;
        plan.has_erased = table.forgets;
        plan.leave_out(&table.left_out.erased);
        Ok(Self { plan, stored, history: None })
    }
}

/// The plan with a rename for each of the input's columns that an imported table has in another style.
pub(super) fn with_imported_names(plan: &Plan, table: &Table, input: &Description) -> Plan {
    let arriving = input.columns.iter().map(|column| plan.stored_name(&column.name)).collect_vec();
    let unclaimed = table
        .columns
        .iter()
        .map(|column| &column.name)
        .filter(|stored| !arriving.iter().any(|name| same_name(name, stored)));
    let mut plan = plan.clone();
    for (column, name) in input.columns.iter().zip(&arriving).filter(|(_, name)| table.column(name).is_none()) {
        if let Some(stored) = matching_name(name, unclaimed.clone()) {
            plan.settings.rename.insert(column.name.clone(), stored.clone());
        }
    }
    plan
}

impl Store {
    /// Follows a table's runs from files. `before` is its entry from before them, if it was on Spark then. With `moves`,
    /// it goes to the engine that its settings name, even if no run was stored.
    pub fn settle_engine(&self, table: &SourceTable, before: Option<&Table>, moves: bool) -> Result<()> {
        if moves {
            self.transaction(|| {
                let Target { plan, stored, .. } = Target::resolve(self, table)?;
                stored.map_or(Ok(()), |mut stored| self.switch_engine(&mut stored, plan.engine()))
            })?;
        }
        match (Table::find(self, &table.name)?, before) {
            (Some(now), Some(before)) if now.engine() == EngineKind::Duckdb => self.remove_spark_files(before),
            _ => self.tidy_spark_files(&table.name),
        }
    }
}
