//! The general case: recovers the touched keys' observations, adds or withdraws a run's, and folds them again.
//!
//! A key that sat unchanged through 365 snapshots has 365 observations, and only a few can matter: those at a time
//! that is edited or noted (a mark), and the first after each mark. Only these are recovered.

use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::time::Time;

use super::{notes, rewrite};
use crate::storage::snapshots::Snapshots;
use crate::table::{FOREVER, Table};
use crate::warehouse::{Warehouse, time_at};

pub use rewrite::Rewritten;

#[derive(Clone, Copy)]
pub enum Edit {
    /// Adds the rows of `incoming`. A snapshot's absences follow from its entry in the ledger.
    Add { snapshot: bool },
    /// Leaves out a run that the ledger shows as undone. `snapshot` is its time, if it was one.
    Withdraw { run: i64, snapshot: Option<Time> },
    /// Changes no observation, and draws the keys' versions anew after a column's role has changed. If it `only_merges`,
    /// no column has come to be tracked, so a key with one version stays as it is.
    Regroup { only_merges: bool },
}

/// `run` is the run that makes the edit.
pub fn splice(warehouse: &Warehouse, table: &mut Table, run: i64, edit: Edit) -> Result<Rewritten> {
    warehouse.scratch("edits", &format!("AS {}", edits(table, edit)))?;
    let sql = "SELECT epoch_us(min(observed_at) FILTER (isfinite(observed_at))), count(*) FROM edits";
    let (since, count): (_, u64) = warehouse.one(sql, |row| Ok((time_at(row, 0)?, row.get(1)?)))?;
    if count == 0 {
        return Ok(Rewritten::default());
    }
    let snapshots = Snapshots::stage(warehouse, table, since)?;
    gather(warehouse, table, since)?;
    recover(warehouse, table, &snapshots, run, edit)?;
    fold(warehouse, table, &snapshots)?;
    merge(warehouse, table)?;
    renote(warehouse, table, &snapshots)?;
    rewrite::rewrite(warehouse, table, run)
}

/// The keys and times at which observations come or go.
fn edits(table: &Table, edit: Edit) -> String {
    let (keys, notes) = (table.keys("e"), table.notes());
    match edit {
        Edit::Add { .. } => format!("SELECT {keys}, observed_at FROM incoming e"),
        Edit::Regroup { only_merges } => format!(
            "SELECT DISTINCT {keys}, TIMESTAMPTZ '-infinity' AS observed_at FROM {} e WHERE NOT (superseded AND {only_merges})",
            table.closed()
        ),
        Edit::Withdraw { run, snapshot } => format!(
            "SELECT {keys}, observed_at FROM {segments} e WHERE run = {run}
             UNION SELECT {keys}, valid_to FROM {closed} e WHERE valid_to = {at}
             UNION SELECT {keys}, observed_at FROM {notes} e WHERE kind IN ('seen', 'gone') AND (run = {run} OR observed_at = {at})",
            segments = table.segments(snapshot),
            closed = table.closed(),
            at = snapshot.sql()
        ),
    }
}

/// Numbers the touched keys as `k`, and copies what is stored of each from its first edit on.
/// A segment that started before that is an anchor: its start stands, whatever the edit.
fn gather(warehouse: &Warehouse, table: &Table, since: Option<Time>) -> Result<()> {
    let (keys, same_key) = (table.keys("e"), table.same_key("e", "t"));
    warehouse.scratch(
        "touched",
        &format!("AS SELECT row_number() OVER (ORDER BY {keys}) AS k, {keys}, min(observed_at) AS since FROM edits e GROUP BY {keys}"),
    )?;
    warehouse.scratch(
        "stored",
        &format!(
            "AS SELECT k, e.*, e.observed_at < since AS anchor FROM {} e JOIN touched t ON {same_key} WHERE e.valid_to >= since",
            table.segments(since)
        ),
    )?;
    warehouse.scratch(
        "noted",
        &format!(
            "AS SELECT k, e.rowid AS row_id, e.* FROM {} e JOIN touched t ON {same_key}
             WHERE kind IN ('seen', 'gone') AND observed_at >= since",
            table.notes()
        ),
    )?;
    warehouse.scratch(
        "marks",
        &format!(
            "AS SELECT k, observed_at FROM edits e JOIN touched t ON {same_key} UNION SELECT k, observed_at FROM noted"
        ),
    )
}

/// Makes `observations`. Up to a row's `confirmed`, every snapshot that speaks for it is known to hold it.
fn recover(warehouse: &Warehouse, table: &Table, snapshots: &Snapshots, run: i64, edit: Edit) -> Result<()> {
    let (all, speaks) = (table.all("o"), snapshots.speaks_for("o"));
    let added = match edit {
        Edit::Add { snapshot } => format!(
            "UNION ALL
             SELECT k, observed_at, {run}, gone, observed_at, observed_at, false, fingerprint, {all}
             FROM incoming o JOIN touched t ON {} WHERE NOT (gone AND {snapshot})",
            table.same_key("o", "t")
        ),
        _ => String::new(),
    };
    let (withdrawn, unstored) = match edit {
        Edit::Withdraw { run, .. } => (run, 0),
        Edit::Add { .. } => (0, run),
        Edit::Regroup { .. } => (0, 0),
    };
    warehouse.scratch(
        "observations",
        &format!(
            "AS WITH marked AS MATERIALIZED (
                 SELECT m.observed_at AS mark, o.*
                 FROM marks m JOIN stored o ON o.k = m.k AND o.observed_at <= m.observed_at AND m.observed_at < o.valid_to
             ), instants AS MATERIALIZED (
                 SELECT k, observed_at FROM marks
                 UNION SELECT k, observed_at FROM stored WHERE NOT anchor
                 UNION SELECT k, min(s.taken_at)
                       FROM marked o JOIN snapshots s ON s.floor <= o.mark AND o.mark < s.taken_at
                       WHERE {speaks} GROUP BY k, mark
             )
             SELECT * FROM (
                 SELECT o.k, s.taken_at AS observed_at, s.run, false AS gone, o.valid_to AS confirmed,
                        s.taken_at AS valid_from, false AS anchor, o.fingerprint, {all}
                 FROM instants p
                 JOIN stored o ON o.k = p.k AND o.observed_at <= p.observed_at AND p.observed_at < o.valid_to
                 JOIN snapshots s ON s.taken_at = p.observed_at
                 -- Where runs share an instant, every observation up to the last one noted is noted itself.
                 ANTI JOIN noted n ON n.k = p.k AND n.observed_at = p.observed_at AND n.run >= s.run
                 WHERE s.run <> {unstored} AND {speaks}
                 UNION ALL
                 SELECT k, observed_at, run, false, valid_to, if(anchor, valid_from, observed_at), anchor, fingerprint, {all}
                 FROM stored o
                 UNION ALL
                 SELECT k, observed_at, run, kind = 'gone', observed_at, observed_at, false, NULL, {all} FROM noted o
                 {added}
             )
             WHERE run <> {withdrawn}
             QUALIFY row_number() OVER (PARTITION BY k, observed_at, run ORDER BY confirmed DESC) = 1"
        ),
    )
}

/// Makes `stretches`: each instant's last observation lasts until the next, or until a snapshot lacks it.
fn fold(warehouse: &Warehouse, table: &Table, snapshots: &Snapshots) -> Result<()> {
    let (all, speaks) = (table.all("o"), snapshots.speaks_for("o"));
    warehouse.scratch(
        "stretches",
        &format!(
            "AS WITH winners AS (
                 SELECT * FROM observations QUALIFY row_number() OVER (PARTITION BY k, observed_at ORDER BY run DESC) = 1
             ), points AS (
                 SELECT k, observed_at, lead(observed_at, 1, {FOREVER}) OVER (PARTITION BY k ORDER BY observed_at) AS next_point
                 FROM (SELECT k, observed_at FROM marks UNION SELECT k, observed_at FROM observations)
             ), spans AS MATERIALIZED (
                 SELECT w.*, least(confirmed, next_point) AS doubted_from,
                        lead(observed_at, 1, {FOREVER}) OVER (PARTITION BY k ORDER BY observed_at) AS next_at
                 FROM winners w JOIN points USING (k, observed_at)
             ), cuts AS (
                 SELECT k, observed_at, min(taken_at) AS cut_at, arg_min(run, (taken_at, run)) AS cut_run
                 FROM (
                     SELECT o.k, o.observed_at, s.taken_at, s.run
                     FROM (SELECT * FROM spans WHERE NOT gone AND doubted_from < next_at) o
                     JOIN snapshots s ON s.floor <= o.doubted_from AND o.doubted_from <= s.taken_at
                     WHERE o.observed_at < s.taken_at AND s.taken_at < o.next_at AND {speaks}
                     UNION ALL
                     SELECT o.k, o.observed_at, s.taken_at, s.run
                     FROM spans o JOIN snapshots s ON s.taken_at = o.observed_at
                     WHERE s.run > o.run AND NOT o.gone AND NOT o.anchor AND {speaks}
                 )
                 GROUP BY k, observed_at
             )
             SELECT k, observed_at, valid_from, run, fingerprint, {all}, coalesce(cut_at, next_at) AS valid_to,
                    coalesce(cut_run, lead(if(cut_at = observed_at, cut_run, run)) OVER (PARTITION BY k ORDER BY observed_at)) AS end_run
             FROM spans o LEFT JOIN cuts USING (k, observed_at)
             QUALIFY NOT gone AND cut_at IS DISTINCT FROM observed_at"
        ),
    )
}

/// Makes `folded`: equal neighbours become one segment, and each segment has the number of its key's `version`.
fn merge(warehouse: &Warehouse, table: &Table) -> Result<()> {
    warehouse.scratch(
        "folded",
        &format!(
            "AS WITH numbered AS (
                 SELECT o.*, b.k IS NULL OR {differs} AS starts_segment,
                        count(*) FILTER (b.k IS NULL OR {differs}) OVER so_far AS segment,
                        count(*) FILTER (b.k IS NULL OR {starts_version}) OVER so_far AS version
                 FROM stretches o LEFT JOIN stretches b ON b.k = o.k AND b.valid_to = o.observed_at
                 WINDOW so_far AS (PARTITION BY o.k ORDER BY o.observed_at)
             ), segments AS (
                 SELECT k, segment, max(valid_to) AS valid_to, arg_max_null(end_run, observed_at) AS end_run,
                        arg_max(fingerprint, observed_at) AS fingerprint
                 FROM numbered GROUP BY k, segment
             ), versions AS (
                 SELECT k, version, min(valid_from) AS valid_from, max(valid_to) AS valid_to FROM numbered GROUP BY k, version
             )
             SELECT o.k, o.version, o.observed_at, o.run, {all}, g.valid_to, g.end_run, g.fingerprint, v.valid_from,
                    g.valid_to < v.valid_to AS superseded
             FROM numbered o
             JOIN segments g ON g.k = o.k AND g.segment = o.segment
             JOIN versions v ON v.k = o.k AND v.version = o.version
             WHERE o.starts_segment",
            all = table.all("o"),
            differs = table.differs("o", "b", |_| true),
            starts_version = table.starts_version("o", "b")
        ),
    )
}

/// Notes each observation that the new segments and the ledger would not give back.
fn renote(warehouse: &Warehouse, table: &Table, snapshots: &Snapshots) -> Result<()> {
    warehouse.execute(&format!("DELETE FROM {} WHERE rowid IN (SELECT row_id FROM noted)", table.notes()))?;
    let rows = format!(
        "WITH shared AS (
             SELECT k, observed_at FROM observations GROUP BY k, observed_at HAVING count(*) > 1
             UNION
             SELECT o.k, o.observed_at FROM observations o JOIN snapshots s ON s.taken_at = o.observed_at
             WHERE s.run <> o.run AND {speaks}
         )
         SELECT o.* FROM observations o
         LEFT JOIN shared x ON x.k = o.k AND x.observed_at = o.observed_at
         LEFT JOIN folded f ON f.k = o.k AND f.observed_at = o.observed_at
         WHERE NOT o.anchor AND (x.k IS NOT NULL OR (f.k IS NULL AND o.run NOT IN (SELECT run FROM snapshots)))",
        speaks = snapshots.speaks_for("o")
    );
    notes::keep_observations(warehouse, table, &rows)
}
