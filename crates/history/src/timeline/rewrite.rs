//! Puts a splice's `folded` segments in the place of its `stored` ones, keeping every `version_id` that can be kept.

use crate::storage::displaced;
use annals_core::error::Result;
use annals_core::sql::Literal;

use crate::dialect::Dialect;
use crate::engine::Engine;
use crate::table::relation::Relation;
use crate::table::{Role, Table};
use crate::warehouse::Warehouse;

/// Counts of versions.
#[derive(Default)]
pub struct Rewritten {
    pub added: u64,
    pub altered: u64,
    pub removed: u64,
}

impl Rewritten {
    /// If not, the splice may have left no temporary tables.
    pub fn has_changes(&self) -> bool {
        self.added + self.altered + self.removed > 0
    }
}

pub(super) fn rewrite(engine: &dyn Engine, table: &mut Table, run: i64) -> Result<Rewritten> {
    let lineage = trace_lineage(engine, table)?;
    let first_id = table.next_version_id;
    let rewritten = engine.create_as("rewritten", &|Dialect { forever, .. }| format!("WITH ids AS (
                 SELECT k, version,
                        coalesce(l.version_id, {first_id} - 1 + row_number() OVER (PARTITION BY l.version_id ORDER BY k, version)) AS version_id
                 FROM (SELECT DISTINCT k, version FROM folded)
                 LEFT JOIN (SELECT * FROM lineage WHERE version_id = successor) l USING (k, version)
             )
             SELECT f.*, ids.version_id,
                    coalesce((o.valid_from, o.version_id) = (f.valid_from, ids.version_id) AND o.k IS NOT NULL AND NOT {differs}, false) AS starts_same,
                    coalesce(starts_same AND o.run = f.run AND o.valid_to = {forever} AND f.end_run = {run}, false) AS is_only_ended,
                    coalesce(starts_same AND (o.valid_to, o.superseded) = (f.valid_to, f.superseded), false) AS looks_same,
                    looks_same AND o.run = f.run AND o.end_run IS NOT DISTINCT FROM f.end_run AS stays
             FROM folded f
             JOIN ids ON ids.k = f.k AND ids.version = f.version
             LEFT JOIN stored o ON o.k = f.k AND o.observed_at = f.observed_at",
            differs = table.differs("f", "o", |_| true)
        ),
    )?;
    // An open segment that the run only ends is as after a run in order.
    let displaced = "(FROM stored o ANTI JOIN (FROM rewritten WHERE stays OR is_only_ended) f USING (k, observed_at))";
    engine.exposing(&[Relation::Temporary("stored"), rewritten], || {
        displaced::record(
            engine.warehouse(),
            table,
            run,
            displaced,
            "(FROM rewritten WHERE NOT (stays OR is_only_ended))",
        )
    })?;
    let [open, closed, _] = table.storage();
    let leaving =
        "SELECT row_id FROM stored o ANTI JOIN (SELECT * FROM rewritten WHERE stays) f USING (k, observed_at)";
    let columns = format!("{}, observed_at, valid_from, version_id, run, fingerprint", table.all("f"));
    engine.delete(open, &|Dialect { forever, .. }| format!("rowid IN ({leaving} WHERE valid_to = {forever})"))?;
    engine.delete(closed, &|Dialect { forever, .. }| format!("rowid IN ({leaving} WHERE valid_to < {forever})"))?;
    engine.insert(open, &|Dialect { forever, .. }| {
        format!("SELECT {columns} FROM rewritten f WHERE NOT stays AND valid_to = {forever}")
    })?;
    engine.insert(closed, &|Dialect { forever, .. }| {
        format!(
            "SELECT {columns}, valid_to, end_run, superseded FROM rewritten f WHERE NOT stays AND valid_to < {forever}"
        )
    })?;
    let sql = format!(
        "SELECT count(DISTINCT version_id) FILTER (WHERE version_id >= {first_id}),
                count(DISTINCT version_id) FILTER (WHERE version_id < {first_id} AND NOT looks_same),
                (SELECT count(*) FROM lineage WHERE version_id IS DISTINCT FROM successor)
         FROM rewritten"
    );
    let (added, altered, removed) = engine.one(&|_| sql.clone(), |row| row.try_into())?;
    table.next_version_id += added as i64;
    table.restatements += 1;
    if removed > 0 {
        engine.exposing(&[lineage], || retire(engine.warehouse(), table, run))?;
    }
    Ok(Rewritten { added, altered, removed })
}

/// Makes `lineage`. An old version lives on in the first new one that overlaps it with the same tracked values.
/// Where several live on in one, the earliest gives it its id and is the `successor` of them all.
fn trace_lineage(engine: &dyn Engine, table: &Table) -> Result<Relation> {
    // Two segments overlap if they start together, or one starts within the other. Only the few that the edit has moved
    // do the latter, so no search costs the square of a key's versions.
    let pairs = |old: &str, new: &str, overlap: &str| {
        let differs = table.differs("f", "o", |role| role == Role::Tracked);
        format!(
            "SELECT o.k, o.version_id, o.valid_from, f.version FROM {old} o JOIN {new} f ON f.k = o.k AND {overlap} WHERE NOT {differs}"
        )
    };
    let moved = |own: &str, other: &str| format!("(SELECT * FROM {own} ANTI JOIN {other} USING (k, observed_at))");
    let pairs = [
        pairs("stored", "folded", "f.observed_at = o.observed_at"),
        pairs(&moved("stored a", "folded b"), "folded", "f.observed_at < o.observed_at AND o.observed_at < f.valid_to"),
        pairs("stored", &moved("folded a", "stored b"), "o.observed_at < f.observed_at AND f.observed_at < o.valid_to"),
        "SELECT k, version_id, valid_from, NULL FROM stored".into(),
    ]
    .join(" UNION ALL ");
    engine.create_as("lineage", &|_| {
        format!(
            "SELECT k, version_id, version,
                    if(version IS NULL, NULL, first_value(version_id) OVER (PARTITION BY k, version ORDER BY born)) AS successor
             FROM (SELECT k, version_id, min(valid_from) AS born, min(version) AS version FROM ({pairs}) GROUP BY k, version_id)"
        )
    })
}

/// Earlier entries are pointed past the ids that vanish, so that one lookup always ends at a version that exists.
fn retire(warehouse: &Warehouse, table: &Table, run: i64) -> Result<()> {
    warehouse.execute(&format!(
        "UPDATE _annals.retired r SET successor = l.successor FROM lineage l
         WHERE r.table_name = {name} AND r.successor = l.version_id AND l.version_id IS DISTINCT FROM l.successor;
         INSERT INTO _annals.retired
         SELECT {name}, version_id, successor, {run} FROM lineage WHERE version_id IS DISTINCT FROM successor",
        name = table.name.sql()
    ))
}
