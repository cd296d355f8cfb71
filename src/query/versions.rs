//! A table at one time, and one key through time.

use itertools::Itertools;

use super::{Rows, added};
use crate::config::Strategy;
use crate::error::{Error, Result, counted};
use crate::load::views::{changed, in_force_at, steps, versions};
use crate::sql::{self, Literal};
use crate::time::Time;
use crate::value::ColumnType;
use crate::warehouse::{Column, Table, Warehouse};

pub(crate) fn show(warehouse: Warehouse, name: &str, as_of: Option<Time>) -> Result<Rows> {
    let table = Table::named(&warehouse, name)?;
    let from = match as_of {
        None => format!("{} v", table.open()),
        Some(at) => format!("{} v WHERE {}", versions(with_past(&table)?), in_force_at(&at.sql())),
    };
    Ok(Rows::new(warehouse, format!("SELECT {} FROM {from} ORDER BY {}", table.all_named("v"), table.keys("v"))))
}

pub(crate) fn history(warehouse: Warehouse, name: &str, values: &[String]) -> Result<Rows> {
    let table = Table::named(&warehouse, name)?;
    let key = with_past(&table)?.key();
    if values.len() != key.len() {
        return Err(Error::usage(format!("{}: the key is {}", table.name, table.settings.key.join(", ")))
            .with_hint(format!("give {}, in that order; \"\" stands for NULL", counted(key.len() as u64, "value"))));
    }
    let change = |column: &Column| {
        let text = |value: &str| format!("coalesce({}, 'NULL')", column.as_text(value));
        let (old, new) = (text(&format!("v.previous_{}", column.stored())), text(&column.of("v")));
        format!("if({}, {} || ': ' || {old} || ' -> ' || {new}, NULL)", changed(column), column.name.sql())
    };
    let what = ["if(n = 1, 'new', if(previous_to < valid_from, 'returned', NULL))".into()]
        .into_iter()
        .chain(table.tracked().map(change))
        .chain(["if(valid_to IS DISTINCT FROM next_from, 'then deleted', NULL)".into()]);
    let [valid_from, valid_to, version_id, what_changed] =
        ["valid_from", "valid_to", "version_id", "what_changed"].map(|name| added(&table, name));
    let sql = format!(
        "SELECT {all}, v.valid_from AS {valid_from}, v.valid_to AS {valid_to}, v.version_id AS {version_id},
                concat_ws('; ', {what}) AS {what_changed}
         FROM {steps} v WHERE {is_key} ORDER BY v.n",
        all = table.all_named("v"),
        what = what.format(", "),
        steps = steps(&table),
        is_key = sql::all(key.iter().zip(values).map(|(column, value)| has_value(column, value)))
    );
    Ok(Rows::new(warehouse, sql))
}

/// A cast would round 1.6 to the key 2, so a number must be spelt as `show` spells it, trailing zeros aside.
fn has_value(column: &Column, value: &str) -> String {
    let (stored, text) = (column.of("v"), value.sql());
    match column.column_type {
        _ if value.is_empty() => format!("coalesce({}, '') = ''", column.text_of("v")),
        ColumnType::Decimal { .. } if value.contains('.') => {
            format!("{} = {}", column.text_of("v"), value.trim_end_matches('0').trim_end_matches('.').sql())
        }
        other if other.is_exact_number() || other == ColumnType::Blob => format!("{} = {text}", column.text_of("v")),
        other => format!("{stored} = TRY_CAST({text} AS {})", other.sql()),
    }
}

pub(super) fn with_past(table: &Table) -> Result<&Table> {
    if table.strategy() == Strategy::Overwrite {
        return Err(Error::usage(format!("{}: the overwrite strategy keeps no past", table.name))
            .with_hint("`annals show` gives the present, and `annals changes` the last run's changes"));
    }
    Ok(table)
}
