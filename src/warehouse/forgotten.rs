//! The keys that must not be stored. Only a salted digest of each is kept.

use itertools::Itertools;

use super::typed_key::parsed;
use super::{Column, Table, Warehouse};
use crate::config::same_name;
use crate::error::Result;
use crate::sql::Literal;

/// The digest of the key in a relation called `v`. It stays the same when a column of the key widens.
pub(crate) fn digest(table: &Table) -> String {
    let part = |column: &&Column| {
        let text = format!("coalesce({}, '')", column.text_of("v"));
        format!(r"regexp_replace({text}, '^(\d+-\d\d-\d\d)(?: 00:00:00|( [\d:.]+))?(?:\+00)?$', '\1\2')")
    };
    format!(
        "sha256(CAST(json_array((SELECT salt FROM _annals.format), {}) AS VARCHAR))",
        table.key().iter().map(part).join(", ")
    )
}

/// A condition on a relation called `v`.
pub(crate) fn is_forgotten(table: &Table) -> String {
    format!("{} IN (SELECT digest FROM _annals.forgotten WHERE table_id = {})", digest(table), table.id)
}

/// Erases forgotten keys from the notes and rejects of the runs from `first_run` on. Returns the count of rejects.
pub(crate) fn sweep(warehouse: &Warehouse, table: &Table, first_run: i64) -> Result<u64> {
    let is_forgotten = is_forgotten(table);
    warehouse.execute(&format!("DELETE FROM {} v WHERE run >= {first_run} AND {is_forgotten}", table.notes()))?;
    // A record is an object, or a list if its fields are out of place. A surplus field may then have shifted the key.
    let part = |column: &&Column| {
        let (place, names) = (format!("places[{}]", column.id), names_of(table, column));
        let text = format!(
            "coalesce(list_filter(map_entries(named), lambda field: lower(field.key) IN ({names}))[1].value,
                      fields[1 + {place} + if({place} = 0, 0, shift)])"
        );
        format!("{} AS {}", parsed(column, &text), column.stored())
    };
    warehouse.count(&format!(
        "DELETE FROM _annals.rejects WHERE rowid IN (
             WITH records AS (
                 SELECT rowid AS row_id, run,
                        if(record ^@ '{{', TRY_CAST(CAST(record AS JSON) AS MAP(VARCHAR, VARCHAR)), NULL) AS named,
                        if(record ^@ '[', TRY_CAST(CAST(record AS JSON) AS VARCHAR[]), NULL) AS fields
                 FROM _annals.rejects WHERE table_name = {name} AND run >= {first_run}
             ), layouts AS (
                 SELECT run, map(list(column_id), list(position)) AS places, max(position) + 1 AS width
                 FROM _annals.run_columns WHERE table_id = {id} AND run >= {first_run} GROUP BY run
             ), shifted AS (
                 SELECT *, unnest(range(greatest(len(fields) - width, 0) + 1)) AS shift FROM records JOIN layouts USING (run)
             )
             SELECT row_id FROM (SELECT row_id, {key} FROM shifted) v WHERE {is_forgotten})",
        name = table.name.sql(),
        id = table.id,
        key = table.key().iter().map(part).join(", ")
    ))
}

/// A list of the names that a column has in inputs, in lower case.
fn names_of(table: &Table, column: &Column) -> String {
    let renamed = table.settings.rename.iter().filter(|(_, to)| same_name(to, &column.name)).map(|(from, _)| from);
    renamed.chain([&column.name]).map(|name| format!("lower({})", name.trim().sql())).join(", ")
}
