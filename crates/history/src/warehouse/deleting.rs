//! Deleting rows from a table of any size.
//!
//! Until the commit, DuckDB keeps 8 bytes for every row of each vector that a delete touches, and cannot spill them. So
//! scattered deletes need memory by the size of the table. Where that is too much, the other rows are copied to a new
//! table, which needs none.

use annals_core::error::Result;

use super::Warehouse;
use super::memory::VECTOR;
use crate::table::relation::Relation;

/// DuckDB takes the memory a block at a time, and each row group has blocks of its own.
const BLOCK_BYTES: u64 = 256 << 10;
const VECTORS_A_BLOCK: u64 = 15;
const ROW_GROUP: u64 = 60 * VECTOR;

impl Warehouse {
    /// Deletes the rows that meet a condition, in which the relation is called `d`. The others may get new `rowid`s.
    pub(crate) fn delete_where(&self, relation: Relation, condition: &str) -> Result<()> {
        self.execute(&match self.has_memory_to_delete(relation, condition)? {
            true => format!("DELETE FROM {relation} d WHERE {condition}"),
            false => format!("CREATE OR REPLACE TABLE {relation} AS FROM {relation} d WHERE ({condition}) IS NOT true"),
        })
    }

    fn has_memory_to_delete(&self, relation: Relation, condition: &str) -> Result<bool> {
        let budget = std::env::var("ANNALS_DELETE_BYTES").ok().and_then(|bytes| bytes.parse().ok());
        let budget = budget.unwrap_or(self.duckdb_memory / 3 * 2);
        // A row takes more than 2 bytes of the file, so a small file needs no query.
        if matches!(relation, Relation::Temporary(_)) || self.path.metadata().map_or(0, |file| file.len()) < budget / 4
        {
            return Ok(true);
        }
        let rows = self.count(&format!(
            "SELECT estimated_size FROM duckdb_tables() WHERE database_name = 'warehouse' AND schema_name || '.' || table_name = '{relation}'"
        ))?;
        if rows / (VECTORS_A_BLOCK * VECTOR) * BLOCK_BYTES < budget {
            return Ok(true);
        }
        let blocks = self.count(&format!(
            "SELECT CAST(coalesce(sum(ceil(vectors / {VECTORS_A_BLOCK})), 0) AS BIGINT)
             FROM (SELECT count(DISTINCT rowid // {VECTOR}) AS vectors FROM {relation} d WHERE {condition} GROUP BY rowid // {ROW_GROUP})"
        ))?;
        Ok(blocks * BLOCK_BYTES <= budget)
    }
}
