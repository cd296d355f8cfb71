//! A table at one time, and one key through time.

use annals_core::error::Result;
use annals_core::sql::{Literal, ident};
use annals_core::value::time::Time;
use itertools::Itertools;

use super::rows::{MARKS, Rows};
use super::{added, require_past};
use crate::table::typed_key::TypedKey;
use crate::table::{Column, Role, Table};
use crate::views::{changed, in_force_at, steps, versions};
use crate::warehouse::Warehouse;

pub const WHERE_HINT: &str = "--where takes a condition in DuckDB's SQL, such as \"city = 'Oslo'\"";

/// `condition` is a user's SQL.
pub fn show(warehouse: Warehouse, name: &str, as_of: Option<Time>, condition: Option<&str>) -> Result<Rows> {
    let table = Table::named(&warehouse, name)?;
    let from = match as_of {
        None => format!("{} v", table.open()),
        Some(at) => {
            require_past(&table, as_of).map(|()| format!("{} v WHERE {}", versions(&table), in_force_at(&at.sql())))?
        }
    };
    let sql = format!(
        "FROM (SELECT {} FROM {from}) {} WHERE (\n{}\n) ORDER BY {}",
        table.all_named("v"),
        ident(&table.name),
        condition.unwrap_or("true"),
        table.visible_key().iter().map(|name| ident(name)).join(", ")
    );
    Ok(match condition {
        Some(_) => Rows::by_user(warehouse, sql, WHERE_HINT),
        None => Rows::new(warehouse, sql),
    })
}

pub fn history(warehouse: Warehouse, name: &str, values: &[String]) -> Result<Rows> {
    let table = Table::named(&warehouse, name)?;
    require_past(&table, None)?;
    let key = TypedKey::new(&table, values)?;
    let mark = |column: &Column| {
        if column.role == Role::Tracked { format!("if({}, '~', ' ')", changed(column)) } else { "' '".into() }
    };
    let change = |column: &Column| {
        let text = |value: &str| format!("coalesce({}, 'NULL')", column.as_text(value));
        let (old, new) = (text(&format!("v.previous_{}", column.stored())), text(&column.of("v")));
        format!("if({}, {} || ': ' || {old} || ' -> ' || {new}, NULL)", changed(column), column.name.sql())
    };
    let what = [format!(
        "if(n = 1, if(valid_from <= {}, NULL, 'new'), if(previous_to < valid_from, 'returned', NULL))",
        table.pruned_to.sql()
    )]
    .into_iter()
    .chain(table.tracked().map(change))
    .chain(["if(valid_to IS DISTINCT FROM next_from, 'then deleted', NULL)".into()]);
    let [valid_from, valid_to, version_id, what_changed] =
        ["valid_from", "valid_to", "version_id", "what_changed"].map(|name| added(&table, name));
    let sql = format!(
        "SELECT {all}, v.valid_from AS {valid_from}, v.valid_to AS {valid_to}, v.version_id AS {version_id},
                concat_ws('; ', {what}) AS {what_changed}, concat({marks}) AS {MARKS}
         FROM {steps} v WHERE {is_key} ORDER BY v.n",
        all = table.all_named("v"),
        what = what.format(", "),
        steps = steps(&table),
        marks = table.shown().map(mark).join(", "),
        is_key = key.condition()
    );
    Ok(Rows::marked(warehouse, sql))
}
