//! The published copy as a warehouse in memory, on which the read-only commands work unchanged.

use std::path::Path;

use annals_core::error::{Error, Result};
use annals_core::published::Manifest;
use annals_core::value::time::Time;

use crate::engine::spark::storage;
use crate::feed::dataset::PUBLISHED_CATALOG;
use crate::table::Table;
use crate::views;
use crate::warehouse::parquet::read_parquet;
use crate::warehouse::{FORMAT_VERSION, Limits, Warehouse};

/// Also returns when the copy was published.
pub fn open(root: &Path, limits: Limits) -> Result<(Warehouse, Time)> {
    let unusable = || Error::failed(format!("this annals cannot read the copy in {}", root.display()));
    let manifest =
        Manifest::current(root)?.filter(|manifest| manifest.warehouse_format <= FORMAT_VERSION).ok_or_else(unusable)?;
    let files = |name: &str| {
        read_parquet(manifest.private.get(name).ok_or_else(unusable)?.files.iter().map(|file| root.join(&file.path)))
    };
    let warehouse = Warehouse::in_memory(limits)?;
    for name in PUBLISHED_CATALOG {
        warehouse.execute(&format!("INSERT INTO _annals.{name} BY NAME FROM {}", files(name)?))?;
    }
    // These are not published, and must not pass for empty.
    for name in ["rejects", "positions", "sources", "forgotten", "delivered", "statements", "sink_offsets"] {
        warehouse.execute(&format!("DROP TABLE _annals.{name}"))?;
    }
    for table in Table::every(&warehouse)? {
        // A later run may have removed that generation, which must not keep the other tables from being read.
        if table
            .generation
            .as_ref()
            .is_some_and(|generation| storage::define_views(&warehouse, &table, generation).is_err())
        {
            continue;
        }
        for name in [table.open(), table.closed()].into_iter().filter(|_| table.generation.is_none()) {
            let unpublished = "CAST(NULL AS UBIGINT) AS fingerprint, CAST(NULL AS BIGINT) AS rowid";
            warehouse.execute(&format!(
                "CREATE VIEW {name} AS SELECT *, {unpublished} FROM {}",
                files(&name.to_string())?
            ))?;
        }
        views::refresh(&warehouse, &mut Table { views_digest: None, ..table }, None)?;
    }
    warehouse.execute("BEGIN READ ONLY")?;
    Ok((warehouse, manifest.published_at))
}
