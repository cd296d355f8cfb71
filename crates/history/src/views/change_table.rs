//! The `change-table` strategy: each row as first seen, and one row for each thing that happened to it.

use annals_core::sql::Literal;
use itertools::Itertools;

use super::{View, changed};
use crate::table::{Column, Table};

pub(super) fn first_seen(table: &Table, steps: &str) -> View {
    View::of_source(table, format!("{steps} v WHERE v.n = 1"))
}

/// A key that returns with other values gets `changed` rows beside its `new` one, so that replaying gives the present.
pub(super) fn changes(table: &Table, steps: &str) -> View {
    let keys = table.keys("v");
    let nothing = "CAST(NULL AS VARCHAR)";
    let difference = |column: &Column| {
        format!(
            "CASE WHEN {} THEN {{'attribute': {}, 'old_value': {}, 'new_value': {}}} END",
            changed(column),
            column.name.sql(),
            column.as_text(&format!("v.previous_{}", column.stored())),
            column.text_of("v")
        )
    };
    // One pass serves all columns. With one for each, the plan would grow with the square of their number.
    let by_column = match table.tracked().map(difference).join(", ") {
        none if none.is_empty() => none,
        differences => format!(
            "UNION ALL
             SELECT {keys}, version_id, valid_to, valid_from, 'changed', v.d.attribute, v.d.old_value, v.d.new_value
             FROM (SELECT {keys}, version_id, valid_to, valid_from, unnest([{differences}]) AS d FROM steps v WHERE v.n > 1) v
             WHERE v.d IS NOT NULL"
        ),
    };
    let from = format!(
        "(WITH steps AS {steps}
          SELECT {keys}, version_id, valid_to, valid_from AS changed_at, 'new' AS change,
                 {nothing} AS attribute, {nothing} AS old_value, {nothing} AS new_value
          FROM steps v WHERE previous_to IS DISTINCT FROM valid_from
          UNION ALL
          SELECT {keys}, version_id, valid_to, valid_to, 'deleted', NULL, NULL, NULL FROM steps v WHERE valid_to IS DISTINCT FROM next_from
          {by_column}) v"
    );
    let key = table.key().into_iter().map(|column| (column.name.clone(), column.of("v")));
    let added = ["changed_at", "change", "attribute", "old_value", "new_value"]
        .map(|name| (table.settings.column_name(name).into(), format!("v.{name}")));
    View::new(key.chain(added).collect(), from)
}
