//! A log's case: many observations of a key, all after what is known of it. Each change ends the one before.

use annals_core::error::Result;

use super::notes;
use crate::compare::Staged;
use crate::dialect::Dialect;
use crate::engine::Engine;
use crate::table::Table;

pub(crate) fn chain(engine: &dyn Engine, table: &mut Table, run: i64, staged: &Staged) -> Result<()> {
    // A turn's `version` is the one that began its version. Without one, it goes on with the stored version.
    engine.create_as("turns", &|Dialect { ignore_nulls, .. }| format!("SELECT seq, k, gone, ends_version, observed_at, row_number() OVER own = 1 AS is_first,
                   lead(observed_at) OVER own AS valid_to, NOT lead(ends_version) OVER own AS superseded,
                   last_value(if(ends_version, seq, NULL){ignore_nulls}) OVER so_far AS version,
                   last_value(if(ends_version, observed_at, NULL){ignore_nulls}) OVER so_far AS valid_from
            FROM steps WHERE turns
            WINDOW own AS (PARTITION BY k ORDER BY observed_at), so_far AS (PARTITION BY k ORDER BY observed_at ROWS UNBOUNDED PRECEDING)"))?;
    let [open, closed, _] = table.storage();
    let ended = "FROM prior p JOIN turns t ON t.seq = p.seq WHERE t.is_first";
    let begun = |more: &str, condition: &str| {
        format!(
            "SELECT {}, i.observed_at, i.fingerprint, {run} AS run, coalesce(t.valid_from, p.valid_from) AS valid_from,
                    coalesce({} + t.version, p.version_id) AS version_id{more}
             FROM incoming i JOIN turns t ON t.seq = i.seq LEFT JOIN prior p ON p.seq = i.seq WHERE NOT t.gone AND {condition}",
            table.all("i"),
            table.next_version_id
        )
    };
    engine.insert(closed, &|_| {
        format!(
            "SELECT {old}, p.observed_at, p.valid_from, p.version_id, p.run, p.fingerprint,
                t.observed_at AS valid_to, {run} AS end_run, NOT t.ends_version AS superseded {ended}",
            old = table.all("p")
        )
    })?;
    engine.insert(closed, &|_| {
        begun(&format!(", t.valid_to, {run} AS end_run, t.superseded"), "t.valid_to IS NOT NULL")
    })?;
    engine.delete_rows(open, &|_| format!("SELECT row_id {ended}"))?;
    engine.insert(open, &|_| begun("", "t.valid_to IS NULL"))?;
    table.next_version_id += staged.rows as i64;
    let unstored =
        format!("SELECT *, {run} AS run FROM incoming WHERE seq IN (SELECT seq FROM steps WHERE gone OR NOT turns)");
    notes::keep_observations(engine, table, &unstored)
}
