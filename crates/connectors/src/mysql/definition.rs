//! What only SHOW CREATE TABLE tells of a table. MariaDB's `information_schema` hides constraints from a user who
//! has just SELECT.

use annals_core::error::{OrFail, Result};
use itertools::Itertools;
use regex::Regex;

use crate::sql::Database;

/// A name in the quotes of either `sql_mode`, or in none.
pub(crate) const NAME: &str = r#"(?:`(?:[^`]|``)*`|"(?:[^"]|"")*"|[\w$]+)"#;

/// A foreign key that changes rows. Its changes fire no trigger, and are not in the binlog.
#[derive(Clone)]
pub(super) struct Cascade {
    pub(super) name: String,
    /// The schema, the name and the columns of the table that it refers to.
    pub(super) schema: String,
    pub(super) parent: String,
    pub(super) columns: Vec<String>,
    pub(super) on_delete: bool,
    pub(super) on_update: bool,
}

/// `None` if this user may not see it, as with grants on single columns.
fn definition(database: &mut dyn Database, schema: &str, name: &str) -> Result<Option<String>> {
    let shown = database.one_if_allowed(&format!("SHOW CREATE TABLE {}", database.qualified(schema, name)))?;
    Ok(Some(shown.text(1).to_owned()).filter(|text| !text.is_empty()))
}

fn pattern(pattern: &str) -> Result<Regex> {
    Regex::new(&pattern.replace("NAME", NAME)).or_fail("reading a table's definition")
}

fn unquoted(name: &str) -> String {
    match name.get(..1) {
        Some(quote @ ("`" | "\"")) => name[1..name.len() - 1].replace(&quote.repeat(2), quote),
        _ => name.into(),
    }
}

/// The table's own cascades. `None` if they cannot be seen.
pub(super) fn cascades(database: &mut dyn Database, schema: &str, name: &str) -> Result<Option<Vec<Cascade>>> {
    let Some(text) = definition(database, schema, name)? else { return Ok(None) };
    if !text.contains("FOREIGN KEY") {
        return Ok(Some(vec![]));
    }
    let names = pattern("NAME")?;
    let key = pattern(
        r"CONSTRAINT (NAME) FOREIGN KEY \((?:NAME|, )+\) REFERENCES (?:(NAME)\.)?(NAME) \(((?:NAME|, )+)\)([A-Z ]*)",
    )?;
    let cascades = key.captures_iter(&text).map(|found| {
        let acts_on = |event| ["CASCADE", "SET"].iter().any(|rule| found[5].contains(&format!("ON {event} {rule}")));
        Cascade {
            name: unquoted(&found[1]),
            schema: found.get(2).map_or_else(|| schema.into(), |schema| unquoted(schema.as_str())),
            parent: unquoted(&found[3]),
            columns: names.find_iter(&found[4]).map(|column| unquoted(column.as_str())).collect(),
            on_delete: acts_on("DELETE"),
            on_update: acts_on("UPDATE"),
        }
    });
    Ok(Some(cascades.filter(|cascade| cascade.on_delete || cascade.on_update).collect()))
}

/// Those that can reach the table: its own, its parents', and so on up. `None` if some cannot be seen.
pub(super) fn cascades_into(database: &mut dyn Database, schema: &str, name: &str) -> Result<Option<Vec<Cascade>>> {
    let (mut tables, mut all) = (vec![(schema.to_owned(), name.to_owned())], Vec::new());
    let mut next = 0;
    while let Some((schema, name)) = tables.get(next) {
        let Some(own) = cascades(database, schema, name)? else { return Ok(None) };
        let parents = own.iter().map(|cascade| (cascade.schema.clone(), cascade.parent.clone()));
        tables = tables.into_iter().chain(parents).unique().collect();
        all.extend(own);
        next += 1;
    }
    Ok(Some(all))
}

/// MariaDB's JSON is text with a check.
pub(super) fn json_texts(database: &mut dyn Database, schema: &str, name: &str) -> Result<Vec<String>> {
    let Some(text) = definition(database, schema, name)?.filter(|text| text.contains("json_valid(")) else {
        return Ok(vec![]);
    };
    Ok(pattern(r"CHECK \(json_valid\((NAME)\)\)")?.captures_iter(&text).map(|found| unquoted(&found[1])).collect())
}
