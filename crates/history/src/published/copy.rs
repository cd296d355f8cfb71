//! The published copy as a warehouse in memory, on which the read-only commands work unchanged.

use std::path::Path;

use annals_core::error::{Error, Result};
use annals_core::published::Manifest;
use annals_core::value::time::Time;

use super::{CATALOG, timeline};
use crate::engine::spark::storage;
use crate::table::Table;
use crate::views;
use crate::warehouse::parquet::read_parquet;
use crate::warehouse::{FORMAT_VERSION, Limits, Warehouse};

/// Also returns when the copy was published.
pub fn open(root: &Path, limits: Limits) -> Result<(Warehouse, Time)> {
    let unusable = || Error::failed(format!("this annals cannot read the copy in {}", root.display()));
    let manifest =
        Manifest::current(root)?.filter(|manifest| manifest.warehouse_format <= FORMAT_VERSION).ok_or_else(unusable)?;
    let read = |is_private: bool, name: &str| {
        let listing = if is_private { &manifest.private } else { &manifest.tables }.get(name)?;
        read_parquet(listing.files.iter().map(|file| root.join(&file.path))).ok()
    };
    let warehouse = Warehouse::in_memory(limits)?;
    for name in CATALOG {
        warehouse
            .execute(&format!("INSERT INTO _annals.{name} BY NAME FROM {}", read(true, name).ok_or_else(unusable)?))?;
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
        if table.generation.is_none() {
            let queries = timeline::timeline(&table, &read).ok_or_else(unusable)?;
            for (name, query) in [table.open(), table.closed()].iter().zip(queries) {
                let unpublished = "CAST(NULL AS UBIGINT) AS fingerprint, CAST(NULL AS BIGINT) AS rowid";
                warehouse.execute(&format!("CREATE VIEW {name} AS SELECT *, {unpublished} FROM ({query})"))?;
            }
        }
        views::refresh(&warehouse, &mut Table { views_digest: None, displaced: None, ..table }, None)?;
    }
    // These are not published, and must not pass for empty.
    for name in [
        "rejects",
        "positions",
        "sources",
        "forgotten",
        "delivered",
        "statements",
        "sink_offsets",
        "dropped",
        "outboxes",
        "placed",
        "gaps",
    ] {
        warehouse.execute(&format!("DROP TABLE _annals.{name}"))?;
    }
    warehouse.execute("BEGIN READ ONLY")?;
    Ok((warehouse, manifest.published_at))
}
