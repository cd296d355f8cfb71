//! Another tool's versions, each with what is wrong with it, as the temporary table `versions`.
//!
//! Beside the source's columns it has `_annals_row`, `_annals_from`, `_annals_to` (NULL while open), `_annals_gone`,
//! `_annals_next` (the start of the key's next version), and `_annals_fault` with `_annals_kept`.

use annals_core::error::{Error, Result, counted};
use annals_core::sql::{self, Literal, ident};
use chrono_tz::Tz;
use itertools::Itertools;

use super::KeyTest;
use super::layout::{ImportLayout, matching_name};
use crate::warehouse::Warehouse;

const EXAMPLES: usize = 3;
/// Such a row was never in force, so leaving it out is no repair.
const INSTANT: &str = "a version that ends as it starts";

pub(super) struct Versions<'a> {
    pub(super) engine: &'a Warehouse,
    pub(super) label: &'a str,
    pub(super) key: &'a [String],
    /// The source's columns that are read.
    pub(super) columns: &'a [String],
}

/// A version that is left out.
pub struct Dropped {
    pub row: i64,
    pub reason: String,
    pub record: Option<String>,
}

impl Versions<'_> {
    pub(super) fn stage(
        &self,
        relation: &str,
        described: &[(String, String)],
        layout: &ImportLayout,
        zone: Tz,
    ) -> Result<()> {
        let names = described.iter().map(|(name, _)| name.clone()).collect_vec();
        let time = |flag: &str, given: &str| {
            let found = matching_name(given, &names).and_then(|name| described.iter().find(|(other, _)| other == name));
            let (name, stored) = found.ok_or_else(|| {
                Error::usage(format!("{} has no column {given}", self.label))
                    .with_hint(format!("check --layout, or name it with {flag}, from: {}", names.join(", ")))
            })?;
            let (name, zone) = (ident(name), zone.name().sql());
            Ok::<_, Error>(match stored.as_str() {
                "TIMESTAMP WITH TIME ZONE" => name,
                "VARCHAR" => format!(
                    "if(regexp_matches({name}, ':\\d\\d[.\\d]* ?[-+Z]'), CAST({name} AS TIMESTAMPTZ), timezone({zone}, CAST(nullif({name}, '') AS TIMESTAMP)))"
                ),
                _ => format!("timezone({zone}, CAST({name} AS TIMESTAMP))"),
            })
        };
        let gone = match names.iter().find(|name| name.eq_ignore_ascii_case(layout.deleted)) {
            Some(name) => format!("coalesce(CAST({} AS BOOLEAN), false)", ident(name)),
            None => "false".into(),
        };
        let (from, to): (String, String) =
            (time("--valid-from", &layout.valid_from)?, time("--valid-to", &layout.valid_to)?);
        let sql = format!(
            "CREATE TEMP TABLE versions AS
             WITH dated AS (
                 SELECT {columns}, row_number() OVER () AS _annals_row, {gone} AS _annals_gone, {from} AS _annals_from,
                        -- Some write the year 9999 for an open version.
                        if({to} < TIMESTAMPTZ '9000-01-01', {to}, NULL) AS _annals_to
                 FROM {relation}
             ), screened AS (
                 SELECT *, CASE WHEN {keyless} THEN 'a row without a key'
                                WHEN NOT coalesce(year(_annals_from) BETWEEN 1 AND 8999, false) THEN 'a version without a start'
                                WHEN _annals_to < _annals_from THEN 'a version that ends before it starts'
                                WHEN _annals_to = _annals_from THEN '{INSTANT}' END AS _annals_unfit
                 FROM dated
             )
             SELECT * EXCLUDE (_annals_unfit), lead(_annals_from) OVER w AS _annals_next,
                    _annals_unfit IS NULL AND _annals_next IS DISTINCT FROM _annals_from AS _annals_kept,
                    coalesce(_annals_unfit, CASE
                        WHEN _annals_next IS NULL OR _annals_to <= _annals_next THEN NULL
                        WHEN _annals_to IS NULL AND count(*) FILTER (_annals_to IS NULL) OVER (PARTITION BY {key}, _annals_unfit) > 1
                            THEN 'a duplicate open row'
                        ELSE 'a version that overlaps the next' END) AS _annals_fault
             FROM screened
             WINDOW w AS (PARTITION BY {key}, _annals_unfit ORDER BY _annals_from, _annals_to NULLS LAST, _annals_row)",
            columns = self.columns.iter().map(|name| ident(name)).join(", "),
            key = self.key.iter().map(|name| ident(name)).join(", "),
            keyless = sql::all(self.key.iter().map(|name| format!("{} IS NULL", ident(name))))
        );
        self.engine.execute(&sql).map_err(|error| {
            Error::refused(format!("cannot read {}: {}", self.label, error.source_message()))
                .with_hint(format!("{} and {} must hold times", layout.valid_from, layout.valid_to))
        })
    }

    /// Drops the versions of some keys, and returns how many there were.
    pub(super) fn leave_out(&self, is_unwanted: KeyTest) -> Result<u64> {
        let key = self.key.iter().map(|name| format!("coalesce(CAST({} AS VARCHAR), '')", ident(name))).join(", ");
        let rows = self.engine.rows(&format!("SELECT _annals_row, {key} FROM versions"), |row| {
            let key: Vec<String> = (1..=self.key.len()).map(|part| row.get(part)).try_collect()?;
            is_unwanted(&key).then(|| row.get::<_, i64>(0)).transpose()
        })?;
        self.engine.count(&format!(
            "DELETE FROM versions WHERE _annals_row IN (SELECT unnest([0, {}]))",
            rows.iter().flatten().format(", ")
        ))
    }

    /// Refuses a table with faults unless it is to be repaired. Returns warnings that say what is done about each.
    pub(super) fn judge(&self, repair: bool) -> Result<Vec<String>> {
        let key = self.key.iter().map(|name| format!("{}, '=', {}", name.sql(), ident(name))).join(", ', ', ");
        let sql = format!(
            "SELECT _annals_fault, count(*), count(*) FILTER (_annals_kept),
                    array_to_string(min(DISTINCT concat({key}, ' from ' || _annals_from), {EXAMPLES}), '; ')
             FROM versions WHERE _annals_fault IS NOT NULL GROUP BY 1 ORDER BY 1"
        );
        let faults: Vec<(String, u64, u64, String)> = self.engine.rows(&sql, |row| row.try_into())?;
        let found = |(fault, rows, _, examples): &(String, u64, u64, String)| {
            format!("{fault}, {} (such as {examples})", counted(*rows, "time"))
        };
        if !repair && faults.iter().any(|(fault, ..)| fault != INSTANT) {
            return Err(Error::refused(format!(
                "{} is not a sound history. It has\n  {}",
                self.label,
                faults.iter().map(found).join("\n  ")
            ))
            .with_hint(
                "--repair ends each version where the next starts, and keeps what cannot be placed in _annals.rejects",
            ));
        }
        let done = |fault @ (_, rows, cut, _): &(String, u64, u64, String)| {
            format!("{} has {}: {cut} cut short, {} kept in _annals.rejects", self.label, found(fault), rows - cut)
        };
        Ok(faults.iter().map(done).collect())
    }

    pub(super) fn dropped(&self, layout: &ImportLayout) -> Result<Vec<Dropped>> {
        let own = [(&layout.valid_from, "_annals_from".into()), (&layout.valid_to, "_annals_to".into())];
        let fields = self.columns.iter().map(|name| (name, ident(name))).chain(own);
        let sql = format!(
            "SELECT _annals_row, _annals_fault, CAST(json_object({}) AS VARCHAR) FROM versions WHERE NOT _annals_kept ORDER BY 1",
            fields.map(|(name, value)| format!("{}, CAST({value} AS VARCHAR)", name.sql())).join(", ")
        );
        self.engine.rows(&sql, |row| Ok(Dropped { row: row.get(0)?, reason: row.get(1)?, record: row.get(2)? }))
    }

    /// A relation of the source's columns, then each row's time and whether its key is gone then.
    pub(super) fn observations(&self) -> String {
        format!(
            "(SELECT {columns}, epoch_us(_annals_at) AS _annals_at, _annals_gone FROM (
                  SELECT *, _annals_from AS _annals_at FROM versions WHERE _annals_kept
                  UNION ALL
                  SELECT * REPLACE (true AS _annals_gone), _annals_to FROM versions
                  WHERE _annals_kept AND NOT _annals_gone AND _annals_to < coalesce(_annals_next, 'infinity')
              ) ORDER BY _annals_row, _annals_gone)",
            columns = self.columns.iter().map(|name| ident(name)).join(", ")
        )
    }
}
