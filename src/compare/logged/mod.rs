//! Completes a log's entries in `incoming`, so that each is a key's whole state at a commit.

mod premises;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use itertools::Itertools;

use super::binding::Binding;
use super::classify::{earliest, sieve_of_keys};
use super::rejects::Reject;
use super::stage::{self, Pass};
use crate::config::{OnBadRow, Plan};
use crate::error::{Error, Result};
use crate::extract::Description;
use crate::extract::log::{Lateness, Links};
use crate::sql::Literal;
use crate::time::{self, Time};
use crate::warehouse::append::batch_of;
use crate::warehouse::{Table, Warehouse};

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
    pub(super) fn complete(&self, binding: &Binding, pass: &mut Pass) -> Result<Vec<String>> {
        if !self.links.carried.is_empty() {
            self.carry(binding, pass)?;
        }
        self.stage_premises()?;
        self.spare_shared_keys()?;
        for (line, at) in &self.links.truncates {
            pass.staged += self.truncate(*line, *at, pass.staged)?;
        }
        let warnings = self.check_keys(pass)?;
        if let Some(lateness) = self.links.lateness {
            self.refuse_tie(lateness)?;
        }
        if pass.staged < 2 {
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
    fn carry(&self, binding: &Binding, pass: &mut Pass) -> Result<()> {
        let Self { warehouse, table, .. } = *self;
        let column_at =
            |position| Some(&table.columns[binding.fields.iter().find(|field| field.position == position)?.column?]);
        let carried =
            self.links.carried.iter().filter_map(|link| Some((link, column_at(link.position)?))).collect_vec();
        warehouse.scratch("carried", "(line BIGINT, column_id BIGINT, origin BIGINT, stored BOOLEAN)")?;
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(carried.iter().map(|(link, _)| link.line))),
            Arc::new(Int64Array::from_iter_values(carried.iter().map(|(_, column)| column.id))),
            Arc::new(Int64Array::from_iter_values(carried.iter().map(|(link, _)| link.origin.line))),
            Arc::new(BooleanArray::from_iter(carried.iter().map(|(link, _)| link.origin.stored))),
        ];
        warehouse.append("carried", [batch_of(columns)])?;
        let wanted = table.segments_where(earliest(warehouse)?, &sieve_of_keys(warehouse, table, None)?);
        let values = |alias| carried.iter().map(|(_, column)| column.of(alias)).unique().chain(["0".into()]).join(", ");
        warehouse.scratch(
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
        for column in carried.iter().map(|(_, column)| column).unique_by(|column| column.id) {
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
        let uncarried = format!(
            "(SELECT line, CASE min(column_id) {names} END || ' is left out as unchanged, and no earlier value of it is stored' AS reason
              FROM carried ANTI JOIN origins USING (origin, stored) SEMI JOIN (FROM incoming WHERE NOT gone) USING (line) GROUP BY line)"
        );
        self.reject(pass, &uncarried, UNCARRIED)
    }

    /// `faults` is a relation of each bad entry's `line` and `reason`.
    fn reject(&self, pass: &mut Pass, faults: &str, hint: &str) -> Result<()> {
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
        pass.rejected.count += rejects.len() as u64;
        stage::add_rejects(warehouse, &rejects)?;
        warehouse.execute(&format!("DELETE FROM incoming WHERE line IN (SELECT line FROM {faults})"))
    }

    /// Ends every key that is live before `line`, and returns how many there were.
    fn truncate(&self, line: i64, at: Time, next_seq: u64) -> Result<u64> {
        let (keys, segments, at) = (self.table.keys("i"), self.table.segments(Some(at)), at.sql());
        self.warehouse.count(&format!(
            "INSERT INTO incoming BY NAME
             SELECT {keys}, {at} AS observed_at, true AS gone, {line} AS line, {next_seq} - 1 + row_number() OVER () AS seq
             FROM (SELECT {keys}, false AS gone, -1 AS line FROM {segments} i WHERE observed_at <= {at} AND {at} < valid_to
                   UNION ALL SELECT {keys}, gone, line FROM incoming i WHERE line < {line}) i
             GROUP BY {keys} HAVING NOT arg_max(i.gone, i.line)"
        ))
    }

    /// Late events are placed by their times, which cannot order two events of a key within one `unit`.
    fn refuse_tie(&self, Lateness { unit, first_run }: Lateness) -> Result<()> {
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
