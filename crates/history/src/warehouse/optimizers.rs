//! The passes of DuckDB's optimizer that are turned off.

use annals_core::error::Result;

use super::Warehouse;
use crate::table::Table;

/// In DuckDB 2.0.0, a Bloom filter that a join pushes into a scan writes past its buffer (valgrind shows it in
/// BloomFilterExecutor::FilterSelection), and that has put garbage into stored rows.
pub(super) const UNSAFE: &str = "join_filter_pushdown";
/// Their time grows with the square of a query's columns.
const QUADRATIC: &str = "projection_placement,compressed_materialization";

impl Warehouse {
    /// Comes before queries that sort or join all of a table's columns. It lasts as long as the connection.
    pub(crate) fn plan_for(&self, table: &Table) -> Result<()> {
        if table.is_wide() {
            self.execute(&format!("SET disabled_optimizers = '{UNSAFE},{QUADRATIC}'"))
        } else {
            Ok(())
        }
    }
}
