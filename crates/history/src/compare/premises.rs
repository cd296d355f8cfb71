//! Holds what change events take for granted against the earlier state of their keys.

use std::sync::Arc;

use annals_core::error::{Result, counted};
use annals_core::input::links::Premise;
use annals_core::sql;
use annals_core::value::ColumnType;
use arrow::array::Int64Array;

use super::classify::{earliest, filter_of_keys};
use super::logged::Logged;
use super::stage::Scan;
use crate::dialect::DUCKDB;
use crate::table::Role;
use crate::warehouse::append::batch_of;

const OTHER_KEY: &str = "Postgres logs only a row's old primary key. Key the table by that, or run ALTER TABLE ... REPLICA \
                         IDENTITY FULL. If one of those holds, load a snapshot first, or give the messages' keys";

impl Logged<'_> {
    fn assumes(&self, wanted: &[Premise]) -> bool {
        self.links.kinds_of_premise.iter().any(|premise| wanted.contains(premise))
    }

    /// The stored segments that the entries may meet.
    fn stored(&self) -> Result<String> {
        Ok(self.table.segments_where(
            DUCKDB,
            earliest(self.warehouse)?,
            &filter_of_keys(self.warehouse, self.table, None)?,
        ))
    }

    /// `truncated` is the line of the last truncate before each, or -1.
    pub(super) fn stage_premises(&self) -> Result<()> {
        let (premises, truncates) = (&self.links.premises, &self.links.truncates);
        if premises.is_empty() {
            return Ok(());
        }
        let truncated = |line: i64| {
            truncates[..truncates.partition_point(|(own, _)| *own < line)].last().map_or(-1, |(own, _)| *own)
        };
        let batch = |premises: &[(i64, Premise)]| {
            batch_of(vec![
                Arc::new(Int64Array::from_iter_values(premises.iter().map(|(line, _)| *line))),
                Arc::new(Int64Array::from_iter_values(premises.iter().map(|(_, premise)| *premise as i64))),
                Arc::new(Int64Array::from_iter_values(premises.iter().map(|(line, _)| truncated(*line)))),
            ])
        };
        self.warehouse.create_temporary("premises", "(line BIGINT, premise BIGINT, truncated BIGINT)")?;
        self.warehouse.append("premises", premises.pages().map(|page| batch(&page?)))
    }

    /// Drops the deletes of rows that had a key which another row has taken.
    ///
    /// Such a transaction leaves a key live if it was, and vacant if it was. So it is passed over in the search for
    /// the state before a later one.
    pub(super) fn spare_shared_keys(&self) -> Result<()> {
        if !self.assumes(&[Premise::KeyWasVacant]) {
            return Ok(());
        }
        let (table, vacant) = (self.table, Premise::KeyWasVacant as i64);
        self.warehouse.execute(&format!(
            "DELETE FROM incoming WHERE line IN (
                 WITH stored AS MATERIALIZED {stored},
                 entries AS MATERIALIZED (
                     SELECT {keys}, line, observed_at, gone, truncated, premise IS NOT DISTINCT FROM {vacant} AS asks,
                            min(observed_at) OVER (PARTITION BY {keys}) AS first_at,
                            line = max(line) OVER (PARTITION BY {keys}, observed_at) AS is_outcome
                     FROM incoming i LEFT JOIN premises USING (line))
                 SELECT i.line FROM (FROM entries WHERE asks) i
                 ASOF LEFT JOIN (FROM entries WHERE is_outcome AND NOT asks) e ON {same_as_entry} AND i.observed_at > e.observed_at
                 LEFT JOIN stored s ON {same_as_stored} AND s.observed_at < i.first_at AND i.first_at <= s.valid_to
                 WHERE coalesce(NOT e.gone, s.row_id IS NOT NULL) AND coalesce(e.line, -1) >= i.truncated)",
            stored = self.stored()?,
            keys = table.keys("i"),
            same_as_entry = table.same_key("i", "e"),
            same_as_stored = table.same_key("i", "s")
        ))
    }

    /// Finds the entries whose key may not be the one that their row had. Returns a warning where that is not certain.
    pub(super) fn check_keys(&self, scan: &mut Scan) -> Result<Vec<String>> {
        if !self.assumes(&[Premise::NamesItsRow, Premise::KeepsKey, Premise::LikelyKeepsKey]) {
            return Ok(vec![]);
        }
        let Self { warehouse, table, input, .. } = *self;
        let [vacant, names_row, likely] =
            [Premise::KeyWasVacant, Premise::NamesItsRow, Premise::LikelyKeepsKey].map(|premise| premise as i64);
        // A snapshot may have written the others differently.
        let has_values = self.assumes(&[Premise::NamesItsRow]);
        let compared = table.shown().filter(|column| {
            let is_exact = !matches!(column.column_type, ColumnType::Json | ColumnType::Float | ColumnType::Double);
            column.role != Role::Key && is_exact && has_values
        });
        let differs = sql::any(compared.map(|column| {
            let [own, entry, stored] = ["i", "e", "s"].map(|alias| column.of(alias));
            format!("({own} IS NOT NULL AND {own} IS DISTINCT FROM if(e.line IS NULL, {stored}, {entry}))")
        }));
        warehouse.create_temporary(
            "unfounded",
            &format!(
                "AS WITH stored AS MATERIALIZED {stored}
                 SELECT i.line, premise FROM (FROM incoming JOIN premises USING (line) WHERE premise <> {vacant}) i
                 ASOF LEFT JOIN incoming e ON {same_as_entry} AND i.line > e.line
                 LEFT JOIN stored s ON {same_as_stored} AND s.observed_at <= i.observed_at AND i.observed_at < s.valid_to
                 WHERE NOT coalesce(NOT e.gone, s.row_id IS NOT NULL) OR (premise = {names_row} AND {differs})",
                stored = self.stored()?,
                same_as_entry = table.same_key("i", "e"),
                same_as_stored = table.same_key("i", "s")
            ),
        )?;
        let faults = format!(
            "(SELECT line, if(premise = {names_row}, 'a delete has a filler for the key, or is of a row that is not stored',
                              'an update is of a key that is not stored, and does not give the key that its row had') AS reason
              FROM unfounded WHERE premise <> {likely})"
        );
        self.reject(scan, &faults, OTHER_KEY)?;
        let sql = format!("SELECT count(*), min(line) FROM unfounded WHERE premise = {likely}");
        let (count, first): (u64, Option<i64>) = warehouse.one(&sql, |row| row.try_into())?;
        let warning = first.map(|line| {
            format!(
                "{}: {} of a key that was not stored, the first on {}. Either a snapshot is missing, or the key is not \
                 the source's primary key and has changed, which leaves the old one live unless the table has REPLICA \
                 IDENTITY FULL",
                input.label,
                counted(count, "update"),
                input.place(line)
            )
        });
        Ok(warning.into_iter().collect())
    }
}
