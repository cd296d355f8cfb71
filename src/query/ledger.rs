//! The runs, and where each table stands.

use itertools::Itertools;

use super::Rows;
use crate::config::Strategy;
use crate::error::Result;
use crate::sql::Literal;
use crate::warehouse::{Table, Warehouse};

pub(crate) fn runs(warehouse: Warehouse, table: Option<&str>) -> Result<Rows> {
    let of_table = format!("lower(table_name) = lower(coalesce({}, table_name))", table.map(str::trim).sql());
    // A table whose first run was refused has runs and no entry.
    if let Some(name) = table
        && warehouse.count(&format!("SELECT count(*) FROM _annals.runs WHERE {of_table}"))? == 0
    {
        Table::named(&warehouse, name)?;
    }
    let sql = format!(
        "SELECT run, table_name AS \"table\", kind, status, input, as_of, started_at,
                read, inserted, updated, deleted, unchanged, rejected, error
         FROM _annals.runs WHERE {of_table} ORDER BY run"
    );
    Ok(Rows::new(warehouse, sql))
}

/// One row for each table that is stored, configured or was tried.
pub(crate) fn status<'a>(warehouse: Warehouse, configured: impl Iterator<Item = &'a String>) -> Result<Rows> {
    let mut sizes = vec!["SELECT CAST(NULL AS BIGINT) AS table_id, 0 AS rows, 0 AS versions".to_owned()];
    for name in Table::names(&warehouse)? {
        let table = Table::named(&warehouse, &name)?;
        let keeps_past = table.strategy() != Strategy::Overwrite;
        sizes.push(format!(
            "SELECT {}, count(*), count(*) + (SELECT count(*) FROM {} WHERE {keeps_past} AND NOT superseded) FROM {}",
            table.id,
            table.closed(),
            table.open()
        ));
    }
    let sql = format!(
        "WITH names AS (
             SELECT lower(table_name) AS folded, min(table_name) AS name
             FROM (SELECT table_name FROM _annals.runs UNION SELECT unnest(CAST([{configured}] AS VARCHAR[]))) GROUP BY folded
         ), latest AS (
             SELECT lower(table_name) AS folded, max(run) AS last_run, arg_max(status, run) AS last_status,
                    max(finished_at) FILTER (status = 'loaded' AND kind <> 'undo') AS loaded_at
             FROM _annals.runs GROUP BY folded
         )
         SELECT coalesce(t.table_name, n.name) AS \"table\", t.strategy, s.rows, s.versions, t.newest AS as_of,
                l.loaded_at, l.last_run, coalesce(l.last_status, 'never run') AS last_status, p.last_load, p.current_load, p.held_by
         FROM names n
         LEFT JOIN _annals.tables t ON lower(t.table_name) = n.folded
         LEFT JOIN ({sizes}) s ON s.table_id = t.table_id
         LEFT JOIN latest l ON l.folded = n.folded
         LEFT JOIN _annals.positions p ON lower(p.table_name) = n.folded
         ORDER BY n.folded",
        configured = configured.map(|name| name.trim().sql()).format(", "),
        sizes = sizes.join(" UNION ALL ")
    );
    Ok(Rows::new(warehouse, sql))
}
