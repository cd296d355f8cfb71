//! Verifies what must hold of every history.

use annals_core::config::Strategy;
use annals_core::error::{Error, Result, counted};
use annals_core::report::RunReport;
use annals_core::sql::Literal;
use itertools::Itertools;

use super::rows::Rows;
use crate::table::{Role, Table};
use crate::views::{steps_with, versions};
use crate::warehouse::Warehouse;

const NO_DRIFT: &str = "the capture mode has missed no change";

/// One invariant of one table.
pub struct Finding {
    table: String,
    invariant: &'static str,
    violations: u64,
    example: Option<String>,
}

impl Finding {
    /// `reports` are those of a dry run that has verified the whole table.
    pub fn of_drift(table: &str, reports: &[RunReport]) -> Self {
        let missed =
            reports.iter().filter(|report| report.table == table && report.unexplained_key.is_some()).collect_vec();
        let violations = missed.iter().map(|report| report.repaired).sum();
        let example = missed.first().and_then(|report| report.unexplained_key.clone());
        Self { table: table.into(), invariant: NO_DRIFT, violations, example }
    }

    fn of(warehouse: &Warehouse, table: &Table, invariant: &'static str, offenders: &str) -> Result<Self> {
        let sql = format!("SELECT count(*), min({}) FROM ({offenders}) v", table.key_text("v"));
        let (violations, example) = warehouse.one(&sql, |row| row.try_into())?;
        Ok(Self { table: table.name.clone(), invariant, violations, example })
    }
}

/// One row a table and invariant, and an error if any is broken. No names means every table.
pub fn check(warehouse: Warehouse, names: &[String], drift: Vec<Finding>) -> Result<(Rows, Option<Error>)> {
    let mut findings = Vec::new();
    warehouse.read_every_block()?;
    for table in Table::chosen(&warehouse, names)? {
        warehouse.read_files_of(&table)?;
        for (invariant, offenders) in invariants(&table) {
            findings.push(Finding::of(&warehouse, &table, invariant, &offenders)?);
        }
    }
    let damaged = findings.iter().any(|finding| finding.violations > 0);
    findings.extend(drift);
    let rows = findings.iter().map(|Finding { table, invariant, violations, example }| {
        let status = if *violations == 0 { "ok" } else { "broken" };
        format!("({}, '{invariant}', '{status}', {violations}, CAST({} AS VARCHAR)),", table.sql(), example.sql())
    });
    let sql = format!(
        "FROM (VALUES {} (NULL, NULL, NULL, NULL, NULL)) t(\"table\", invariant, status, violations, example)
         WHERE status IS NOT NULL",
        rows.format(" ")
    );
    let broken = findings.iter().filter_map(|Finding { table, invariant, violations, example }| {
        let (rows, key) = (counted(*violations, "row"), example.as_ref()?);
        Some(match *invariant {
            NO_DRIFT => {
                format!("{table}: the source differs in {rows} that the capture mode would not read, such as key {key}")
            }
            _ => format!("{table}: \"{invariant}\" is broken {}, first at key {key}", counted(*violations, "time")),
        })
    });
    let hint = match damaged {
        true => {
            "annals never writes this. If something else wrote to the warehouse, `annals restore` puts a backup in its place"
        }
        false => "`annals run --full` repairs the drift now. Unless verify = \"off\", runs do so within seven days",
    };
    let error = Some(broken.format("; ").to_string())
        .filter(|cause| !cause.is_empty())
        .map(|cause| Error::refused(cause).with_hint(hint));
    Ok((Rows::new(warehouse, sql), error))
}

/// Each invariant, and a query for the keys that break it.
fn invariants(table: &Table) -> Vec<(&'static str, String)> {
    let (keys, steps, segments) = (table.keys("v"), steps_with(table, &versions(table), ""), table.segments(None));
    let mut all = vec![(
        "a key has at most one open version",
        format!("SELECT {keys} FROM {} v GROUP BY ALL HAVING count(*) > 1", table.open()),
    )];
    if table.strategy() == Strategy::Overwrite {
        return all;
    }
    all.extend([
        ("a version ends after it starts", format!("SELECT {keys} FROM {steps} v WHERE valid_from >= valid_to OR valid_from IS NULL")),
        ("versions never overlap", format!("SELECT {keys} FROM {steps} v WHERE next_from < coalesce(valid_to, 'infinity')")),
        (
            "versions that touch differ",
            format!(
                "SELECT {keys} FROM {segments} v JOIN {} p ON {} AND p.valid_to = v.observed_at WHERE NOT p.superseded AND NOT {}",
                table.closed(),
                table.same_key("v", "p"),
                table.differs("v", "p", |role| role == Role::Tracked)
            ),
        ),
        ("no two versions share an id", format!("SELECT {keys} FROM {steps} v QUALIFY row_number() OVER (PARTITION BY version_id) > 1")),
    ]);
    all
}
