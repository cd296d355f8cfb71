//! What analysts see: each strategy's views and macros over a table's storage.
//!
//! Their SQL is stored, and clients from DuckDB 1.4 on run it. That has no function `if`, and cannot read a
//! WITH clause inside a subquery as later versions store it.

mod change_table;
mod changed_values;
pub(crate) mod known;
mod new_column;
mod versions;

use annals_core::config::{Strategy, same_name};
use annals_core::error::{Error, Result};
use annals_core::sql::{Literal, ident};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use self::known::Known;
use self::versions::filtered;
pub(crate) use self::versions::{started, versions, versions_in};
use crate::dialect::{DUCKDB, Dialect, SPARK};
use crate::table::Table;
use crate::warehouse::Warehouse;

/// Reads the macro's argument as UTC unless it names a zone, whatever the caller's session zone is.
const ARGUMENT: &str = r"CAST(CASE
    WHEN regexp_matches(CAST(_annals_at AS VARCHAR), '\d:\d\d(:\d\d(\.\d+)?)?\s*[-+A-Za-z]') THEN CAST(_annals_at AS VARCHAR)
    ELSE CAST(CAST(CAST(_annals_at AS VARCHAR) AS TIMESTAMP) AS VARCHAR) || '+00' END AS TIMESTAMPTZ)";

struct View {
    /// Each column's name and expression.
    columns: Vec<(String, String)>,
    /// The query from its FROM clause on.
    from: String,
    /// An expression for the `version_id` of the version that a row comes from.
    version: &'static str,
    /// A condition: that version has ended.
    has_ended: &'static str,
}

impl View {
    /// The source's columns, from versions called `v`.
    fn of_source(table: &Table, from: String) -> Self {
        Self::new(table.shown().map(|column| (column.name.clone(), column.of("v"))).collect(), from)
    }

    fn new(columns: Vec<(String, String)>, from: String) -> Self {
        Self { columns, from, version: "v.version_id", has_ended: "v.valid_to IS NOT NULL" }
    }

    fn select(&self, dialect: Dialect) -> Result<String> {
        if let Some((name, _)) = self.columns.iter().duplicates_by(|(name, _)| name.to_lowercase()).next() {
            return Err(Error::usage(format!("the column {name} clashes with one that annals adds")).with_hint(format!(
                "store it under another name, with rename = {{ {name:?} = \"source_{name}\" }} (--rename {name}=source_{name})"
            )));
        }
        let columns = self.columns.iter().map(|(name, value)| format!("{value} AS {}", dialect.ident(name)));
        Ok(format!("SELECT {} FROM {}", columns.format(", "), self.from))
    }
}

/// The suffixes of a strategy's views.
fn suffixes(strategy: Strategy) -> &'static [&'static str] {
    match strategy {
        Strategy::ChangeTable => &["", "_current", "_changes"],
        Strategy::HistoryTable => &["", "_current", "_history"],
        Strategy::Overwrite | Strategy::NewRow | Strategy::NewColumn => &["", "_current"],
    }
}

/// The suffixes of those that are published, each with the column that dates its past, if it has one.
pub(crate) fn published_suffixes(strategy: Strategy) -> &'static [(&'static str, Option<&'static str>)] {
    match strategy {
        Strategy::NewRow => &[("", Some("valid_to"))],
        Strategy::HistoryTable => &[("", None), ("_history", Some("valid_to"))],
        Strategy::ChangeTable => &[("", None), ("_changes", Some("changed_at"))],
        Strategy::Overwrite | Strategy::NewColumn => &[("", None)],
    }
}

/// `only` is a condition on a segment `s`.
fn view(
    warehouse: &Warehouse,
    table: &Table,
    suffix: &str,
    only: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<View> {
    let versions = &versions_in(DUCKDB, table, only);
    Ok(match (table.strategy(), suffix) {
        (Strategy::NewRow, "") | (_, "_history") => with_validity(table, versions),
        (Strategy::NewColumn, "") => new_column::view(warehouse, table, only, warnings)?,
        (Strategy::ChangeTable, "") => change_table::first_seen(table, versions),
        (_, "_changes") => change_table::changes(table, versions),
        _ => current(table, only),
    })
}

/// A view's query, with two more columns: `_annals_version` for the version that a row comes from, and `_annals_ended`
/// for whether that has ended. It reads `only` the segments `s` that meet a condition.
pub(crate) fn with_origin(warehouse: &Warehouse, table: &Table, suffix: &str, only: Option<&str>) -> Result<String> {
    let mut view = view(warehouse, table, suffix, only, &mut vec![])?;
    let origin = [("_annals_version", view.version), ("_annals_ended", view.has_ended)];
    view.columns.extend(origin.map(|(name, value)| (name.into(), value.into())));
    view.select(DUCKDB)
}

/// The statement that makes the macro, over a relation like that of `versions`.
pub(crate) fn as_of_macro(table: &Table, versions: &str) -> Result<String> {
    let rows = View::of_source(table, format!("{versions} v WHERE {}", in_force_at(&within_history(table))));
    Ok(format!(
        "CREATE MACRO main.{}(_annals_at) AS TABLE {}",
        ident(&format!("{}_as_of", table.name)),
        rows.select(DUCKDB)?
    ))
}

/// A view that is published as files.
pub(crate) struct Published {
    pub name: String,
    pub query: String,
    /// It has closed versions too.
    pub has_past: bool,
}

/// In Spark's SQL, for the strategies that it has.
pub(crate) fn published(table: &Table) -> Result<Vec<Published>> {
    let view = |&(suffix, time): &(&str, Option<&str>)| {
        let query =
            if time.is_some() { with_validity(table, &versions_in(SPARK, table, None)) } else { current(table, None) }
                .select(SPARK)?;
        Ok(Published { name: format!("{}{suffix}", table.name), query, has_past: time.is_some() })
    };
    published_suffixes(table.strategy()).iter().map(view).collect()
}

/// Brings the table's views up to date, and returns warnings. `before` is the table as it was stored.
pub(crate) fn refresh(warehouse: &Warehouse, table: &mut Table, before: Option<&Table>) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let name = |suffix: &str| format!("main.{}", ident(&format!("{}{suffix}", table.name)));
    let mut statements = Vec::new();
    for suffix in suffixes(table.strategy()) {
        let view = view(warehouse, table, suffix, None, &mut warnings)?;
        statements.push(format!("CREATE VIEW {} AS {}", name(suffix), view.select(DUCKDB)?));
    }
    if table.strategy() != Strategy::Overwrite {
        statements.extend([as_of_macro(table, &versions(table))?, known_at_macro(table)?]);
    }
    // A view remembers its columns' types, so it is made anew when one widens.
    let types = table.columns.iter().map(|column| column.column_type).join(",");
    let digest = format!("{:032x}", xxh3_128(format!("{statements:?}{types}").as_bytes()));
    if table.views_digest.as_ref() == Some(&digest) {
        return Ok(warnings);
    }
    before.map_or(Ok(()), |before| drop_all(warehouse, before))?;
    // One at a time, since DuckDB's parser needs memory by the length of all that it is given.
    statements.iter().try_for_each(|statement| warehouse.execute(statement)).map_err(name_taken)?;
    table.views_digest = Some(digest);
    Ok(warnings)
}

/// The names of the table's views.
pub(crate) fn names(table: &Table) -> impl Iterator<Item = String> {
    suffixes(table.strategy()).iter().map(|suffix| format!("{}{suffix}", table.name))
}

/// Drops them, and its macros.
pub(crate) fn drop_all(warehouse: &Warehouse, table: &Table) -> Result<()> {
    names(table).try_for_each(|name| warehouse.execute(&format!("DROP VIEW IF EXISTS main.{}", ident(&name))))?;
    if table.strategy() == Strategy::Overwrite {
        return Ok(());
    }
    ["_as_of", "_known_at"].iter().try_for_each(|suffix| {
        warehouse.execute(&format!("DROP MACRO TABLE IF EXISTS main.{}", ident(&format!("{}{suffix}", table.name))))
    })
}

/// The macro's argument. Before the horizon it is an error, since the answer would lack rows.
fn within_history(table: &Table) -> String {
    let Some((horizon, refusal)) = table.horizon() else { return ARGUMENT.into() };
    format!("CASE WHEN {ARGUMENT} < {} THEN error({}) ELSE {ARGUMENT} END", horizon.sql(), refusal.sql())
}

/// DuckDB's errors reach Rust only as text.
fn name_taken(error: Error) -> Error {
    let message = error.to_string();
    match message.split_once("with name ").and_then(|(_, rest)| rest.rsplit_once(" already exists")) {
        Some((name, _)) => Error::usage(format!("it needs the name {name}, which something else in the warehouse has"))
            .with_hint("give the table another name"),
        None => error,
    }
}

/// A condition on `versions`.
pub(crate) fn in_force_at(time: &str) -> String {
    format!("valid_from <= {time} AND (valid_to IS NULL OR valid_to > {time})")
}

/// `versions`, each with its number `n` among its key's, and its neighbours' bounds `previous_to` and `next_from`.
/// `before` adds columns over the window `w`, each after a comma.
pub(crate) fn steps_with(table: &Table, versions: &str, before: &str) -> String {
    format!(
        "(SELECT *, row_number() OVER w AS n, lag(valid_to) OVER w AS previous_to, lead(valid_from) OVER w AS next_from{before}
          FROM {versions} s WINDOW w AS (PARTITION BY {} ORDER BY valid_from))",
        table.keys("s")
    )
}

fn current(table: &Table, only: Option<&str>) -> View {
    View { has_ended: "false", ..View::of_source(table, format!("{} v", filtered(table.open(), only))) }
}

fn with_validity(table: &Table, versions: &str) -> View {
    let mut view = View::of_source(table, format!("{versions} v"));
    for column in table.settings.current.iter().filter_map(|given| table.shown_as(given)).unique_by(|column| column.id)
    {
        let newest = format!(
            "first_value({}) OVER (PARTITION BY {} ORDER BY v.valid_from DESC)",
            column.of("v"),
            table.keys("v")
        );
        view.columns.push((format!("{}_current", column.name), newest));
    }
    let end = table.settings.open_end_time().map(|end| format!("coalesce(v.valid_to, {})", end.sql()));
    let added = [
        ("valid_from", "v.valid_from"),
        ("valid_to", end.as_deref().unwrap_or("v.valid_to")),
        ("is_current", "v.valid_to IS NULL"),
        ("version_id", "v.version_id"),
        ("updated_at", "v.valid_from"),
    ];
    let named = added.into_iter().map(|(name, value)| (table.settings.column_name(name).to_owned(), value.to_owned()));
    view.columns.extend(named.filter(|(name, _)| !name.is_empty()));
    view
}

/// An expression for the time in an added column of a view's row. It is NULL while a version is open.
pub(crate) fn time_in(table: &Table, added: &str) -> String {
    let name = ident(table.settings.column_name(added));
    match table.settings.open_end_time() {
        Some(end) if added == "valid_to" => format!("nullif({name}, {})", end.sql()),
        _ => name,
    }
}

/// The statement that makes `T_known_at`. A column of the source that has the name of an added one steps aside there, if
/// the strategy's own views allow it.
fn known_at_macro(table: &Table) -> Result<String> {
    let known = Known::at(table, ARGUMENT);
    let mut view = with_validity(&known.table, &known.versions());
    let (own, added) = view.columns.split_at_mut(table.shown().count());
    for (name, _) in own.iter_mut().filter(|(name, _)| added.iter().any(|(taken, _)| same_name(taken, name))) {
        name.insert_str(0, "_annals_source_");
    }
    Ok(format!(
        "CREATE MACRO main.{}(_annals_at) AS TABLE {}",
        ident(&format!("{}_known_at", table.name)),
        view.select(DUCKDB)?
    ))
}
