//! A new name for a table, or for a column.

use annals_core::config::{check_table_name, same_name};
use annals_core::error::{Error, Result, did_you_mean};
use annals_core::report::RunReport;
use annals_core::sql::Literal;

use super::{columns, count, redraw};
use crate::catalog::forgotten::Forgotten;
use crate::feed::outbox::{Ending, end_shape};
use crate::table::{PRIVATE, Table};
use crate::warehouse::Warehouse;

/// The catalog's tables that know a table by its name.
pub(super) const BY_NAME: [&str; 4] = ["positions", "sources", "rejects", "retired"];

pub fn rename_table(warehouse: &Warehouse, table: &mut Table, to: &str) -> Result<()> {
    check_table_name(to)?;
    if let Some(other) = Table::find(warehouse, to)?.filter(|other| other.id != table.id) {
        return Err(Error::usage(format!("the warehouse has a table {} already", other.name))
            .with_hint("choose another name, or rename or drop that table first"));
    }
    if table.settings.topic.is_none() {
        end_shape(warehouse, table, Ending::Flush)?;
    }
    let (old, new) = (format!("lower({})", table.name.sql()), to.trim().sql());
    for name in BY_NAME {
        warehouse.execute(&format!("UPDATE _annals.{name} SET table_name = {new} WHERE lower(table_name) = {old}"))?;
    }
    warehouse.execute(&format!(
        "UPDATE _annals.runs SET table_name = {new} WHERE lower(table_name) = {old} AND status <> 'dropped' AND kind <> 'drop';
         UPDATE _annals.statements SET tables = list_transform(tables, lambda name: if(lower(name) = {old}, {new}, name))
         WHERE list_contains(list_transform(tables, lambda name: lower(name)), {old})"
    ))?;
    table.former_names.table.push(std::mem::replace(&mut table.name, to.trim().into()));
    table.former_names.table.retain(|former| !same_name(former, to));
    Ok(())
}

/// Later inputs may have either name. If the table has both, as after a rename at the source, the two become one.
pub fn rename_column(
    warehouse: &Warehouse,
    table: &mut Table,
    from: &str,
    to: &str,
    report: &mut RunReport,
) -> Result<()> {
    let (index, to) = (position(table, from)?, to.trim());
    if to.is_empty() || to.contains('\0') || to.to_lowercase().starts_with(PRIVATE) {
        return Err(Error::usage(format!("{to:?} cannot be a column's name"))
            .with_hint(format!("give one that is not empty and does not start with {PRIVATE}")));
    }
    let (from, mut forgotten) = (table.columns[index].name.clone(), Forgotten::of(warehouse, table)?);
    end_shape(warehouse, table, Ending::Retract)?;
    match table.position_of(to).filter(|other| *other != index) {
        None => to.clone_into(&mut table.columns[index].name),
        Some(other)
            if columns::are_one(warehouse, table, index, other)? && columns::merge(warehouse, table, index, other)? =>
        {
            count(report, redraw(warehouse, table, report.run)?)
        }
        Some(_) => {
            return Err(Error::usage(format!("it has a column {to} already, which is not {from} under another name"))
                .with_hint("choose another name, or rename or drop that column first"));
        }
    }
    let rename = |name: &mut String| {
        if same_name(name, &from) {
            to.clone_into(name);
        }
    };
    let Table { settings, former_names, .. } = table;
    settings
        .key
        .iter_mut()
        .chain(settings.rename.values_mut())
        .chain(former_names.columns.values_mut())
        .for_each(rename);
    former_names.columns.insert(from.clone(), to.into());
    if !forgotten.by_columns.is_empty() {
        let keys = std::mem::take(&mut forgotten.by_columns).into_iter();
        for (mut key, digests) in keys {
            key.iter_mut().for_each(rename);
            forgotten.of_columns(table, &key).extend(digests);
        }
        forgotten.save(warehouse, table)?;
    }
    Ok(())
}

/// Where the table has a column that a user names.
pub(super) fn position(table: &Table, name: &str) -> Result<usize> {
    table.position_of(name).filter(|index| !table.columns[*index].is_private()).ok_or_else(|| {
        let names: Vec<_> = table.shown().map(|column| column.name.as_str()).collect();
        Error::usage(format!("it has no column {name:?}")).with_hint(format!(
            "{}Its columns are: {}",
            did_you_mean(name, names.iter().copied()),
            names.join(", ")
        ))
    })
}
