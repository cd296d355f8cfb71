//! Taking a column out of a table: erasing it, or merging it into the one that it is under another name.

use crate::storage::displaced;
use annals_core::config::{Strategy, same_name};
use annals_core::error::{Error, Result};
use annals_core::report::RunReport;
use itertools::Itertools;

use super::copies;
use crate::catalog::forgotten::Forgotten;
use crate::catalog::ledger;
use crate::dialect::Dialect;
use crate::engine::{Alteration, Engine};
use crate::feed::outbox::{Ending, end_shape};
use crate::storage::retype::retype;
use crate::storage::{self, clear_fingerprints, drop_column};
use crate::table::{Role, Table};
use crate::timeline::erase::erase_column;
use crate::timeline::splice::{Edit, splice};
use crate::warehouse::Warehouse;

/// Erases the columns with these names, and the versions that only they made. Later loads leave them out.
pub fn erase(warehouse: &Warehouse, table: &mut Table, names: &[String], report: &mut RunReport) -> Result<()> {
    let is_erased = |name: &String| names.iter().any(|erased| same_name(erased, name));
    let (is_keyless, mut was_tracked) = (table.settings.is_keyless(), false);
    if is_keyless {
        end_shape(warehouse, table, Ending::Erase)?;
        table.settings.key.retain(|name| !is_erased(name));
    }
    while let Some(index) = table.columns.iter().position(|column| is_erased(&column.name)) {
        let column = &table.columns[index];
        let is_key = column.role == Role::Key && (!is_keyless || table.visible_key().is_empty());
        if is_key || (column.in_scope && ledger::last(warehouse, table, "scoped")?.is_some()) {
            let (part, way_out) = match is_key {
                true => ("key", "give it another key with `annals alter --key`"),
                false => ("partial snapshots' scope", "load into another table without it"),
            };
            return Err(Error::usage(format!("{} is in its {part}, which history rests on", column.name))
                .with_hint(format!("erase its rows with `annals forget --where`, or {way_out}")));
        }
        was_tracked |= column.role == Role::Tracked;
        erase_column(warehouse, table, index)?;
    }
    if Forgotten::of(warehouse, table)?.by_columns.keys().flatten().any(is_erased) {
        report
            .warnings
            .push("rows were forgotten by that column's values, and nothing keeps them out without it".into());
    }
    table.left_out.erased = table.left_out.erased.iter().chain(names).unique().cloned().collect();
    displaced::settle_withdrawn(warehouse, table, |name| is_erased(&name.into()))?;
    table.settings.forget_column(is_erased);
    table.former_names.columns.retain(|_, name| !is_erased(name));
    if is_keyless {
        report.deleted += copies::renumber(warehouse, table, report.run)?.removed;
    } else if was_tracked && table.strategy() != Strategy::Overwrite {
        report.deleted += splice(warehouse, table, report.run, Edit::Regroup { only_merges: true })?.removed;
    }
    Ok(())
}

/// Whether two columns can be one under two names: no row has a different value in each.
pub(super) fn are_one(engine: &dyn Engine, table: &Table, from: usize, into: usize) -> Result<bool> {
    let (gone, kept) = (&table.columns[from], &table.columns[into]);
    let is_fixed = |role| role == Role::Key && !table.settings.is_keyless();
    let key_check = |column| table.hashing(column).map(|hashing| &hashing.key_check);
    if is_fixed(gone.role) || is_fixed(kept.role) || gone.in_scope || key_check(gone) != key_check(kept) {
        return Ok(false);
    }
    let conflicts = |dialect: Dialect| {
        let [old, new] = [gone, kept].map(|column| dialect.canonical_text(&column.stored(), column.column_type));
        table.storage().map(|relation| format!("SELECT 1 FROM {relation} WHERE {old} <> {new}")).join(" UNION ALL ")
    };
    Ok(!engine.exists(&conflicts)?)
}

/// Moves the values of one such column into the other, and drops it. Returns false if no type holds both. The caller
/// draws the versions anew.
pub(super) fn merge(engine: &dyn Engine, table: &mut Table, from: usize, into: usize) -> Result<bool> {
    let (gone, kept) = (table.columns[from].clone(), table.columns[into].clone());
    let (joined, zone) = (gone.column_type.join(kept.column_type), table.plan(None)?.zone);
    for index in [from, into] {
        if table.columns[index].column_type != joined && !retype(engine, table, index, joined, zone)? {
            return Ok(false);
        }
    }
    displaced::drop_texts(engine.warehouse(), table, &table.columns[from].clone())?;
    let either = format!("coalesce({}, {})", kept.stored(), gone.stored());
    storage::alter(engine, table, Alteration::Retype(&kept.stored(), joined, &|_| either.clone()))?;
    drop_column(engine, table, from)?;
    table.settings.key.retain(|name| *name != gone.name);
    let own = format!("table_id = {} AND column_id", table.id);
    engine
        .warehouse()
        .execute(&format!("UPDATE _annals.run_columns SET column_id = {} WHERE {own} = {}", kept.id, gone.id))?;
    clear_fingerprints(engine, table).map(|()| true)
}
