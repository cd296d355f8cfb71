//! The `new-column` strategy: one row a live key, with earlier values beside the present one.

use std::collections::HashMap;

use annals_core::config::Layout;
use annals_core::error::Result;
use itertools::Itertools;

use super::changed_values::changed_values;
use super::versions::{filtered, versions, versions_in};
use super::{View, current};
use crate::dialect::DUCKDB;
use crate::table::by_type::SameType;
use crate::table::{Column, Table};
use crate::warehouse::Warehouse;

const DEFAULT_MAX_VALUES: u16 = 10;

/// A tracked column, and how to look up its changes in a key's row `p` of `past`.
struct Tracked<'a> {
    column: &'a Column,
    group: usize,
    ordinal: u64,
    /// How many columns are tracked.
    among: u64,
}

/// `only` is a condition on a segment `s`.
pub(super) fn view(
    warehouse: &Warehouse,
    table: &Table,
    only: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<View> {
    let groups = SameType::groups(table.tracked());
    if groups.is_empty() {
        return Ok(current(table, only));
    }
    let among = table.tracked().count() as u64;
    let numbered = groups.iter().enumerate().flat_map(|(group, same)| {
        same.numbered()
            .map(move |(ordinal, column)| (column.id, Tracked { column, group, ordinal: ordinal as u64, among }))
    });
    let tracked: HashMap<_, _> = numbered.collect();
    let append = table.settings.layout == Some(Layout::Append);
    let most_changes = append.then(|| most_changes(warehouse, table, &groups)).transpose()?;
    let limit = u64::from(table.settings.max_values.unwrap_or(DEFAULT_MAX_VALUES));
    let mut columns = Vec::new();
    for column in table.shown() {
        let name = &column.name;
        match (tracked.get(&column.id), &most_changes) {
            (None, _) => columns.push((name.clone(), column.of("v"))),
            (Some(tracked), None) => columns.extend(tracked.with_previous()),
            (Some(tracked), Some(most_changes)) => {
                let values = most_changes.get(&tracked.ordinal).unwrap_or(&0) + 1;
                if values > limit {
                    warnings.push(format!(
                        "a key has had {values} values of {name}, and {name}_{limit} shows the newest; raise max_values to see them all"
                    ));
                }
                columns.extend(tracked.appended(values.min(limit), limit));
            }
        }
    }
    let (order, ranks) = if append { ("n", limit.saturating_sub(1).max(1)) } else { ("n DESC", 1) };
    let sides = if append { &["old", "new"][..] } else { &["old"] };
    let values = sides.iter().cartesian_product(0..groups.len()).map(|(side, group)| format!("{side}_{group}"));
    let ranked = format!(
        "(SELECT *, row_number() OVER (PARTITION BY {}, ordinal ORDER BY {order}) AS rank FROM {} v QUALIFY rank <= {ranks})",
        table.keys("v"),
        changed_values(table, &versions_in(DUCKDB, table, only), &groups)
    );
    let past = past(table, &ranked, among, &values.collect_vec());
    let from = format!("{} v LEFT JOIN {past} p ON {}", filtered(table.open(), only), table.same_key("v", "p"));
    Ok(View { has_ended: "false", ..View::new(columns, from) })
}

/// One row for each key that has `ranked` changes. It has a list of their `times`, and a list for each column in `values`.
/// `places` tells where those have a change, by its id: its column's ordinal, plus `among` for each rank after the first.
fn past(table: &Table, ranked: &str, among: u64, values: &[String]) -> String {
    let list = |field: &str, name: &str| format!("list_transform(changes, lambda change: change['{field}']) AS {name}");
    // Each place comes after a NULL for each id that no change has.
    let gap = "ids[place] - CASE WHEN i > 1 THEN ids[by_id[i - 1]] ELSE 0 END";
    format!(
        "(SELECT {keys}, flatten(list_transform(by_id, lambda place, i: list_reverse(list_resize([place], {gap})))) AS places,
                 {times}, {lists}
          FROM (SELECT *, list_grade_up(ids) AS by_id
                FROM (SELECT *, {ids}
                      FROM (SELECT {keys}, list(struct_pack(id := ordinal + {among} * (rank - 1), valid_from, {fields})) AS changes
                            FROM {ranked} v GROUP BY {keys}))) v)",
        keys = table.keys("v"),
        ids = list("id", "ids"),
        times = list("valid_from", "times"),
        lists = values.iter().map(|value| list(value, value)).format(", "),
        fields = values.join(", ")
    )
}

impl Tracked<'_> {
    /// An expression for where the lists have its change of a rank, or NULL.
    fn place(&self, rank: u64) -> String {
        format!("p.places[{}]", self.ordinal + self.among * (rank - 1))
    }

    /// `side` is `old` or `new`.
    fn value(&self, side: &str, rank: u64) -> String {
        format!("p.{side}_{}[{}]", self.group, self.place(rank))
    }

    fn with_previous(&self) -> [(String, String); 3] {
        let name = &self.column.name;
        [
            (name.clone(), self.column.of("v")),
            (format!("{name}_previous"), self.value("old", 1)),
            (format!("{name}_changed_at"), format!("p.times[{}]", self.place(1))),
        ]
    }

    /// The last slot that the limit allows holds the newest value, so the present is never hidden.
    fn appended(&self, slots: u64, limit: u64) -> impl Iterator<Item = (String, String)> {
        let (name, present) = (&self.column.name, self.column.of("v"));
        let first = format!("CASE WHEN {} IS NULL THEN {present} ELSE {} END", self.place(1), self.value("old", 1));
        let later = (2..=slots).map(move |slot| {
            let value = match slot == limit {
                true => format!("CASE WHEN {} IS NOT NULL THEN {present} END", self.place(slot - 1)),
                false => self.value("new", slot - 1),
            };
            (format!("{name}_{slot}"), value)
        });
        [(name.clone(), first)].into_iter().chain(later)
    }
}

/// By a column's ordinal, the most changes that one live key has had in it. It goes by every key.
fn most_changes(warehouse: &Warehouse, table: &Table, groups: &[SameType]) -> Result<HashMap<u64, u64>> {
    let sql = format!(
        "SELECT ordinal, max(changes)
         FROM (SELECT ordinal, count(*) AS changes FROM {} v SEMI JOIN {} o ON {} GROUP BY {}, ordinal) GROUP BY ordinal",
        changed_values(table, &versions(table), groups),
        table.open(),
        table.same_key("v", "o"),
        table.keys("v")
    );
    Ok(warehouse.rows(&sql, |row| row.try_into())?.into_iter().collect())
}
