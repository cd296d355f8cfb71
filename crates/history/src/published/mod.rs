//! A table's published Parquet: what it holds, and how that is read as history again.

pub mod copy;
pub(crate) mod timeline;
pub(crate) mod views_file;

/// Neither the rejects, the statements nor the salt of the forgotten keys' digests leave the warehouse.
pub(crate) const CATALOG: [&str; 5] = ["tables", "stored_columns", "runs", "run_columns", "retired"];
