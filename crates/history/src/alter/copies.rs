//! Numbering the equal rows of a table without a key, after rows that differed may have become equal.
//!
//! While a row is there n times, its copies 1 to n are live. So a copy starts when that count rises to its number, and
//! ends when the count falls below it.

use crate::storage::displaced;
use crate::table::displaced::SEGMENT;
use annals_core::error::Result;
use annals_core::sql::Literal;
use itertools::Itertools;

use crate::table::{COPY, FOREVER, Table};
use crate::timeline::splice::Rewritten;
use crate::warehouse::Warehouse;

pub(super) fn renumber(warehouse: &Warehouse, table: &mut Table, run: i64) -> Result<Rewritten> {
    let (copy, first_id) =
        (table.column(COPY).map(|column| column.stored()).unwrap_or_default(), table.next_version_id);
    warehouse.create_temporary(
        "copies_before",
        &format!(
            "AS SELECT *, row_number() OVER (PARTITION BY k, observed_at ORDER BY {copy}, version_id) AS nth
             FROM (SELECT *, dense_rank() OVER (ORDER BY {values}) AS k FROM {segments} s)",
            values = table.keyed_by(&table.visible_key()).keys("s"),
            segments = table.segments(None)
        ),
    )?;
    warehouse.create_temporary(
        "copies_after",
        &format!(
            "AS WITH steps AS (
                 SELECT k, moment, CAST(sum(step) AS BIGINT) AS step, max(end_run) AS end_run
                 FROM (SELECT k, observed_at AS moment, 1 AS step, NULL AS end_run FROM copies_before
                       UNION ALL SELECT k, valid_to, -1, end_run FROM copies_before)
                 GROUP BY k, moment
             ), turns AS (
                 SELECT *, unnest(range(1, abs(step) + 1)) AS nth
                 FROM (SELECT *, CAST(sum(step) OVER (PARTITION BY k ORDER BY moment) AS BIGINT) - greatest(step, 0) AS below FROM steps)
             ), spans AS (
                 SELECT k, moment, nth, below + nth AS copy, lead(moment) OVER own AS valid_to, lead(end_run) OVER own AS end_run
                 FROM turns WINDOW own AS (PARTITION BY k, below + nth ORDER BY moment) QUALIFY step > 0
             )
             SELECT o.* EXCLUDE (row_id, k, nth) REPLACE (
                        s.copy AS {copy}, o.observed_at AS valid_from, s.valid_to AS valid_to, s.end_run AS end_run,
                        false AS superseded, NULL::UBIGINT AS fingerprint,
                        if(o.observed_at = o.valid_from, o.version_id,
                           {first_id} - 1 + row_number() OVER (PARTITION BY o.observed_at = o.valid_from)) AS version_id)
             FROM spans s JOIN copies_before o ON o.k = s.k AND o.observed_at = s.moment AND o.nth = s.nth"
        ),
    )?;
    let apart = |one: &str, other: &str| {
        let same = SEGMENT.split(", ").map(|name| format!("a.{name} IS NOT DISTINCT FROM b.{name}")).join(" AND ");
        format!("(FROM {one} a ANTI JOIN {other} b ON {same})")
    };
    displaced::record(
        warehouse,
        table,
        run,
        &apart("copies_before", "copies_after"),
        &apart("copies_after", "copies_before"),
    )?;
    let ([open, closed, notes], name) = (table.storage(), table.name.sql());
    let vanished = "SELECT version_id FROM copies_before EXCEPT SELECT version_id FROM copies_after";
    // A note tells what one copy was, and no longer which. Without its notes, a run cannot be undone.
    warehouse.execute(&format!(
        "DELETE FROM {open}; DELETE FROM {closed};
         INSERT INTO {open} BY NAME SELECT * EXCLUDE (valid_to, end_run, superseded) FROM copies_after WHERE valid_to = {FOREVER};
         INSERT INTO {closed} BY NAME FROM copies_after WHERE valid_to < {FOREVER};
         UPDATE _annals.runs SET pruned = true WHERE run IN (SELECT run FROM {notes} WHERE kind = 'seen');
         DELETE FROM {notes} WHERE kind <> 'scope' AND (kind <> 'quarantined' OR {copy} IS NULL);
         INSERT INTO {notes} BY NAME SELECT 'gone' AS kind, valid_to AS observed_at, end_run AS run, {keys} FROM {closed} s
         WHERE end_run NOT IN (SELECT run FROM _annals.runs WHERE kind = 'snapshot');
         UPDATE _annals.retired SET successor = NULL WHERE table_name = {name} AND successor IN ({vanished});
         INSERT INTO _annals.retired SELECT {name}, version_id, NULL, {run} FROM ({vanished})",
        keys = table.keys("s")
    ))?;
    let sql = format!(
        "SELECT count(*) FILTER (version_id >= {first_id}), (SELECT count(*) FROM ({vanished})) FROM copies_after"
    );
    let (added, removed): (u64, u64) = warehouse.one(&sql, |row| row.try_into())?;
    table.next_version_id += added.cast_signed();
    Ok(Rewritten { added, altered: 0, removed })
}
