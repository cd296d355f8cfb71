//! Counting the values that a run changes, column by column.
//!
//! DuckDB gives each expression buffers of its own, and each FILTER a copy of every column. So no query here has a
//! FILTER, or more than a few hundred expressions.

use annals_core::error::Result;
use itertools::Itertools;

use super::suspicions::Suspect;
use crate::table::Column;

/// The rows that have changed, as `p` and `i`. A further condition may follow.
pub(super) const CHANGED: &str = "prior p JOIN incoming i USING (seq) WHERE NOT i.gone";
const COLUMNS_AT_ONCE: usize = 250;

impl Suspect<'_> {
    /// Those of the columns in which a value has changed.
    pub(super) fn changed_among<'a>(&self, columns: &[&'a Column]) -> Result<Vec<&'a Column>> {
        let mut changed = Vec::new();
        for some in columns.chunks(COLUMNS_AT_ONCE).filter(|_| self.changes.updated > 0) {
            let differ = some.iter().map(|column| format!("coalesce(bool_or({}), false)", column.differs("i", "p")));
            let sql = format!("SELECT {} FROM {CHANGED}", differ.format(", "));
            let differ: Vec<bool> = self.warehouse.one(&sql, |row| (0..some.len()).map(|at| row.get(at)).collect())?;
            changed.extend(some.iter().zip(differ).filter(|(_, differs)| *differs).map(|(column, _)| *column));
        }
        Ok(changed)
    }

    /// For each column, how many of its changed values meet each of its conditions on `p` and `i`.
    ///
    /// `conditions` takes a column's index, and a stand-in to write them with. Columns whose conditions then read the
    /// same share one query.
    pub(super) fn count_changed(
        &self,
        columns: &[&Column],
        conditions: impl Fn(usize, &Column) -> Vec<String>,
    ) -> Result<Vec<Vec<u64>>> {
        let asked = |at: &usize| (columns[*at].column_type, conditions(*at, &Column { id: 0, ..columns[*at].clone() }));
        let mut counts = vec![vec![]; columns.len()];
        for ((_, conditions), alike) in (0..columns.len()).into_group_map_by(asked) {
            let counted =
                conditions.iter().map(|condition| format!("count(CASE WHEN {condition} THEN 1 END)")).join(", ");
            for some in alike.chunks(COLUMNS_AT_ONCE).filter(|_| !conditions.is_empty()) {
                let values = |row| some.iter().map(|at| columns[*at].of(row)).join(", ");
                let sql = format!(
                    "SELECT ordinal, {counted}
                     FROM (SELECT ordinal, {{c0: old}} AS p, {{c0: new}} AS i
                           FROM (SELECT unnest({some:?}) AS ordinal, unnest([{}]) AS old, unnest([{}]) AS new FROM {CHANGED})
                           WHERE old IS DISTINCT FROM new)
                     GROUP BY ordinal",
                    values("p"),
                    values("i")
                );
                self.warehouse.rows(&sql, |row| {
                    counts[row.get::<_, usize>(0)?] = (1..=conditions.len()).map(|at| row.get(at)).try_collect()?;
                    Ok(())
                })?;
            }
        }
        Ok(counts)
    }
}
