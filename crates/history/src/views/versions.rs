//! A table's versions, from its segments: the relation that every view is made of.

use annals_core::config::FirstVersion;
use annals_core::sql::Literal;
use annals_core::value::ColumnType;
use itertools::Itertools;

use crate::dialect::{DUCKDB, Dialect};
use crate::table::relation::Relation;
use crate::table::{Column, Role, Table};

const BEGINNING: &str = "TIMESTAMPTZ '0001-01-01 00:00:00+00'";

/// One row a version: the stored columns, `valid_from`, `valid_to` (NULL while open) and `version_id`.
pub(crate) fn versions(table: &Table) -> String {
    versions_in(DUCKDB, table, None)
}

/// The same in either dialect, of `only` the segments `s` that meet a condition.
pub(crate) fn versions_in(Dialect { timestamptz, .. }: Dialect, table: &Table, only: Option<&str>) -> String {
    let all = table.all("s");
    let run = if moves_first_versions(table) { ", run" } else { "" };
    let rows = format!(
        "(SELECT {all}, valid_from, CAST(NULL AS {timestamptz}) AS valid_to, version_id{run} FROM {} s
          UNION ALL SELECT {all}, valid_from, valid_to, version_id{run} FROM {} s WHERE NOT superseded)",
        filtered(table.open(), only),
        filtered(table.closed(), only)
    );
    punched(table, started(table, rows, &table.closed().to_string(), None))
}

/// The condition is put on the relation itself, since DuckDB pushes no semi-join filter down to it.
pub(super) fn filtered(segments: Relation, only: Option<&str>) -> String {
    only.map_or_else(|| segments.to_string(), |only| format!("(FROM {segments} s WHERE {only})"))
}

/// Versions, each with its key's newest value in the columns under `punch_through`.
pub(super) fn punched(table: &Table, rows: String) -> String {
    if !table.punches_through() {
        return rows;
    }
    let value = |column: &Column| match column.role {
        Role::PunchThrough => format!(
            "first_value({0}) OVER (PARTITION BY {1} ORDER BY valid_from DESC) AS {0}",
            column.stored(),
            table.keys("s")
        ),
        _ => column.stored(),
    };
    format!("(SELECT {}, valid_from, valid_to, version_id FROM {rows} s)", table.columns.iter().map(value).format(", "))
}

fn moves_first_versions(table: &Table) -> bool {
    table.settings.first_version.unwrap_or_default() != FirstVersion::Observed
}

/// Versions, of which each key's first starts as `first_version` says. `rows` have their `run` too, and `past` has at
/// least the closed segments. `first_runs` is a query for those of the first load, if that is not the present one.
pub(crate) fn started(table: &Table, rows: String, past: &str, first_runs: Option<&str>) -> String {
    if !moves_first_versions(table) {
        return rows;
    }
    let present = || table.first_load.iter().flat_map(|first| &first.runs).chain([&0]).join(", ");
    let is_of_first_load = format!("coalesce(f.run, s.run) IN ({})", first_runs.map_or_else(present, Into::into));
    let created = table.settings.created.as_ref().and_then(|name| table.shown_as(name));
    let (applies, start) = match (table.settings.first_version, created) {
        (Some(FirstVersion::Beginning), _) => (is_of_first_load, BEGINNING.into()),
        (_, Some(created)) => {
            // The first version that a prune has left need not be the key's first.
            let is_whole =
                table.pruned_to.map(|horizon| format!("({is_of_first_load} OR s.valid_from > {})", horizon.sql()));
            (is_whole.unwrap_or_else(|| "true".into()), format!("least(s.valid_from, {})", instant(table, created)))
        }
        _ => ("false".into(), "NULL".into()),
    };
    format!(
        "(SELECT {all}, CASE WHEN coalesce(s.valid_from <= f.valid_from, true) AND {applies} THEN {start} ELSE s.valid_from END AS valid_from,
                 s.valid_to, s.version_id
          FROM {rows} s
          LEFT JOIN (SELECT {keys}, min(valid_from) AS valid_from, arg_min(run, observed_at) AS run FROM {past} s GROUP BY {keys}) f
            ON {same_key})",
        all = table.all("s"),
        keys = table.keys("s"),
        same_key = table.same_key("s", "f")
    )
}

/// The time in a column of `s`, or NULL. It takes the texts and the numbers that `time::of_timestamp` takes from a database.
fn instant(table: &Table, column: &Column) -> String {
    let (value, zone) = (column.of("s"), table.zone().name().sql());
    let local = |value: &str| match table.zone() {
        chrono_tz::Tz::UTC => format!("make_timestamptz(epoch_us(TRY_CAST({value} AS TIMESTAMP)))"),
        _ => format!("timezone({zone}, TRY_CAST({value} AS TIMESTAMP))"),
    };
    let number = format!("TRY_CAST({value} AS DOUBLE)");
    let epoch = format!(
        "CASE WHEN {number} BETWEEN 2.4e6 AND 2.6e6 THEN {} WHEN {number} BETWEEN 1e8 AND 1e17
              THEN make_timestamptz(CAST({number} * CASE WHEN {number} < 1e11 THEN 1e6 WHEN {number} < 1e14 THEN 1e3 ELSE 1 END AS BIGINT)) END",
        local(&format!("epoch_ms(CAST(({number} - 2440587.5) * 864e5 AS BIGINT))"))
    );
    match column.column_type {
        ColumnType::TimestampTz => format!("CASE WHEN isfinite({value}) THEN {value} END"),
        other if other.is_datetime() => local(&value),
        ColumnType::Text => format!(
            r"coalesce({epoch}, CASE WHEN regexp_matches({value}, ':\d\d[.\d]* ?[-+Z]') THEN TRY_CAST({value} AS TIMESTAMPTZ) ELSE {} END)",
            local(&value)
        ),
        other if other.is_number() => epoch,
        _ => "NULL".into(),
    }
}
