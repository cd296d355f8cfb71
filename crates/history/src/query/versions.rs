//! A table at one time, and one key through time.

use super::known;
use crate::catalog::ledger;
use annals_core::error::Error;
use annals_core::error::Result;
use annals_core::sql::{Literal, ident};
use annals_core::value::time;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::rows::{MARKS, Rows};
use super::{added, require_past};
use crate::table::typed_key::TypedKey;
use crate::table::{Column, Role, Table};
use crate::views::{in_force_at, steps_with, versions};
use crate::warehouse::Warehouse;

pub const WHERE_HINT: &str = "--where takes a condition in DuckDB's SQL, such as \"city = 'Oslo'\"";

/// `condition` is a user's SQL. `known_at` is a load time.
pub fn show(
    warehouse: Warehouse,
    name: &str,
    as_of: Option<Time>,
    known_at: Option<Time>,
    condition: Option<&str>,
) -> Result<Rows> {
    let mut table = Table::named(&warehouse, name)?;
    warehouse.plan_for(&table)?;
    if let Some(at) = as_of {
        require_past(&table, as_of)?;
        if table.first_load.is_none() {
            table.first_load = Some(ledger::first_load(&warehouse, &table)?);
        }
        if let Some(first) = table.incomplete_before().filter(|first| at < *first) {
            return Err(Error::usage(format!(
                "{}: it was first read at {}, and before then it has only the rows that were not updated again",
                table.name,
                time::display(first)
            ))
            .with_hint("ask about that time or a later one, or say what to assume with first_version = \"created\" or \"beginning\""));
        }
    }
    let in_force = as_of.map_or_else(|| "valid_to IS NULL".into(), |at| in_force_at(&at.sql()));
    let from = match (known_at, as_of) {
        (Some(at), _) => format!("{} v WHERE {in_force}", known(&warehouse, &table, at)?.versions()),
        (None, Some(_)) => format!("{} v WHERE {in_force}", versions(&table)),
        (None, None) => format!("{} v", table.open()),
    };
    let sql = format!(
        "FROM (SELECT {} FROM {from}) {} WHERE (\n{}\n) ORDER BY {}",
        table.all_named("v"),
        ident(&table.name),
        condition.unwrap_or("true"),
        table.visible_key().iter().map(|name| ident(name)).join(", ")
    );
    Ok(match condition {
        Some(_) => Rows::by_user(warehouse, sql, WHERE_HINT).of(&table),
        None => Rows::new(warehouse, sql).of(&table),
    })
}

pub fn history(warehouse: Warehouse, name: &str, values: &[String], known_at: Option<Time>) -> Result<Rows> {
    let table = Table::named(&warehouse, name)?;
    warehouse.plan_for(&table)?;
    require_past(&table, None)?;
    let (versions, segments, table) = match known_at.map(|at| known(&warehouse, &table, at)).transpose()? {
        Some(known) => (known.versions(), known.segments, known.table),
        None => (versions(&table), table.segments(None), table),
    };
    let key = TypedKey::new(&table, values)?;
    // The columns are compared as one list. With expressions of its own for each, a wide table's plan would not fit in memory.
    let text =
        |column: &Column| if column.role == Role::Tracked { column.text_of("v") } else { "NULL::VARCHAR".into() };
    let texts = table.shown().map(text).join(", ");
    let own = format!("(SELECT *, [{texts}] AS texts FROM {versions} v WHERE {})", key.condition());
    let steps = steps_with(&table, &own, ", lag(texts, 1, texts) OVER w AS previous_texts");
    let each_column = |value: &str, separator: &str| {
        format!("list_aggr(list_transform(texts, lambda text, i: {value}), 'string_agg', '{separator}')")
    };
    let changed = "text IS DISTINCT FROM previous_texts[i]";
    let change = format!(
        "[{}][i] || ': ' || coalesce(previous_texts[i], 'NULL') || ' -> ' || coalesce(text, 'NULL')",
        table.shown().map(|column| column.name.sql()).join(", ")
    );
    let what = [
        format!(
            "if(n = 1, if(valid_from <= {}, NULL, 'new'), if(previous_to < valid_from, 'returned', NULL))",
            table.pruned_to.sql()
        ),
        each_column(&format!("if({changed}, {change}, NULL)"), "; "),
        "if(valid_to IS DISTINCT FROM next_from, 'then deleted', NULL)".into(),
    ];
    let batch = match warehouse.format {
        1 => "NULL".into(),
        _ => format!(
            "(SELECT min(finished_at) FROM _annals.batches b WHERE b.run = l.run AND table_id = {} AND newest >= l.observed_at)",
            table.id
        ),
    };
    let [valid_from, valid_to, version_id, what_changed, run, loaded_at] =
        ["valid_from", "valid_to", "version_id", "what_changed", "run", "loaded_at"].map(|name| added(&table, name));
    let sql = format!(
        "SELECT {all}, v.valid_from AS {valid_from}, v.valid_to AS {valid_to}, v.version_id AS {version_id},
                concat_ws('; ', {what}) AS {what_changed}, l.run AS {run}, coalesce({batch}, r.finished_at) AS {loaded_at}, {marks} AS {MARKS}
         FROM {steps} v
         JOIN (SELECT version_id, arg_min(run, observed_at) AS run, min(observed_at) AS observed_at
               FROM {segments} v WHERE {is_key} GROUP BY version_id) l ON l.version_id = v.version_id
         LEFT JOIN (SELECT run, finished_at FROM _annals.runs) r ON r.run = l.run
         ORDER BY v.n",
        all = table.all_named("v"),
        what = what.join(", "),
        marks = each_column(&format!("if({changed}, '~', ' ')"), ""),
        is_key = key.condition()
    );
    Ok(Rows::marked(warehouse, sql).of(&table))
}
