//! The table that a run loads into, and the settings that hold for it.

use annals_core::config::{self, EngineKind, HashKey, Plan, Settings, same_name};
use annals_core::error::{Error, Result};
use annals_core::input::Description;
use annals_core::source::SourceTable;
use annals_core::source::catalog::{StoredTable, TableState};
use annals_core::value::time::Time;
use itertools::Itertools;

use super::attempt::Attempt;
use crate::catalog::columns::History;
use crate::catalog::ledger;
use crate::import::matching_name;
use crate::store::Store;
use crate::table::Table;
use crate::warehouse::Warehouse;

/// The table that a run loads into, and the settings that hold for it.
pub struct Target {
    pub plan: Plan,
    pub stored: Option<Table>,
    /// The time of the last observation of the shard that is read, or of the table.
    pub(super) newest: Option<Time>,
    /// If it has been read already, for a run that comes after all others.
    pub history: Option<History>,
}

impl Target {
    pub(super) fn state(&self) -> TableState {
        let stored = self.stored.as_ref().map(|table| {
            // A source decodes a hashed column's values, and not their hashes.
            let source_type = |column| table.hashing(column).and_then(|hashing| hashing.read_as);
            let columns = table.columns.iter().filter(|column| !column.is_private());
            StoredTable {
                id: table.id,
                shard: self.plan.settings.shard().map(Into::into),
                former_names: table.former_names.table.clone(),
                newest: self.newest,
                pruned_to: table.pruned_to,
                last_run: table.undoable_run,
                columns: columns
                    .map(|column| (column.name.clone(), source_type(column).unwrap_or(column.column_type)))
                    .collect(),
                source_columns: table.source_columns.clone(),
            }
        });
        TableState { plan: self.plan.clone(), stored }
    }

    /// Takes the table as an attempt has left it.
    pub(super) fn advance(&mut self, attempt: &mut Attempt) {
        if let Some((table, history)) = attempt.outcome.take() {
            self.newest = self.newest.max(attempt.report.as_of);
            (self.stored, self.history) = (Some(table), Some(history));
        }
    }

    pub fn resolve(warehouse: &Warehouse, table: &SourceTable) -> Result<Self> {
        let mut target = Self::of(Table::find(warehouse, &table.name)?, table)?;
        if let Some((stored, shard)) = target.stored.as_ref().zip(table.settings.shard()) {
            target.newest = ledger::newest(warehouse, stored, Some(shard))?;
        }
        Ok(target)
    }

    /// For a table that has no shards.
    pub(super) fn of(stored: Option<Table>, given: &SourceTable) -> Result<Self> {
        let settings = match &stored {
            Some(table) => settings_for(table, given)?,
            None => given.settings.clone(),
        };
        let settings = if given.is_configured { settings } else { with_defaults(settings, &given.defaults) };
        let mut plan = Plan::new(stored.as_ref().map_or(&given.name, |table| &table.name), settings)?;
        let named = given.defaults.policy_columns().map(|(_, name)| name).chain(&given.defaults.deleted);
        plan.optional_columns = named.cloned().collect();
        if let Some(table) = &stored {
            plan.has_erased |= table.forgets;
            plan.leave_out(&table.left_out.erased);
        }
        if !plan.settings.hash.is_empty() {
            plan.hash_key = Some(HashKey::of(given.hash_key.as_deref())?);
        }
        Ok(Self { plan, newest: stored.as_ref().and_then(|table| table.newest), stored, history: None })
    }
}

/// The given settings, over what the table remembers.
fn settings_for(table: &Table, SourceTable { settings: given, is_configured, .. }: &SourceTable) -> Result<Settings> {
    let own = &table.settings;
    if table.newest.is_some() {
        refuse_other_shape(table, given)?;
    }
    let mut inherited = match *is_configured || given.strategy.is_some_and(|strategy| strategy != table.strategy()) {
        true => Settings { key: own.key.clone(), keyless: own.keyless, strategy: own.strategy, ..Settings::default() },
        false => own.clone(),
    };
    if own.is_keyless() || given.is_keyless() {
        (inherited.key, inherited.keyless) = (vec![], given.key.is_empty().then_some(true));
    }
    inherited.engine = Some(table.engine());
    for names in [&mut inherited.overwrite, &mut inherited.punch_through] {
        names.retain(|name| !given.ignore.iter().any(|ignored| same_name(ignored, name)));
    }
    // A flag adds to what is hashed, since a column cannot leave that.
    let mut settings = given.or(&inherited);
    settings.hash = settings.hash.iter().chain(&inherited.hash).unique().cloned().collect();
    Ok(table.with_former_names(settings))
}

/// For a table without a section.
fn with_defaults(settings: Settings, defaults: &Settings) -> Settings {
    settings.or(&config::defaults::fitting(defaults, &settings))
}

/// A load never changes what only `alter` can carry history through.
fn refuse_other_shape(table: &Table, given: &Settings) -> Result<()> {
    let (name, own) = (shlex::try_quote(&table.name).unwrap_or_default(), &table.settings);
    let (built, flag) = match given.strategy {
        Some(strategy) if strategy != table.strategy() => {
            (format!("the strategy {}, not {strategy}", table.strategy()), format!("--strategy {strategy}"))
        }
        _ if given.is_keyless() && !own.is_keyless() => {
            (format!("the key {}, and is to have none", own.key.join(",")), "--keyless".into())
        }
        _ if own.is_keyless() && !given.key.is_empty() => {
            let key = given.key.join(",");
            (format!("no key, and is to have {key}"), format!("--key {}", shlex::try_quote(&key).unwrap_or_default()))
        }
        _ => return Ok(()),
    };
    Err(Error::usage(format!("it was built with {built}"))
        .with_hint(format!("keep it as it was built, or carry its history over with `annals alter {name} {flag}`")))
}

/// Gives up each former name of a column that an input has beside the present one. The source has a new column of that name.
pub(super) fn release_former_names(plan: &mut Plan, table: &mut Table, input: &Description) {
    let whole = [(0..input.columns.len()).collect_vec()];
    for layout in if input.layouts.is_empty() { &whole[..] } else { &input.layouts } {
        let names = layout.iter().map(|position| &input.columns[*position].name).collect_vec();
        table.former_names.columns.retain(|former, present| {
            let stored_so = names.iter().filter(|name| same_name(plan.stored_name(name), present)).collect_vec();
            let is_released = stored_so.len() > 1 && stored_so.iter().any(|name| same_name(name, former));
            plan.settings.rename.retain(|source, _| !(is_released && same_name(source, former)));
            !is_released
        });
    }
}

/// Gives the plan a rename for each of the input's columns that an imported table has in another style.
pub(super) fn add_imported_names(plan: &mut Plan, table: &Table, input: &Description) {
    let arriving = input.columns.iter().map(|column| plan.stored_name(&column.name).to_owned()).collect_vec();
    let unclaimed = table
        .columns
        .iter()
        .map(|column| &column.name)
        .filter(|stored| !arriving.iter().any(|name| same_name(name, stored)));

    for (column, name) in input.columns.iter().zip(&arriving).filter(|(_, name)| table.column(name).is_none()) {
        if let Some(stored) = matching_name(name, unclaimed.clone()) {
            plan.settings.rename.insert(column.name.clone(), stored.clone());
        }
    }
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
