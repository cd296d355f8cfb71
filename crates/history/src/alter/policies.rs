//! Redrawing the past under a table's settings, as if they had always held. It comes before each run's rows.

use annals_core::config::{Plan, Settings, not_on_spark, same_name};
use annals_core::error::{Error, Result, counted};
use annals_core::report::RunReport;

use super::{columns, redraw, transforms};
use crate::engine::Engine;
use crate::feed::outbox::{Ending, end_shape};
use crate::table::{Column, Role, Table};

/// It asks nothing of the warehouse unless a setting has changed.
pub fn apply(engine: &dyn Engine, table: &mut Table, plan: &Plan, report: &mut RunReport) -> Result<()> {
    hide_ignored(table, plan)?;
    if engine.is_spark() && !table.transforms.is_empty() {
        return Err(not_on_spark("a column that is hashed or normalized"));
    }
    transforms::apply(engine.warehouse(), table, plan, report)?;
    merge_renamed(engine, table, plan, report)
}

/// Whether `apply` or `remember` would have anything to do.
pub fn are_pending(table: &Table, plan: &Plan) -> bool {
    let is_pending = |column: &Column| {
        let stored = table.transforms.get(&column.id).cloned().unwrap_or_default();
        (column.is_shown() && column.role != Role::Key && plan.ignores_stored(&column.name))
            || (plan.hashes(&column.name) && stored.hashing.is_none())
            || plan.normalization(&column.name) != stored.normalization
            || awaits_merge(table, plan, column)
    };
    let mut columns = table.columns.iter().filter(|column| !column.is_private());
    table.newest.is_some() && (columns.any(is_pending) || !table.settings.is_presented_as(&presentation(table, plan)))
}

/// Has the table remember the settings that `apply` goes by, as a load would.
pub fn remember(table: &mut Table, plan: &Plan) {
    let Settings { ignore, columns, hash, normalize, rename, overwrite, punch_through, .. } = plan.settings.clone();
    table.settings =
        Settings { ignore, columns, hash, normalize, rename, overwrite, punch_through, ..table.settings.clone() }
            .presented_as(&presentation(table, plan));
}

/// The plan's settings, without the columns under `current` that only `[defaults]` names and the table lacks.
fn presentation(table: &Table, plan: &Plan) -> Settings {
    let mut settings = plan.settings.clone();
    settings.current.retain(|name| !plan.is_optional(name) || table.shown_as(name).is_some());
    settings
}

/// Refuses a column under `current` or `created` that the table has never had.
pub fn refuse_unknown(table: &Table) -> Result<()> {
    let mut named = table.settings.current.iter().chain(&table.settings.created);
    let is_known =
        |name: &String| table.shown_as(name).is_some() || table.source_columns.iter().any(|own| same_name(own, name));
    named.find(|name| !is_known(name)).map_or(Ok(()), |name| super::names::position(table, name).map(drop))
}

fn hide_ignored(table: &mut Table, plan: &Plan) -> Result<()> {
    let is_keyless = table.settings.is_keyless();
    for column in table.columns.iter_mut().filter(|column| column.is_shown() && plan.ignores_stored(&column.name)) {
        if is_keyless {
            let [table, name] = [&table.name, &column.name].map(|name| shlex::try_quote(name).unwrap_or_default());
            return Err(Error::usage(format!(
                "{name} is to be ignored, and without a key each column tells its rows apart"
            ))
            .with_hint(format!("`annals alter {table} --drop-column {name}` erases it")));
        }
        if column.role != Role::Key {
            column.role = Role::Ignored;
        }
    }
    Ok(())
}

/// A run between a rename at the source and the `rename` that tells of it has stored the column under both names. A
/// merge is tried once, when that setting is new.
fn awaits_merge(table: &Table, plan: &Plan, Column { name, .. }: &Column) -> bool {
    let to = plan.stored_name(name);
    !same_name(to, name)
        && table.column(to).is_some()
        && same_name(plan.stored_name(to), to)
        && !plan.settings.rename.values().any(|stored| same_name(stored, name))
        && !table.settings.rename.iter().any(|(source, stored)| same_name(source, name) && same_name(stored, to))
}

fn merge_renamed(engine: &dyn Engine, table: &mut Table, plan: &Plan, report: &mut RunReport) -> Result<()> {
    let awaiting = table.columns.iter().filter(|column| awaits_merge(table, plan, column));
    for name in awaiting.map(|column| column.name.clone()).collect::<Vec<_>>() {
        let to = plan.stored_name(&name);
        let Some((from, into)) = table.position_of(&name).zip(table.position_of(to)) else { continue };
        if !columns::are_one(engine, table, from, into)? {
            report.warnings.push(format!("{name} and {to} have had different values, so the past keeps them apart"));
            continue;
        }
        end_shape(engine.warehouse(), table, Ending::Retract)?;
        if columns::merge(engine, table, from, into)? {
            let removed = counted(redraw(engine, table, report.run)?.removed, "version");
            report.warnings.push(format!(
                "{name} and {to} are one column, so the past lost {removed} that only its name had made"
            ));
        }
    }
    Ok(())
}
