//! What sets `overwrite` apart: it forgets the past, so it must turn away what is older than it knows.

use crate::compare::classify::Span;
use crate::engine::Engine;
use crate::storage::snapshots::Snapshots;
use crate::table::Table;
use crate::table::relation::INCOMING;
use annals_core::error::Result;

/// Drops the last run's before-images. Of each key, only the time at which it was last observed stays.
pub(crate) fn forget_past(engine: &dyn Engine, table: &Table) -> Result<()> {
    let [open, closed, notes] = table.storage();
    let (keys, same_key) = (table.keys("n"), table.same_key("n", "o"));
    if table.scope().next().is_some() {
        // A partial snapshot speaks for a key only while its values are known, so the key's last sighting is kept.
        let snapshots = Snapshots::stage(engine, table, None)?;
        engine.insert(notes, &|_| format!("SELECT 'horizon' AS kind, {keys}, max(sighted_at) AS observed_at, 0 AS run
             FROM (
                 SELECT {keys}, observed_at AS sighted_at FROM {closed} n
                 UNION ALL
                 SELECT {keys}, s.taken_at FROM {closed} n JOIN snapshots s ON n.observed_at < s.taken_at AND s.taken_at < n.valid_to
                 WHERE {speaks}
             ) n ANTI JOIN {open} o ON {same_key}
             GROUP BY {keys}",
            speaks = snapshots.speaks_for("n")
        ))?;
    }
    engine.truncate(closed)?;
    engine.insert(notes, &|_| format!("SELECT 'horizon' AS kind, {keys}, n.observed_at, 0 AS run FROM {notes} n ANTI JOIN {open} o ON {same_key} WHERE kind = 'seen'"))?;
    engine.delete(notes, &|_| format!("rowid IN (
             SELECT n.rowid FROM {notes} n LEFT JOIN {open} o ON {same_key}
             WHERE kind IN ('seen', 'gone', 'horizon')
             QUALIFY n.observed_at < o.observed_at OR (kind = 'seen' AND o.observed_at IS NULL)
                  OR row_number() OVER (PARTITION BY {keys}
                                        ORDER BY n.observed_at DESC, kind = 'seen' AND o.observed_at IS NULL, n.run DESC) > 1)"
    ))
}

/// Takes out of `incoming` the rows that a newer observation of their key outdates, and returns how many were read.
pub(crate) fn drop_outdated(engine: &dyn Engine, table: &Table, span: Span) -> Result<u64> {
    let snapshots = Snapshots::stage(engine, table, Some(span.first))?;
    let same_key = table.same_key("i", "o");
    let outdated = engine.create_as("outdated", &|_| format!("SELECT seq, line FROM incoming i JOIN {open} o ON {same_key} WHERE o.observed_at > i.observed_at
             UNION
             SELECT seq, line FROM incoming i JOIN {notes} o ON {same_key}
             WHERE kind IN ('seen', 'gone', 'horizon') AND o.observed_at > i.observed_at
             UNION
             SELECT seq, line FROM incoming i JOIN snapshots s ON s.floor <= i.observed_at AND i.observed_at < s.taken_at
             WHERE NOT s.scoped AND {could_read}
             UNION
             SELECT seq, line FROM incoming i JOIN {open} o ON {same_key}
             JOIN snapshots s ON s.scoped AND i.observed_at < s.taken_at WHERE {speaks}
             UNION
             -- The key's last sighting, given again: what ended it then would end it now.
             SELECT seq, line FROM incoming i JOIN {notes} o ON {same_key} AND kind = 'horizon' AND o.observed_at = i.observed_at
             JOIN snapshots s ON s.scoped AND i.observed_at < s.taken_at WHERE NOT i.gone AND {speaks_for_new}",
            speaks_for_new = snapshots.speaks_for("i"),
            open = table.open(),
            notes = table.notes(),
            could_read = snapshots.could_read("i"),
            speaks = snapshots.speaks_for("o")
        ),
    )?;
    engine.delete(INCOMING, &|_| format!("seq IN (SELECT seq FROM {outdated})"))?;
    engine.count(&|_| format!("SELECT count(line) FROM {outdated}"))
}
