//! The quarantined rows, and whether a later run has resolved each.
//!
//! A row is resolved by a later run that has read its key well, or by a later snapshot that would have had the row and
//! has set no such row aside. Both are worked out from history, so an undo takes them back.

use annals_core::error::Result;
use annals_core::sql::{self, Literal};
use itertools::Itertools;

use super::rows::Rows;
use crate::table::typed_key::parsed;
use crate::table::{Column, Table};
use crate::warehouse::Warehouse;

/// The query of no table, which has the columns of any.
const NONE: &str =
    "SELECT run, table_name AS \"table\", input, line, reason, false AS resolved, run AS resolved_by, record
                    FROM _annals.rejects WHERE false";

/// `None` is every table.
pub fn rejects(warehouse: Warehouse, name: Option<&str>, only_unresolved: bool) -> Result<Rows> {
    let with_rejects: Vec<String> =
        warehouse.rows("SELECT DISTINCT table_name FROM _annals.rejects", |row| row.get(0))?;
    let tables = Table::chosen(&warehouse, name.map(String::from).as_slice())?;
    let mut queries = vec![NONE.to_owned()];
    for table in tables.iter().filter(|table| with_rejects.contains(&table.name)) {
        queries.push(of_table(&warehouse, table)?);
    }
    let all = queries.iter().map(|query| format!("({query})")).join(" UNION ALL ");
    Ok(Rows::new(
        warehouse,
        format!("FROM ({all}) WHERE NOT (resolved AND {only_unresolved}) ORDER BY run, input, line"),
    ))
}

/// A query for one table's. The rows of a run that was undone count as resolved by that undo.
pub(super) fn of_table(warehouse: &Warehouse, table: &Table) -> Result<String> {
    let keyed = table.keyed_by(&table.visible_key());
    let (key, notes, segments) = (keyed.key(), table.notes(), table.segments(None));
    let values =
        key.iter().map(|column| format!("{} AS {}", value_in_record(table, column), column.stored())).join(", ");
    let is_read = match table.settings.is_keyless() {
        true => "false".into(),
        false => sql::all(key.iter().map(|column| format!("{} IS NOT NULL", column.of("r")))),
    };
    let in_scope = sql::all(table.scope().map(|column| format!("NOT {}", column.differs("n", "s"))));
    // A bad row from before a column was ignored has that column's value.
    let is_withheld = table.ignored().next().is_some();
    Ok(format!(
        "WITH runs AS (SELECT run, kind, status, as_of, scoped, undone_by, input, {shard} AS shard FROM _annals.runs WHERE table_name = {name}),
         own AS MATERIALIZED (
             SELECT *, {is_read} AS has_key FROM (
                 SELECT r.rowid AS reject, r.*, as_of, undone_by, shard, kind, {values}
                 FROM _annals.rejects r JOIN runs USING (run) WHERE table_name = {name}) r
         ), by_key AS (
             SELECT reject, min(s.run) AS run
             FROM own r JOIN (SELECT {keys}, run FROM {segments} s
                              UNION ALL SELECT {keys}, end_run FROM {closed} s
                              UNION ALL SELECT {keys}, run FROM {notes} s WHERE kind IN ('seen', 'gone')) s ON {same_key}
             WHERE has_key AND s.run > r.run AND s.run IN (SELECT run FROM runs WHERE kind <> 'snapshot' OR as_of >= r.as_of)
             GROUP BY reject
         ), by_snapshot AS (
             SELECT reject, min(l.run) AS run
             FROM own r JOIN runs l ON l.run > r.run AND l.as_of >= r.as_of AND l.kind = 'snapshot' AND l.status = 'loaded'
             WHERE NOT EXISTS (FROM own s WHERE s.run = l.run AND if(r.has_key AND s.has_key, {same_key}, NOT r.has_key AND NOT s.has_key OR s.reason = r.reason))
               AND (NOT l.scoped OR (l.shard = r.shard AND {only_shard}) OR (l.input = r.input AND l.shard IS NOT DISTINCT FROM r.shard)
                    OR EXISTS (FROM {segments} s JOIN {notes} n ON n.kind = 'scope' AND {in_scope}
                               WHERE n.run = l.run AND {same_key} AND s.observed_at <= l.as_of AND l.as_of <= s.valid_to))
             GROUP BY reject
         )
         SELECT r.run, table_name AS \"table\", input, line, if({is_withheld}, 'withheld', reason) AS reason,
                least(undone_by, k.run, s.run) IS NOT NULL AS resolved, least(undone_by, k.run, s.run) AS resolved_by,
                if({is_withheld}, NULL, record) AS record
         FROM own r LEFT JOIN by_key k USING (reject) LEFT JOIN by_snapshot s USING (reject)",
        name = table.name.sql(),
        shard = if warehouse.format < 2 { "NULL::VARCHAR" } else { "shard" },
        keys = keyed.keys("s"),
        closed = table.closed(),
        same_key = keyed.same_key("r", "s"),
        only_shard = table.scope().count() == 1
    ))
}

/// An expression for a column's value in a reject `r`. Its record has the source's names, or else its fields in order.
fn value_in_record(table: &Table, column: &Column) -> String {
    let renamed = table.settings.rename.iter().filter(|(_, stored)| **stored == column.name).map(|(source, _)| source);
    let member =
        |name: &String| format!("r.record ->> {}", format!("/{}", name.replace('~', "~0").replace('/', "~1")).sql());
    let named = [&column.name].into_iter().chain(renamed).map(member).join(", ");
    let position =
        format!("(SELECT min(position) FROM _annals.run_columns c WHERE c.run = r.run AND column_id = {})", column.id);
    parsed(column, &format!("if(json_type(r.record) = 'ARRAY', r.record ->> {position}, coalesce({named}))"))
}
