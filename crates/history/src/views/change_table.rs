//! The `change-table` strategy: each row as first seen, and one row for each thing that happened to it.

use annals_core::sql::Literal;
use itertools::Itertools;

use super::changed_values::{changed_values, times_of};
use super::{View, steps_with};
use crate::dialect::DUCKDB;
use crate::table::Table;
use crate::table::by_type::SameType;

pub(super) fn first_seen(table: &Table, versions: &str) -> View {
    let keys = table.keys("s");
    let firsts = format!("(SELECT {keys}, min(valid_from) AS valid_from FROM {versions} s GROUP BY {keys})");
    let is_first = format!("{} AND v.valid_from = f.valid_from", table.same_key("v", "f"));
    View::of_source(table, format!("{versions} v SEMI JOIN {firsts} f ON {is_first}"))
}

/// A key that returns with other values gets `changed` rows beside its `new` one, so that replaying gives the present.
pub(super) fn changes(table: &Table, versions: &str) -> View {
    let (keys, nothing) = (table.keys("v"), "CAST(NULL AS VARCHAR)");
    let from = format!(
        "(SELECT {keys}, version_id, valid_to, CASE change WHEN 'new' THEN valid_from ELSE valid_to END AS changed_at, change,
                 {nothing} AS attribute, {nothing} AS old_value, {nothing} AS new_value
          FROM {steps} v, (VALUES ('new'), ('deleted')) kinds(change)
          WHERE CASE change WHEN 'new' THEN previous_to IS DISTINCT FROM valid_from ELSE valid_to IS DISTINCT FROM next_from END
          {changed}) v",
        steps = steps_with(table, &times_of(table, versions), ""),
        changed = changed(table, versions).map(|rows| format!("UNION ALL {rows}")).unwrap_or_default()
    );
    let key = table.key().into_iter().map(|column| (column.name.clone(), column.of("v")));
    let added = ["changed_at", "change", "attribute", "old_value", "new_value"]
        .map(|name| (table.settings.column_name(name).into(), format!("v.{name}")));
    View::new(key.chain(added).collect(), from)
}

/// The query for the `changed` rows, if any column is tracked.
fn changed(table: &Table, versions: &str) -> Option<String> {
    let groups = Some(SameType::groups(table.tracked())).filter(|groups| !groups.is_empty())?;
    let text = |side: &str| {
        let texts = groups.iter().enumerate();
        texts.map(|(number, group)| DUCKDB.canonical_text(&format!("{side}_{number}"), group.column_type)).join(", ")
    };
    Some(format!(
        "SELECT {}, version_id, valid_to, valid_from, 'changed', [{}][ordinal], coalesce({}), coalesce({}) FROM {} v",
        table.keys("v"),
        groups.iter().flat_map(|group| &group.columns).map(|column| column.name.sql()).join(", "),
        text("old"),
        text("new"),
        changed_values(table, versions, &groups)
    ))
}
