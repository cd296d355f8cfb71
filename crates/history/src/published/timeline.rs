//! What is published of a table's timeline beside its views, and how the two give the timeline back.
//!
//! Under `new-row` and `history-table` a view has every version, so only the runs that made them are added. Under
//! `new-column` and `change-table` none has, so the segments are. No value that was replaced in place is published.

use annals_core::config::Strategy;
use annals_core::sql::ident;
use annals_core::value::ColumnType;
use itertools::Itertools;

use crate::table::{Column, Role, Table};
use crate::views;

/// The end of the name of a private dataset that has no values.
const RUNS: &str = "_runs";

/// A private dataset.
pub(crate) struct Private {
    pub(crate) name: String,
    pub(crate) relation: String,
    /// It has closed segments.
    pub(crate) has_past: bool,
}

/// Gives the relation that reads a dataset, by whether it is private and by its name. `None` if there is none.
pub(crate) type Reader<'a> = &'a dyn Fn(bool, &str) -> Option<String>;

/// `with_runs` asks for what only `annals changes` needs too.
pub(crate) fn private(table: &Table, with_runs: bool) -> Vec<Private> {
    let (suffix, [open, closed]) = match table.strategy() {
        Strategy::NewColumn | Strategy::ChangeTable => ("", segments(table)),
        _ if with_runs && !table.has_replaced_values() => (RUNS, runs(table)),
        _ => return vec![],
    };
    let dataset = |(stored, relation, has_past)| Private { name: format!("{stored}{suffix}"), relation, has_past };
    [(table.open(), open, false), (table.closed(), closed, true)].map(dataset).into()
}

/// The open and the closed segments, with only the values that a view or a macro can show.
fn segments(table: &Table) -> [String; 2] {
    let values = |punched: &str| {
        let value = |column: &Column| match column.role {
            Role::Ignored => null(column),
            Role::PunchThrough => column.of(punched),
            _ => column.of("s"),
        };
        format!("s.observed_at, s.valid_from, s.version_id, s.run, {}", table.columns.iter().map(value).format(", "))
    };
    let closed = match table.punches_through() {
        true => format!("{} s JOIN {} v USING (version_id)", table.closed(), views::versions(table)),
        false => format!("{} s", table.closed()),
    };
    let is_shown = if table.has_replaced_values() { "NOT superseded" } else { "true" };
    [
        format!("(SELECT {} FROM {} s)", values("s"), table.open()),
        format!("(SELECT {}, s.valid_to, end_run, superseded FROM {closed} WHERE {is_shown})", values("v")),
    ]
}

/// The same without values. A segment that is superseded differs from its version only where a new column was still NULL.
fn runs(table: &Table) -> [String; 2] {
    let shared = "version_id, run, nullif(observed_at, valid_from) AS observed_at";
    let nulls = filled(table).map(|column| format!(", {0} IS NULL AS {0}", column.stored())).join("");
    [
        format!("(SELECT {shared} FROM {})", table.open()),
        format!("(SELECT {shared}, valid_to, end_run, superseded{nulls} FROM {})", table.closed()),
    ]
}

fn filled(table: &Table) -> impl Iterator<Item = &Column> {
    table.shown().filter(|column| column.filled_at.is_some())
}

fn null(column: &Column) -> String {
    format!("CAST(NULL AS {}) AS {}", column.column_type.sql(), column.stored())
}

/// A published column, in the type that the warehouse has.
pub(crate) fn restored(name: &str, is_uuid: bool) -> String {
    if is_uuid { format!("CAST({} AS UUID)", ident(name)) } else { ident(name) }
}

/// A relation like that of `views::versions`.
pub(crate) fn versions(table: &Table, read: Reader) -> Option<String> {
    let own = |column: &Column| match column.role {
        _ if !column.is_shown() => null(column),
        _ => format!("{} AS {}", restored(&column.name, column.column_type == ColumnType::Uuid), column.stored()),
    };
    let (time, validity) = ("CAST(NULL AS TIMESTAMPTZ)", "valid_from, valid_to, version_id");
    let (suffix, validity) = match table.strategy() {
        Strategy::NewRow => ("", validity.into()),
        Strategy::HistoryTable => ("_history", validity.into()),
        Strategy::Overwrite => {
            ("", format!("{time} AS valid_from, {time} AS valid_to, CAST(NULL AS BIGINT) AS version_id"))
        }
        Strategy::NewColumn | Strategy::ChangeTable => {
            let ([open, closed], all) = (stored(table, "", read)?, table.all("s"));
            return Some(format!(
                "(SELECT {all}, valid_from, {time} AS valid_to, version_id FROM {open} s
                  UNION ALL SELECT {all}, {validity} FROM {closed} s WHERE NOT superseded)"
            ));
        }
    };
    let files = read(false, &format!("{}{suffix}", table.name))?;
    Some(format!("(SELECT {}, {validity} FROM {files})", table.columns.iter().map(own).format(", ")))
}

/// Queries for the open and the closed segments. Their runs are NULL where values were replaced in place.
pub(crate) fn timeline(table: &Table, read: Reader) -> Option<[String; 2]> {
    if let Some(whole) = stored(table, "", read) {
        return Some(whole.map(|files| format!("FROM {files}")));
    }
    let (versions, all) = (versions(table, read)?, table.all("v"));
    let Some([open, closed]) = stored(table, RUNS, read) else {
        let shared = format!("{all}, valid_from AS observed_at, valid_from, version_id, CAST(NULL AS BIGINT) AS run");
        return Some([
            format!("SELECT {shared} FROM {versions} v WHERE valid_to IS NULL"),
            format!(
                "SELECT {shared}, valid_to, run AS end_run, false AS superseded FROM {versions} v WHERE valid_to IS NOT NULL"
            ),
        ]);
    };
    let value = |column: &Column| match filled(table).contains(column) {
        true => format!("if({}, NULL, {}) AS {}", column.of("r"), column.of("v"), column.stored()),
        false => column.of("v"),
    };
    let shared = "coalesce(r.observed_at, valid_from) AS observed_at, valid_from, version_id, run";
    Some([
        format!("SELECT {all}, {shared} FROM {versions} v JOIN {open} r USING (version_id)"),
        format!(
            "SELECT {}, {shared}, r.valid_to, end_run, superseded FROM {versions} v JOIN {closed} r USING (version_id)",
            table.columns.iter().map(value).format(", ")
        ),
    ])
}

fn stored(table: &Table, suffix: &str, read: Reader) -> Option<[String; 2]> {
    let [open, closed] = [table.open(), table.closed()].map(|relation| read(true, &format!("{relation}{suffix}")));
    Some([open?, closed?])
}
