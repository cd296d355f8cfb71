//! One row for each tracked value that differs from the version before: what `change-table` and `new-column` show.

use itertools::Itertools;

use super::steps_with;
use crate::table::Table;
use crate::table::by_type::SameType;

/// The relation has the key, the later version's `n`, `version_id`, `valid_from` and `valid_to`, and the column's
/// `ordinal` among `groups`. The values are in `old_0` and `new_0` if it is of the first group, and so on. The others
/// are NULL. `groups` must not be empty.
pub(super) fn changed_values(table: &Table, versions: &str, groups: &[SameType]) -> String {
    let each_group = |part: &dyn Fn(usize, &SameType) -> String| {
        groups.iter().enumerate().map(|(number, group)| part(number, group)).join(", ")
    };
    let keys = table.keys("v");
    // Only the narrow columns are sorted. The values are joined to them, and only where a key has several versions.
    let pairs = format!(
        "(SELECT {keys}, v.n, v.version_id, v.valid_from, v.valid_to, {both}
          FROM {steps} v
          JOIN (SELECT {own_keys}, version_id, {lists} FROM {versions} s WHERE valid_to IS NOT NULL) earlier
            ON {is_earlier} AND earlier.version_id = v.previous_id
          JOIN (SELECT {own_keys}, version_id, {lists} FROM {versions} s) later
            ON {is_later} AND later.version_id = v.version_id)",
        both = each_group(&|number, _| format!(
            "earlier.list_{number} AS old_{number}, later.list_{number} AS new_{number}"
        )),
        steps = steps_with(table, &times_of(table, versions), ", lag(version_id) OVER w AS previous_id"),
        own_keys = table.keys("s"),
        lists = each_group(&|number, group| format!("{} AS list_{number}", group.list_of("s"))),
        is_earlier = table.same_key("earlier", "v"),
        is_later = table.same_key("later", "v")
    );
    let ordinals = each_group(&|number, SameType { columns, offset, .. }| {
        format!(
            "list_filter(range({}, {}), lambda i: old_{number}[i - {offset}] IS DISTINCT FROM new_{number}[i - {offset}])",
            offset + 1,
            offset + columns.len() + 1
        )
    });
    // An index below 1 would count from the list's end.
    let values = each_group(&|number, SameType { offset, .. }| {
        let value = |side| {
            format!("CASE WHEN ordinal > {offset} THEN {side}_{number}[ordinal - {offset}] END AS {side}_{number}")
        };
        format!("{}, {}", value("old"), value("new"))
    });
    format!(
        "(SELECT {keys}, n, version_id, valid_from, valid_to, ordinal, {values}
          FROM (SELECT *, unnest(flatten([{ordinals}])) AS ordinal FROM {pairs} v) v)"
    )
}

/// `versions` with no column of the source but the key.
pub(super) fn times_of(table: &Table, versions: &str) -> String {
    format!("(SELECT {}, valid_from, valid_to, version_id FROM {versions} s)", table.keys("s"))
}
