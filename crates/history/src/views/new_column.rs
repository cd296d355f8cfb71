//! The `new-column` strategy: one row a live key, with earlier values beside the present one.

use annals_core::config::Layout;
use annals_core::error::Result;
use itertools::Itertools;

use super::{View, changed};
use crate::table::{Column, Role, Table};
use crate::warehouse::Warehouse;

const DEFAULT_MAX_VALUES: u16 = 10;

pub(super) fn view(warehouse: &Warehouse, table: &Table, steps: &str, warnings: &mut Vec<String>) -> Result<View> {
    let by_key = |steps: &str| format!("{steps} v GROUP BY {} HAVING bool_or(v.valid_to IS NULL)", table.keys("v"));
    let append = table.settings.layout == Some(Layout::Append);
    // The columns go by every key, though `steps` may have only some.
    let mut most_values =
        if append { most_values(warehouse, table, &by_key(&super::steps(table)))? } else { vec![] }.into_iter();
    let limit = u64::from(table.settings.max_values.unwrap_or(DEFAULT_MAX_VALUES));
    let mut columns = Vec::new();
    for column in table.shown() {
        let name = &column.name;
        if column.role == Role::Key {
            columns.push((name.clone(), column.of("v")));
        } else if column.role != Role::Tracked {
            columns.push((name.clone(), newest(column)));
        } else if let Some(values) = most_values.next() {
            if values > limit {
                warnings.push(format!(
                    "a key has had {values} values of {name}, and {name}_{limit} shows the newest; raise max_values to see them all"
                ));
            }
            columns.extend(appended(column, values.min(limit), limit));
        } else {
            columns.extend(with_previous(column));
        }
    }
    Ok(View { columns, from: by_key(steps), version: "arg_max(v.version_id, v.n)", has_ended: "false" })
}

fn newest(column: &Column) -> String {
    format!("last({} ORDER BY v.n)", column.of("v"))
}

/// It has no FILTER, since DuckDB gives each a copy of every column.
fn with_previous(column: &Column) -> [(String, String); 3] {
    let (name, changed) = (&column.name, changed(column));
    [
        (name.clone(), newest(column)),
        (
            format!("{name}_previous"),
            format!(
                "last(CASE WHEN {changed} THEN v.previous_{} END ORDER BY CASE WHEN {changed} THEN v.n ELSE 0 END)",
                column.stored()
            ),
        ),
        (format!("{name}_changed_at"), format!("max(CASE WHEN {changed} THEN v.valid_from END)")),
    ]
}

/// The last slot that the limit allows holds the newest value, so the present is never hidden.
fn appended(column: &Column, slots: u64, limit: u64) -> impl Iterator<Item = (String, String)> {
    let values =
        format!("flatten(list(CASE WHEN v.n = 1 OR {} THEN [{}] END ORDER BY v.n))", changed(column), column.of("v"));
    (1..=slots).map(move |slot| match slot {
        1 => (column.name.clone(), format!("{values}[1]")),
        _ if slot == limit => (format!("{}_{slot}", column.name), format!("{values}[greatest({slot}, len({values}))]")),
        _ => (format!("{}_{slot}", column.name), format!("{values}[{slot}]")),
    })
}

/// For each tracked column, the most values that one live key has had.
fn most_values(warehouse: &Warehouse, table: &Table, from: &str) -> Result<Vec<u64>> {
    let counts =
        table.tracked().map(|column| format!("count(CASE WHEN {} THEN 1 END) + 1", changed(column))).collect_vec();
    if counts.is_empty() {
        return Ok(vec![]);
    }
    let sql = format!(
        "SELECT coalesce(max(COLUMNS(*)), 1) FROM (SELECT {} FROM {from})",
        counts.iter().enumerate().map(|(at, count)| format!("{count} AS n{at}")).join(", ")
    );
    warehouse.one(&sql, |row| (0..counts.len()).map(|at| row.get(at)).collect())
}
