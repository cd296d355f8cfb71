//! Finding the table to import, in a Parquet file or a DuckDB database.

use std::path::Path;

use annals_core::config::{Format, same_name};
use annals_core::error::{Error, ErrorKind, Result};
use annals_core::file::{self, Plain};
use annals_core::sql::{self, Literal, ident};
use itertools::Itertools;

use super::layout::ImportLayout;
use crate::warehouse::Warehouse;
use crate::warehouse::parquet::read_parquet;

/// Returns a relation and its label. Without `named`, it is the only table in the layout, or the one called `table`.
pub(super) fn locate(
    engine: &Warehouse,
    file: &Plain,
    layout: &ImportLayout,
    named: Option<&str>,
    table: &str,
) -> Result<(String, String)> {
    let (path, label) = (&file.path, file.label.clone());
    file::stat(path)?;
    if file::format_of(file).ok() == Some(Format::Parquet) {
        return Ok((read_parquet([path])?, label));
    }
    // SQLMesh's views name their catalog, which is the file's stem.
    let catalog = Path::new(&label).file_stem().unwrap_or_default().to_string_lossy();
    let catalog = if ["memory", "temp", "system", "main"].contains(&&*catalog.to_lowercase()) {
        "imported".into()
    } else {
        catalog
    };
    engine
        .execute(&format!("ATTACH {} AS {1} (TYPE duckdb, READ_ONLY); USE {1}", sql::path(path)?, ident(&catalog)))
        .map_err(|error| {
        let busy = error.to_string().contains("Conflicting lock");
        Error::new(
            if busy { ErrorKind::Busy } else { ErrorKind::Usage },
            format!("cannot open {label}: {}", error.source_message()),
        )
        .with_hint("--from names a .parquet file, or a DuckDB database that nothing is writing")
    })?;
    let dated: Vec<(String, String)> = engine.rows(
        &format!(
            "SELECT DISTINCT schema_name, table_name FROM duckdb_columns()
             WHERE database_name = {} AND lower(column_name) = lower({}) AND schema_name <> '_annals' ORDER BY ALL",
            catalog.sql(),
            layout.valid_from.sql()
        ),
        |row| row.try_into(),
    )?;
    let whole = |(schema, name): &(String, String)| format!("{schema}.{name}");
    let wanted = named.unwrap_or(table);
    // dlt and SQLMesh keep working copies in schemas of their own.
    let finished =
        || dated.iter().filter(|(schema, _)| !schema.ends_with("_staging") && !schema.starts_with("sqlmesh"));
    let found = dated
        .iter()
        .find(|found| same_name(&whole(found), wanted))
        .or_else(|| finished().filter(|(_, name)| same_name(name, wanted)).exactly_one().ok())
        .or_else(|| finished().exactly_one().ok().filter(|_| named.is_none()));
    match found {
        Some(found) => Ok((
            format!("{}.{}.{}", ident(&catalog), ident(&found.0), ident(&found.1)),
            format!("{label} ({})", whole(found)),
        )),
        None if dated.is_empty() => {
            Err(Error::usage(format!("no table in {label} has the column {}", layout.valid_from))
                .with_hint("check --layout, or name the columns with --valid-from and --valid-to"))
        }
        None => Err(Error::usage(format!("{label} has no one table {wanted:?} with the column {}", layout.valid_from))
            .with_hint(format!("name one with --from-table: {}", dated.iter().map(whole).join(", ")))),
    }
}
