//! What is published of a table's timeline beside its views, and how the two give the timeline back.
//!
//! Under `new-row` and `history-table` a view has every version, so only the runs that made them are added. Under
//! `new-column` and `change-table` none has, so the segments are. No value that was replaced in place is published.

use annals_core::config::Strategy;
use annals_core::sql::ident;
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

/// `with_runs` asks for what only `annals history` and `changes` need too.
pub(crate) fn private(table: &Table, with_runs: bool) -> Vec<Private> {
    let (suffix, [open, closed]) = match table.strategy() {
        Strategy::NewColumn | Strategy::ChangeTable => ("", segments(table)),
        Strategy::NewRow | Strategy::HistoryTable if with_runs => (RUNS, runs(table)),
        _ => return vec![],
    };
    let dataset = |(stored, relation, has_past)| Private { name: format!("{stored}{suffix}"), relation, has_past };
    [(table.open(), open, false), (table.closed(), closed, true)].map(dataset).into()
}

/// The open and the closed segments, with only the values that a view or a macro can show.
fn segments(table: &Table) -> [String; 2] {
    let values = |punched: &str, is_withheld: &str| {
        let value = |column: &Column| match column.role {
            Role::Ignored => null(column),
            Role::Key => column.of("s"),
            Role::PunchThrough => format!("if({is_withheld}, NULL, {}) AS {}", column.of(punched), column.stored()),
            _ => format!("if({is_withheld}, NULL, {}) AS {}", column.of("s"), column.stored()),
        };
        format!("s.observed_at, s.valid_from, s.version_id, s.run, {}", table.columns.iter().map(value).format(", "))
    };
    let closed = match table.punches_through() {
        true => format!("{} s JOIN {} v USING (version_id)", table.closed(), views::versions(table)),
        false => format!("{} s", table.closed()),
    };
    let is_withheld = if table.has_replaced_values() { "superseded" } else { "false" };
    [
        format!("(SELECT {} FROM {} s)", values("s", "false"), table.open()),
        format!("(SELECT {}, s.valid_to, end_run, superseded FROM {closed})", values("v", is_withheld)),
    ]
}

/// The same without values. Unless values were replaced in place, a segment that is superseded differs from its version only
/// where a new column was still NULL.
fn runs(table: &Table) -> [String; 2] {
    // Under `first_version`, the view's `valid_from` may be another.
    let observed_at =
        if table.settings.first_version.is_some() { "observed_at" } else { "nullif(observed_at, valid_from)" };
    let shared = format!("version_id, run, {observed_at} AS observed_at");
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
pub(crate) fn restored(name: &str, own_type: &str) -> String {
    if ["UUID", "JSON"].contains(&own_type) { format!("CAST({} AS {own_type})", ident(name)) } else { ident(name) }
}

/// A relation like that of `views::versions`.
pub(crate) fn versions(table: &Table, read: Reader) -> Option<String> {
    let own = |column: &Column| match column.role {
        _ if !column.is_shown() => null(column),
        _ => format!("{} AS {}", restored(&column.name, &column.column_type.sql()), column.stored()),
    };
    let time = "CAST(NULL AS TIMESTAMPTZ)";
    let validity = ["valid_from", "valid_to", "version_id"]
        .map(|added| format!("{} AS {added}", views::time_in(table, added)))
        .join(", ");
    let (suffix, validity) = match table.strategy() {
        Strategy::NewRow => ("", validity),
        Strategy::HistoryTable => ("_history", validity),
        Strategy::Overwrite => {
            ("", format!("{time} AS valid_from, {time} AS valid_to, CAST(NULL AS BIGINT) AS version_id"))
        }
        Strategy::NewColumn | Strategy::ChangeTable => {
            let ([open, closed], all) = (stored(table, "", read)?, table.all("s"));
            let rows = format!(
                "(SELECT {all}, valid_from, {time} AS valid_to, version_id, run FROM {open} s
                  UNION ALL SELECT {all}, valid_from, valid_to, version_id, run FROM {closed} s WHERE NOT superseded)"
            );
            return Some(views::started(table, rows, &closed, None));
        }
    };
    let files = read(false, &format!("{}{suffix}", table.name))?;
    Some(format!("(SELECT {}, {validity} FROM {files})", table.columns.iter().map(own).format(", ")))
}

/// Queries for the open and the closed segments. Under `overwrite`, their runs are NULL.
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
