//! What was restated between two load times: where the later history differs in the past that the earlier one had.

use annals_core::error::{Error, Result};
use annals_core::value::time::Time;
use itertools::Itertools;

use super::rows::MARKS;
use super::{Rows, added, known};
use crate::table::{Column, FOREVER, Role, Table};
use crate::views::known::Known;
use crate::warehouse::Warehouse;

/// For each key and stretch of time in which the two differ, a row of what it `was` and one of what it is `now`. Either is
/// missing where the key was not live. A stretch without an end reaches the newest observation of `from`.
pub fn restated(warehouse: Warehouse, name: &str, from: Time, to: Time) -> Result<Rows> {
    if from > to {
        return Err(Error::usage("the earlier load time is after the later one").with_hint("swap them"));
    }
    let stored = Table::named(&warehouse, name)?;
    let (was, now) = (known(&warehouse, &stored, from)?, known(&warehouse, &stored, to)?);
    let (table, keys) = (&was.table, was.table.keys("v"));
    let clipped = |known: &Known| {
        format!(
            "SELECT {}, valid_from, if(valid_to <= newest, valid_to, {FOREVER}) AS valid_to
             FROM {} v, reach WHERE valid_from <= newest",
            table.all("v"),
            known.versions()
        )
    };
    // A value that is written in place belongs to no time, so it cannot be restated.
    let differs = table.differs("a", "b", |role| role == Role::Tracked);
    let same_version = format!(
        "{} AND a.valid_from = b.valid_from AND a.valid_to = b.valid_to AND NOT {differs}",
        table.same_key("a", "b")
    );
    let holds = |side: &str| {
        format!("{} AND {side}.valid_from <= v.starts AND v.starts < {side}.valid_to", table.same_key("v", side))
    };
    let side = |label: &str, side: &str, mark: char| {
        let marked = |column: &Column| format!("if({}, '{mark}', ' ')", column.differs("a", "b"));
        format!(
            "SELECT '{label}' AS change, {}, starts, ends, if(a.valid_from IS NULL OR b.valid_from IS NULL, '{mark}', concat('{mark}', {})) AS marks
             FROM stretches v LEFT JOIN only_was a ON {} LEFT JOIN only_now b ON {}
             WHERE {side}.valid_from IS NOT NULL AND (a.valid_from IS NULL OR b.valid_from IS NULL OR {differs})",
            table.all(side),
            table.shown().map(marked).join(", "),
            holds("a"),
            holds("b")
        )
    };
    let [change, valid_from, valid_to] = ["change", "valid_from", "valid_to"].map(|name| added(table, name));
    let sql = format!(
        "WITH reach AS (SELECT max(as_of) AS newest FROM {runs}),
         was AS MATERIALIZED ({was}), now AS MATERIALIZED ({now}),
         only_was AS MATERIALIZED (FROM was a ANTI JOIN now b ON {same_version}),
         only_now AS MATERIALIZED (FROM now b ANTI JOIN was a ON {same_version}),
         stretches AS MATERIALIZED (
             SELECT *, lead(starts) OVER (PARTITION BY {keys} ORDER BY starts) AS ends FROM (
                 SELECT DISTINCT * FROM (SELECT {keys}, unnest([valid_from, valid_to]) AS starts FROM (FROM only_was UNION ALL FROM only_now) v)) v
         )
         SELECT v.change AS {change}, {named}, v.starts AS {valid_from}, nullif(v.ends, {FOREVER}) AS {valid_to}, v.marks AS {MARKS}
         FROM ({} UNION ALL {}) v ORDER BY {keys}, v.starts, v.change DESC",
        side("was", "a", '-'),
        side("now", "b", '+'),
        runs = was.runs,
        was = clipped(&was),
        now = clipped(&now),
        named = table.all_named("v")
    );
    Ok(Rows::marked(warehouse, sql).of(table))
}
