//! The plain case of a late snapshot: a row that cuts a past version in two, and is a version of its own up to the next.
//!
//! A splice would come to the same, at several times the cost.

use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::time::Time;

use crate::catalog::ledger;
use crate::dialect::DUCKDB;
use crate::storage::displaced;
use crate::table::{FOREVER, Table};
use crate::warehouse::Warehouse;

/// Stores such rows of the snapshot at `at`, and takes them out of `incoming`. No current row changes.
pub(crate) fn split_versions(warehouse: &Warehouse, table: &mut Table, run: i64, at: Time) -> Result<()> {
    let (closed, at_sql) = (table.closed(), at.sql());
    // Nothing else may have been observed of the key from the snapshot on, up to the start of its next version.
    let plain = format!(
        "SELECT p.seq FROM prior p JOIN incoming i USING (seq)
         JOIN {later} n ON {is_next} AND n.observed_at = p.valid_to
         ANTI JOIN (FROM {notes} WHERE kind IN ('seen', 'gone') AND observed_at >= {at_sql}) o ON {is_noted}
         WHERE p.ends_version AND NOT p.gone AND NOT p.superseded AND p.observed_at < {at_sql} AND {next_differs}
           AND p.valid_to <= (SELECT coalesce(min(as_of), {FOREVER}) FROM _annals.runs
                              WHERE {in_force} AND kind = 'snapshot' AND as_of >= {at_sql} AND run <> {run})",
        later = table.segments(Some(at)),
        is_next = table.same_key("n", "p"),
        notes = table.notes(),
        is_noted = table.same_key("o", "p"),
        next_differs = table.starts_version(DUCKDB, "n", "i"),
        in_force = ledger::in_force(&table.name)
    );
    warehouse.create_temporary("splits", &format!("AS {plain}"))?;
    let count = warehouse.count("SELECT count(*) FROM splits")?;
    if count == 0 {
        return Ok(());
    }
    let cut = "(FROM prior SEMI JOIN splits USING (seq))";
    displaced::record(warehouse, table, run, cut, cut)?;
    warehouse.delete_where(closed, &format!("rowid IN (SELECT row_id FROM {cut})"))?;
    warehouse.execute(&format!(
        "INSERT INTO {closed} BY NAME
         SELECT {old}, observed_at, valid_from, version_id, run, fingerprint, {at_sql} AS valid_to, {run} AS end_run,
                false AS superseded
         FROM {cut} p;
         INSERT INTO {closed} BY NAME
         SELECT {new}, i.observed_at, i.observed_at AS valid_from, {run} AS run, i.fingerprint, p.valid_to, p.end_run,
                false AS superseded, {first_id} - 1 + row_number() OVER (ORDER BY {keys}) AS version_id
         FROM incoming i JOIN {cut} p USING (seq);
         DELETE FROM incoming WHERE seq IN (FROM splits)",
        old = table.all("p"),
        new = table.all("i"),
        keys = table.keys("i"),
        first_id = table.next_version_id
    ))?;
    table.next_version_id += count as i64;
    table.restatements += 1;
    Ok(())
}
