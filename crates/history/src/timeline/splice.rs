//! The general case: recovers the touched keys' observations, adds or withdraws a run's, and folds them again.
//!
//! A key that sat unchanged through 365 snapshots has 365 observations, and only a few can matter: those at a time
//! that is edited or noted (a mark), and the first after each mark. Only these are recovered.
//!
//! The steps sort and join times, and carry no values but the key's and the scope's. Each row's `origin` and `origin_id`
//! say which row of `valued` has the rest.

use annals_core::error::Result;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::{notes, rewrite};
use crate::dialect::Dialect;
use crate::engine::Engine;
use crate::storage::snapshots::Snapshots;
use crate::table::relation::Relation;
use crate::table::{Role, Table};
use crate::warehouse::time_at;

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
pub fn splice(engine: &dyn Engine, table: &mut Table, run: i64, edit: Edit) -> Result<Rewritten> {
    let edits = engine.create_as("edits", &|dialect| edits(dialect, table, edit))?;
    let extent = |Dialect { epoch_us, beginning, forever, .. }| {
        format!(
            "SELECT {epoch_us}(min(observed_at) FILTER (WHERE observed_at > {beginning} AND observed_at < {forever})), count(*) FROM {edits}"
        )
    };
    let (since, count): (_, u64) = engine.one(&extent, |row| Ok((time_at(row, 0)?, row.get(1)?)))?;
    if count == 0 {
        return Ok(Rewritten::default());
    }
    let snapshots = Snapshots::stage(engine, table, since)?;
    engine.warehouse().plan_for(table)?;
    gather(engine, table, since)?;
    gather_values(engine, table, edit)?;
    recover(engine, table, &snapshots, run, edit)?;
    fold(engine, &snapshots)?;
    merge(engine, table)?;
    renote(engine, table, &snapshots)?;
    rewrite::rewrite(engine, table, run)
}

/// The keys and times at which observations come or go.
fn edits(dialect: Dialect, table: &Table, edit: Edit) -> String {
    let (keys, notes) = (table.keys("e"), table.notes());
    match edit {
        Edit::Add { .. } => format!("SELECT {keys}, observed_at FROM incoming e"),
        Edit::Regroup { only_merges } => format!(
            "SELECT DISTINCT {keys}, {} AS observed_at FROM {} e WHERE NOT (superseded AND {only_merges})", dialect.beginning, table.closed()
        ),
        Edit::Withdraw { run, snapshot } => format!(
            "SELECT {keys}, observed_at FROM {segments} e WHERE run = {run}
             UNION SELECT {keys}, valid_to FROM {closed} e WHERE valid_to = {at}
             UNION SELECT {keys}, observed_at FROM {notes} e WHERE kind IN ('seen', 'gone') AND (run = {run} OR observed_at = {at})",
            segments = table.segments_in(dialect, snapshot),
            closed = table.closed(),
            at = dialect.time(snapshot)
        ),
    }
}

/// Numbers the touched keys as `k`, and copies what is stored of each from its first edit on.
/// A segment that started before that is an anchor: its start stands, whatever the edit.
fn gather(engine: &dyn Engine, table: &Table, since: Option<Time>) -> Result<Relation> {
    let (keys, same_key) = (table.keys("e"), table.same_key("e", "t"));
    engine.create_as("touched", &|_| format!("SELECT row_number() OVER (ORDER BY {keys}) AS k, {keys}, min(observed_at) AS since FROM edits e GROUP BY {keys}"),
    )?;
    engine.create_as("stored", &|dialect| format!("SELECT k, e.*, e.observed_at < since AS anchor FROM {} e JOIN touched t ON {same_key} WHERE e.valid_to >= since",
            table.segments_in(dialect, since)
        ),
    )?;
    engine.create_as("noted", &|_| {
        format!(
            "SELECT k, e.rowid AS row_id, e.* FROM {} e JOIN touched t ON {same_key}
             WHERE kind IN ('seen', 'gone') AND observed_at >= since",
            table.notes()
        )
    })?;
    engine.create_as("marks", &|_| {
        format!(
            "SELECT k, observed_at FROM edits e JOIN touched t ON {same_key} UNION SELECT k, observed_at FROM noted"
        )
    })
}

/// The origin of a row `o` of `stored`, of `noted` and of `incoming`. Open and closed segments are numbered apart.
fn origins(Dialect { forever, .. }: Dialect) -> [String; 3] {
    [(&*format!("if(o.valid_to = {forever}, 0, 1)"), "row_id"), ("2", "row_id"), ("3", "seq")]
        .map(|(origin, id)| format!("{origin} AS origin, o.{id} AS origin_id"))
}

/// Makes `valued`: the values of every row that an observation can come from.
fn gather_values(engine: &dyn Engine, table: &Table, edit: Edit) -> Result<Relation> {
    let (all, count) = (table.all("o"), if matches!(edit, Edit::Add { .. }) { 3 } else { 2 });
    engine.create_as("valued", &|dialect| {
        let sources = ["stored", "noted", "incoming"].into_iter().zip(origins(dialect)).take(count);
        sources.map(|(source, origin)| format!("SELECT {origin}, {all} FROM {source} o")).join(" UNION ALL ")
    })
}

/// The columns of a row `o` that tell whether a snapshot speaks for it.
fn key_and_scope(table: &Table) -> String {
    table.columns.iter().filter(|it| it.role == Role::Key || it.in_scope).map(|column| column.of("o")).join(", ")
}

/// `rows` is a relation with origins. Gives its `columns`, of a row `o`, and all the values.
fn with_values(table: &Table, rows: &str, columns: &str) -> String {
    format!(
        "SELECT {columns}, {} FROM {rows} o JOIN valued v ON v.origin = o.origin AND v.origin_id = o.origin_id",
        table.all("v")
    )
}

/// Makes `observations`. Up to a row's `confirmed`, every snapshot that speaks for it is known to hold it.
fn recover(engine: &dyn Engine, table: &Table, snapshots: &Snapshots, run: i64, edit: Edit) -> Result<Relation> {
    let (own, speaks) = (key_and_scope(table), snapshots.speaks_for("o"));
    let added = |origin: &str| match edit {
        Edit::Add { snapshot } => format!(
            "UNION ALL
             SELECT k, observed_at, {run}, gone, observed_at, observed_at, false, fingerprint, {origin}, {own}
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
    engine.create_as("observations", &|dialect @ Dialect { materialized, .. }| {
        let [of_stored, of_noted, of_incoming] = origins(dialect);
        let added = added(&of_incoming);
        format!("WITH segments AS (
                 SELECT k, observed_at, valid_from, valid_to, run, anchor, fingerprint, {of_stored}, {own} FROM stored o
             ), marked AS {materialized} (
                 SELECT m.observed_at AS mark, o.*
                 FROM marks m JOIN segments o ON o.k = m.k AND o.observed_at <= m.observed_at AND m.observed_at < o.valid_to
             ), instants AS {materialized} (
                 SELECT k, observed_at FROM marks
                 UNION SELECT k, min(s.taken_at)
                       FROM marked o JOIN snapshots s ON s.floor <= o.mark AND o.mark < s.taken_at
                       WHERE {speaks} GROUP BY k, mark
             ), held AS (
                 -- A segment's own start needs no search, which would cost the square of its key's versions.
                 SELECT o.observed_at AS instant, o.* FROM segments o WHERE NOT anchor
                 UNION ALL
                 SELECT p.observed_at, o.*
                 FROM instants p JOIN segments o ON o.k = p.k AND o.observed_at <= p.observed_at AND p.observed_at < o.valid_to
                 WHERE o.anchor OR o.observed_at < p.observed_at
             )
             SELECT * FROM (
                 SELECT o.k, s.taken_at AS observed_at, s.run, false AS gone, o.valid_to AS confirmed,
                        s.taken_at AS valid_from, false AS anchor, o.fingerprint, o.origin, o.origin_id, {own}
                 FROM held o
                 JOIN snapshots s ON s.taken_at = o.instant
                 -- Where runs share an instant, every observation up to the last one noted is noted itself.
                 ANTI JOIN noted n ON n.k = o.k AND n.observed_at = o.instant AND n.run >= s.run
                 WHERE s.run <> {unstored} AND {speaks}
                 UNION ALL
                 SELECT k, observed_at, run, false, valid_to, if(anchor, valid_from, observed_at), anchor, fingerprint, origin, origin_id, {own}
                 FROM segments o
                 UNION ALL
                 SELECT k, observed_at, run, kind = 'gone', observed_at, observed_at, false, NULL, {of_noted}, {own} FROM noted o
                 {added}
             )
             WHERE run <> {withdrawn}
             QUALIFY row_number() OVER (PARTITION BY k, observed_at, run ORDER BY confirmed DESC) = 1"
        )
    })
}

/// Makes `stretches`: each instant's last observation lasts until the next, or until a snapshot lacks it.
fn fold(engine: &dyn Engine, snapshots: &Snapshots) -> Result<Relation> {
    let speaks = snapshots.speaks_for("o");
    engine.create_as("stretches", &|Dialect { forever, materialized, .. }| format!("WITH winners AS (
                 SELECT * FROM observations QUALIFY row_number() OVER (PARTITION BY k, observed_at ORDER BY run DESC) = 1
             ), points AS (
                 SELECT k, observed_at, lead(observed_at, 1, {forever}) OVER (PARTITION BY k ORDER BY observed_at) AS next_point
                 FROM (SELECT k, observed_at FROM marks UNION SELECT k, observed_at FROM observations)
             ), spans AS {materialized} (
                 SELECT w.*, least(confirmed, next_point) AS doubted_from,
                        lead(observed_at, 1, {forever}) OVER (PARTITION BY k ORDER BY observed_at) AS next_at
                 FROM winners w JOIN points USING (k, observed_at)
             ), cuts AS (
                 SELECT k, observed_at, min(taken_at) AS cut_at, min_by(run, (taken_at, run)) AS cut_run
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
             SELECT k, observed_at, valid_from, run, fingerprint, origin, origin_id, coalesce(cut_at, next_at) AS valid_to,
                    coalesce(cut_run, lead(if(cut_at = observed_at, cut_run, run)) OVER (PARTITION BY k ORDER BY observed_at)) AS end_run
             FROM spans o LEFT JOIN cuts USING (k, observed_at)
             QUALIFY NOT gone AND cut_at IS DISTINCT FROM observed_at"
        ),
    )
}

/// Makes `folded`: equal neighbours become one segment, and each segment has the number of its key's `version`.
fn merge(engine: &dyn Engine, table: &Table) -> Result<Relation> {
    // The stretches that follow another without a gap.
    engine.create_as("joints", &|dialect| {
        let touching = |side: &str| {
            format!(
                "(SELECT o.k, o.observed_at, {side}.origin, {side}.origin_id
                  FROM stretches o JOIN stretches b ON b.k = o.k AND b.valid_to = o.observed_at)"
            )
        };
        let [later, earlier] = ["o", "b"].map(|side| with_values(table, &touching(side), "o.k, o.observed_at"));
        format!(
            "SELECT o.k, o.observed_at, {} AS differs, {} AS starts_version
             FROM ({later}) o JOIN ({earlier}) b ON b.k = o.k AND b.observed_at = o.observed_at",
            table.differs("o", "b", |_| true),
            table.starts_version(dialect, "o", "b")
        )
    })?;
    engine.create_as("folded", &|Dialect { max_by_with_nulls, .. }| {
        let segments = format!("(WITH numbered AS (
                 SELECT o.*, j.k IS NULL OR j.differs AS starts_segment,
                        count(CASE WHEN j.k IS NULL OR j.differs THEN 1 END) OVER so_far AS segment,
                        count(CASE WHEN j.k IS NULL OR j.starts_version THEN 1 END) OVER so_far AS version
                 FROM stretches o LEFT JOIN joints j ON j.k = o.k AND j.observed_at = o.observed_at
                 WINDOW so_far AS (PARTITION BY o.k ORDER BY o.observed_at ROWS UNBOUNDED PRECEDING)
             ), segments AS (
                 SELECT k, segment, max(valid_to) AS valid_to, {max_by_with_nulls}(end_run, observed_at) AS end_run,
                        max_by(fingerprint, observed_at) AS fingerprint
                 FROM numbered GROUP BY k, segment
             ), versions AS (
                 SELECT k, version, min(valid_from) AS valid_from, max(valid_to) AS valid_to FROM numbered GROUP BY k, version
             )
             SELECT o.k, o.version, o.observed_at, o.run, o.origin, o.origin_id, g.valid_to, g.end_run, g.fingerprint,
                    v.valid_from, g.valid_to < v.valid_to AS superseded
             FROM numbered o
             JOIN segments g ON g.k = o.k AND g.segment = o.segment
             JOIN versions v ON v.k = o.k AND v.version = o.version
             WHERE o.starts_segment)"
        );
        let columns = "o.k, o.version, o.observed_at, o.run, o.valid_to, o.end_run, o.fingerprint, o.valid_from, o.superseded";
        with_values(table, &segments, columns)
    })
}

/// Notes each observation that the new segments and the ledger would not give back.
fn renote(engine: &dyn Engine, table: &Table, snapshots: &Snapshots) -> Result<()> {
    engine.delete(table.notes(), &|_| "rowid IN (SELECT row_id FROM noted)".into())?;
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
    notes::keep_observations(engine, table, &with_values(table, &format!("({rows})"), "o.gone, o.observed_at, o.run"))
}
