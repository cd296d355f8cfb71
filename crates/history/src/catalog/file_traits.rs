//! How a table's files have been written, by which the next is read and judged. Each run keeps its own, so that an undo
//! takes them back too.

use annals_core::error::{OrFail, Result};
use annals_core::sql::Literal;
use annals_core::value::Evidence;
use annals_core::value::time::Time;
use serde::{Deserialize, Serialize};

use super::ledger;
use crate::warehouse::{Warehouse, time_at};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileTraits {
    /// What the last files have shown of their numbers and dates. Another delimiter is a sign of another writer, so it
    /// holds only for files with this one.
    pub shown: Evidence,
    pub delimiter: Option<char>,
    /// Whether the last text file ended in a row break.
    pub ends_line: Option<bool>,
    /// Whether a row that `skip_footer` left out of it had the shape of a row.
    pub footer_is_row: Option<bool>,
    /// This run's folder had a `_SUCCESS`.
    pub has_marker: bool,
    /// This run's snapshot had a row whose key could not be read.
    pub ends_no_key: bool,
}

impl FileTraits {
    /// Those of the table's last file that is in force.
    pub fn last(warehouse: &Warehouse, table: &str, shard: Option<&str>) -> Result<Self> {
        let newest = format!("AND {} ORDER BY run DESC LIMIT 1", ledger::of_shard(warehouse, shard));
        let found = Self::select(warehouse, table, &newest)?;
        Ok(found.into_iter().next().map(|(.., traits)| traits).unwrap_or_default())
    }

    /// The run and the time of each snapshot after `since` that ends no key.
    pub fn ending_no_key(warehouse: &Warehouse, table: &str, since: Time) -> Result<Vec<(i64, Time)>> {
        let found = Self::select(warehouse, table, &format!("AND rejected > 0 AND as_of > {}", since.sql()))?;
        Ok(found.into_iter().filter(|(.., traits)| traits.ends_no_key).map(|(run, at, _)| (run, at)).collect())
    }

    /// `rest` ends the query.
    fn select(warehouse: &Warehouse, table: &str, rest: &str) -> Result<Vec<(i64, Time, Self)>> {
        // Only a dry run leaves a warehouse unmigrated.
        if warehouse.format < 2 {
            return Ok(vec![]);
        }
        let sql = format!(
            "SELECT run, epoch_us(as_of), file_traits FROM _annals.runs WHERE {} AND file_traits IS NOT NULL {rest}",
            ledger::in_force(table)
        );
        let rows = warehouse.rows(&sql, |row| Ok((row.get(0)?, time_at(row, 1)?, row.get::<_, String>(2)?)))?;
        let read = |(run, at, json): (i64, Option<Time>, String)| {
            Ok((run, at.unwrap_or_default(), serde_json::from_str(&json).or_fail("reading the ledger")?))
        };
        rows.into_iter().map(read).collect()
    }
}
