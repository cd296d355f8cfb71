//! Completes a log's entries in `incoming`, so that each is a key's whole state at a commit.

use std::sync::Arc;

use annals_core::config::{OnBadRow, Plan};
use annals_core::error::{Error, Result};
use annals_core::input::Description;
use annals_core::input::links::{Lateness, Links, UnchangedValue};
use annals_core::sql::Literal;
use annals_core::time;
use annals_core::value::time::Time;
use arrow::array::{BooleanArray, Int64Array};
use itertools::Itertools;

use super::binding::Binding;
use super::classify::{earliest, filter_of_keys};
use super::rejects::Reject;
use super::stage::Scan;
use crate::dialect::DUCKDB;
use crate::table::Table;
use crate::warehouse::Warehouse;
use crate::warehouse::append::batch_of;

const UNCARRIED: &str = "load a snapshot first (`annals run --full`), or have the source log whole rows, as Postgres does with \
                         REPLICA IDENTITY FULL. If its key has changed, load it in one input with the old key's delete";

pub(super) struct Logged<'a> {
    pub(super) warehouse: &'a Warehouse,
    pub(super) table: &'a Table,
    pub(super) plan: &'a Plan,
    pub(super) input: &'a Description,
    pub(super) links: &'a Links,
}

impl Logged<'_> {
    /// Returns warnings.
    pub(super) fn complete(&self, binding: &Binding, scan: &mut Scan) -> Result<Vec<String>> {
        if !self.links.unchanged_values.is_empty() {
            self.carry(binding, scan)?;
        }
        self.stage_premises()?;
        self.spare_shared_keys()?;
        for (line, at) in &self.links.truncates {
            scan.staged += self.truncate(*line, *at, scan.staged)?;
        }
        let warnings = self.check_keys(scan)?;
        if let Some(lateness) = self.links.lateness {
            self.refuse_tie(lateness)?;
        }
        if scan.staged < 2 {
            return Ok(warnings);
        }
        // Of what a transaction did to a key, only the outcome was ever committed.
        self.warehouse.execute(&format!(
            "DELETE FROM incoming WHERE seq IN (
                 SELECT seq FROM incoming i QUALIFY row_number() OVER (PARTITION BY {}, observed_at ORDER BY line DESC) > 1)",
            self.table.keys("i")
        ))?;
        Ok(warnings)
    }

    /// Fills in the values that were left out as unchanged.
    pub(super) fn carry(&self, binding: &Binding, scan: &mut Scan) -> Result<()> {
        let Self { warehouse, table, .. } = *self;
        let column_at =
            |position| Some(&table.columns[binding.fields.iter().find(|field| field.position == position)?.column?]);
        let columns = self.links.unchanged_columns.iter().map(|position| column_at(*position)).collect_vec();
        warehouse.create_temporary("carried", "(line BIGINT, column_id BIGINT, origin BIGINT, stored BOOLEAN)")?;
        let batch = |page: &[UnchangedValue]| {
            let values = page.iter().filter_map(|link| Some((link, columns[link.column]?))).collect_vec();
            batch_of(vec![
                Arc::new(Int64Array::from_iter_values(values.iter().map(|(link, _)| link.line))),
                Arc::new(Int64Array::from_iter_values(values.iter().map(|(_, column)| column.id))),
                Arc::new(Int64Array::from_iter_values(values.iter().map(|(link, _)| link.origin.line))),
                Arc::new(BooleanArray::from_iter(values.iter().map(|(link, _)| link.origin.stored))),
            ])
        };
        warehouse.append("carried", self.links.unchanged_values.pages().map(|page| batch(&page?)))?;
        let columns = columns.into_iter().flatten().unique_by(|column| column.id).collect_vec();
        let wanted = table.segments_where(DUCKDB, earliest(warehouse)?, &filter_of_keys(warehouse, table, None)?);
        let values = |alias| columns.iter().map(|column| column.of(alias)).chain(["0".into()]).join(", ");
        warehouse.create_temporary(
            "origins",
            &format!(
                "AS WITH wanted AS MATERIALIZED {wanted}
                 SELECT i.line AS origin, true AS stored, {} FROM wanted s JOIN incoming i ON {same_key}
                 WHERE s.observed_at <= i.observed_at AND i.observed_at < s.valid_to AND i.line IN (SELECT origin FROM carried WHERE stored)
                 UNION ALL
                 SELECT line, false, {} FROM incoming i WHERE line IN (SELECT origin FROM carried WHERE NOT stored)",
                values("s"),
                values("i"),
                same_key = table.same_key("i", "s")
            ),
        )?;
        for column in columns {
            warehouse.execute(&format!(
                "UPDATE incoming i SET {} = {}, fingerprint = NULL FROM carried c JOIN origins o USING (origin, stored)
                 WHERE c.line = i.line AND c.column_id = {}",
                column.stored(),
                column.of("o"),
                column.id
            ))?;
        }
        let names =
            table.columns.iter().map(|column| format!("WHEN {} THEN {}", column.id, column.name.sql())).join(" ");
        let without_origin = format!(
            "(SELECT line, CASE min(column_id) {names} END || ' is left out as unchanged, and no earlier value of it is stored' AS reason
              FROM carried ANTI JOIN origins USING (origin, stored) SEMI JOIN (FROM incoming WHERE NOT gone) USING (line) GROUP BY line)"
        );
        self.reject(scan, &without_origin, UNCARRIED)
    }

    /// `faults` is a relation of each bad entry's `line` and `reason`.
    pub(super) fn reject(&self, scan: &mut Scan, faults: &str, hint: &str) -> Result<()> {
        let Self { warehouse, table, input, .. } = *self;
        let record = table.shown().map(|column| format!("{}, {}", column.name.sql(), column.text_of("i")));
        let sql = format!(
            "SELECT line, 'key ' || {} || ': ' || reason, json_object({}) FROM incoming i JOIN {faults} USING (line) ORDER BY line",
            table.key_text("i"),
            record.format(", ")
        );
        let found: Vec<(i64, String, String)> = warehouse.rows(&sql, |row| row.try_into())?;
        let Some((line, reason, _)) = found.first() else { return Ok(()) };
        if self.plan.settings.on_bad_row != Some(OnBadRow::Quarantine) {
            return Err(Error::refused(format!("{}, {}: {reason}", input.label, input.place(*line))).with_hint(hint));
        }
        let rejects = found.into_iter().map(|(line, reason, record)| Reject::new(input, line, &reason, Some(record)));
        let rejects = rejects.collect_vec();
        scan.rejected.count += rejects.len() as u64;
        super::kept_rejects::add(warehouse, &rejects)?;
        warehouse.execute(&format!("DELETE FROM incoming WHERE line IN (SELECT line FROM {faults})"))
    }

    /// Ends every key that is live before `line`, and returns how many there were.
    pub(super) fn truncate(&self, line: i64, at: Time, next_seq: u64) -> Result<u64> {
        let (keys, segments, at) = (self.table.keys("i"), self.table.segments(Some(at)), at.sql());
        let in_shard = self.table.in_shard(self.plan.shard.as_ref(), "i");
        self.warehouse.count(&format!(
            "INSERT INTO incoming BY NAME
             SELECT {keys}, {at} AS observed_at, true AS gone, {line} AS line, {next_seq} - 1 + row_number() OVER () AS seq
             FROM (SELECT {keys}, false AS gone, -1 AS line FROM {segments} i WHERE observed_at <= {at} AND {at} < valid_to AND {in_shard}
                   UNION ALL SELECT {keys}, gone, line FROM incoming i WHERE line < {line}) i
             GROUP BY {keys} HAVING NOT arg_max(i.gone, i.line)"
        ))
    }

    /// Late events are placed by their times, which cannot order two events of a key within one `unit`.
    pub(super) fn refuse_tie(&self, Lateness { unit, first_run }: Lateness) -> Result<()> {
        let Self { warehouse, table, input, .. } = *self;
        let ([open, closed, notes], keys) = (table.storage(), table.keys("b"));
        let sql = format!(
            "SELECT line, {key}, epoch_us(date_trunc('{unit}', i.observed_at)), b.run
             FROM (SELECT {keys}, observed_at, run FROM {open} b
                   UNION ALL SELECT {keys}, observed_at, run FROM {closed} b
                   UNION ALL SELECT {keys}, observed_at, run FROM {notes} b WHERE kind IN ('seen', 'gone')) b
             JOIN incoming i ON {same_key} AND date_trunc('{unit}', i.observed_at) = date_trunc('{unit}', b.observed_at)
             WHERE b.observed_at >= date_trunc('{unit}', {since}::TIMESTAMPTZ) AND b.run IN (SELECT run FROM _annals.runs WHERE kind = 'log' AND run < {first_run})
             ORDER BY line LIMIT 1",
            key = table.key_text("i"),
            same_key = table.same_key("i", "b"),
            since = earliest(warehouse)?.sql()
        );
        let tie: Option<(i64, String, i64, i64)> = warehouse.first(&sql, |row| row.try_into())?;
        let Some((line, key, at, run)) = tie else { return Ok(()) };
        Err(Error::refused(format!(
            "{}, {}: these events come late, and run {run} has another for key {key} in the same {unit}, {}",
            input.label,
            input.place(line),
            time::display(time::from_micros(at))
        ))
        .with_hint(format!("only the log's order can tell which came first: undo run {run}, and load in that order")))
    }
}
