//! The nightly case: at most one observation a key, and each after all that is known of it.

use annals_core::error::Result;
use annals_core::source::run::Observing;

use super::notes;
use crate::compare::Staged;
use crate::compare::classify::Changes;
use crate::engine::Engine;
use crate::table::Table;

pub(crate) fn append(
    engine: &dyn Engine,
    table: &mut Table,
    run: i64,
    observing: Observing,
    staged: &Staged,
    changes: &Changes,
) -> Result<()> {
    let ([open, closed, _], warehouse) = (table.storage(), engine.warehouse());
    engine.delete_rows(open, &|_| "SELECT row_id FROM prior WHERE differs".into())?;
    warehouse.use_threads_for(staged.rows)?;
    engine.insert(closed, &|_| {
        format!(
            "SELECT {old}, observed_at, valid_from, version_id, run, fingerprint,
                new_at AS valid_to, {run} AS end_run, NOT ends_version AS superseded
         FROM prior p WHERE differs",
            old = table.all("p")
        )
    })?;
    engine.insert(open, &|_| format!(
        "SELECT {new}, i.observed_at, i.fingerprint, {run} AS run,
                coalesce(p.valid_from, i.observed_at) AS valid_from, coalesce(p.version_id, {first_id} + i.seq) AS version_id
         FROM incoming i LEFT JOIN (SELECT * FROM prior WHERE NOT ends_version) p ON p.seq = i.seq
         WHERE NOT i.gone AND p.differs IS NOT false",
        new = table.all("i"),
        first_id = table.next_version_id
    ))?;
    warehouse.use_all_threads()?;
    table.next_version_id += staged.rows as i64;
    // If every row made a version, none is left to note.
    if observing.is_snapshot() || changes.inserted + changes.updated == staged.rows {
        return Ok(());
    }
    let unstored =
        format!("SELECT *, {run} AS run FROM incoming WHERE gone OR seq IN (SELECT seq FROM prior WHERE NOT differs)");
    notes::keep_observations(engine, table, &unstored)
}
