//! A source's tables and their keys.

use annals_core::config::{Plan, same_name};
use annals_core::error::{Error, Result, nearest};
use itertools::Itertools;

use super::Database;
use super::server::Sibling;
use crate::listed::Listed;

pub struct Key {
    pub columns: Vec<String>,
    pub primary: bool,
}

pub fn tables(database: &mut dyn Database) -> Result<Vec<Listed>> {
    let rows = database.tables()?;
    let listed = rows.iter().map(|row| Listed {
        schema: row.text(0).into(),
        name: row.text(1).into(),
        in_reach: row.is_true(2),
        is_view: row.is_true(3),
        is_restricted: row.is_true(4),
        is_partition: row.is_true(5),
    });
    Ok(listed.sorted_by_key(|table| (!table.in_reach, table.path())).collect())
}

/// The table that `from` names: by its exact name, else whatever the case.
pub fn find<'a>(tables: &'a [Listed], from: &str) -> Result<&'a Listed> {
    let named = |same: fn(&str, &str) -> bool| {
        tables
            .iter()
            .filter(move |table| (table.in_reach && same(&table.name, from)) || same(&table.whole_name(), from))
    };
    if let Some(table) = named(|a, b| a == b).next().or_else(|| named(same_name).exactly_one().ok()) {
        return Ok(table);
    }
    Err(missing(tables, from, &[]))
}

/// `find`, for a configured table. It suggests none that `others` are read from.
pub(crate) fn find_among<'a>(tables: &'a [Listed], from: &str, others: &[Sibling]) -> Result<&'a Listed> {
    find(tables, from).map_err(|_| missing(tables, from, others))
}

fn missing(tables: &[Listed], from: &str, others: &[Sibling]) -> Error {
    let taken = others.iter().filter(|other| other.from != from).map(|other| &other.from).collect_vec();
    let is_free = |table: &&Listed| {
        !taken.iter().any(|from| same_name(from, &table.path()) || same_name(from, &table.whole_name()))
    };
    let paths = tables.iter().filter(is_free).map(Listed::path).collect_vec();
    let hint = match nearest(from, paths.iter().map(String::as_str)) {
        Some(known) => format!("set from = {known:?} if that is the one"),
        None if tables.is_empty() => {
            "this user sees no tables there at all; check the url and the user's grants".into()
        }
        None if from.contains('*') => {
            "a section is for one table. `annals init --update --tables` takes a pattern".into()
        }
        None => {
            "if it was renamed, set from to its new name. If it was dropped, take its section out, and its history \
                 stays. Else check the user's grants"
                .into()
        }
    };
    Error::failed(format!("the source has no table {from:?}")).with_hint(hint)
}

/// The primary key, else a unique key without NULLs.
pub fn best_key(database: &mut dyn Database, table: &Listed) -> Result<Option<Key>> {
    let rows = database.keys(table)?;
    Ok(rows.first().map(|first| Key {
        columns: rows.iter().filter(|row| row.text(0) == first.text(0)).map(|row| row.text(1).into()).collect(),
        primary: first.is_true(2),
    }))
}

/// Only a table has changes of its own in a log.
pub fn loggable(table: &Listed) -> Result<&Listed> {
    Some(table).filter(|table| !table.is_view).ok_or_else(|| {
        Error::usage("log capture needs a table, not a view or a partition")
            .with_hint("use snapshot, timestamp or sequence capture for it")
    })
}

/// The plan with its key filled in, and a blind spot unless the source enforces that key.
pub(crate) fn keyed(database: &mut dyn Database, table: &Listed, plan: &Plan) -> Result<(Plan, Option<String>)> {
    let (rows, mut plan) = (database.keys(table)?, plan.clone());
    if plan.settings.key.is_empty() {
        plan.settings.key = rows.iter().filter(|row| row.is_true(2)).map(|row| row.text(1).into()).collect();
    }
    if plan.settings.key.is_empty() {
        return Err(Error::usage(format!("no key is set, and {} declares none", table.path()))
            .with_hint("set key = [...], or use snapshot capture with keyless = true"));
    }
    let in_key = |row: &crate::sql::TextRow| plan.lists(&plan.settings.key, plan.stored_name(row.text(1)));
    let enforced = rows.chunk_by(|a, b| a.text(0) == b.text(0)).any(|unique| unique.iter().all(in_key));

    let blind_spot = "the source does not enforce its key, and the log cannot show two rows that share one";
    Ok((plan, (!enforced).then(|| blind_spot.into())))
}
