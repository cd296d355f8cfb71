//! Verifies what must hold of every history.

use itertools::Itertools;

use super::Rows;
use crate::config::Strategy;
use crate::error::{Error, Result, counted};
use crate::load::views::steps;
use crate::sql::Literal;
use crate::warehouse::{Role, Table, Warehouse};

/// One row a table and invariant, and an error if any is broken. No names means every table.
pub(crate) fn check(warehouse: Warehouse, names: &[String]) -> Result<(Rows, Option<Error>)> {
    let names = if names.is_empty() { Table::names(&warehouse)? } else { names.to_vec() };
    let (mut rows, mut broken) = (Vec::new(), Vec::new());
    for name in names {
        let table = Table::named(&warehouse, &name)?;
        for (invariant, offenders) in invariants(&table) {
            let sql = format!("SELECT count(*), min({}) FROM ({offenders}) v", table.key_text("v"));
            let (count, example): (u64, Option<String>) = warehouse.one(&sql, |row| row.try_into())?;
            let status = if count == 0 { "ok" } else { "broken" };
            rows.push(format!(
                "({}, '{invariant}', '{status}', {count}, CAST({} AS VARCHAR))",
                table.name.sql(),
                example.sql()
            ));
            broken.extend(example.map(|key| {
                format!("{}: \"{invariant}\" is broken {}, first at key {key}", table.name, counted(count, "time"))
            }));
        }
    }
    let sql = format!(
        "FROM (VALUES {} (NULL, NULL, NULL, NULL, NULL)) t(\"table\", invariant, status, violations, example) WHERE status IS NOT NULL",
        rows.iter().map(|row| format!("{row},")).join(" ")
    );
    let error = (!broken.is_empty()).then(|| {
        Error::refused(broken.join("; "))
            .with_hint("annals never writes this. If something else wrote to the warehouse, restore a backup")
    });
    Ok((Rows::new(warehouse, sql), error))
}

/// Each invariant, and a query for the keys that break it.
fn invariants(table: &Table) -> Vec<(&'static str, String)> {
    let (keys, steps, segments) = (table.keys("v"), steps(table), table.segments(None));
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
