//! Who has consumed a table's marks or log entries, and up to which run.
//!
//! Clearing a mark destroys it for every other reader. So the reader first leaves a receipt in a small table beside
//! the source's, and keeps the same token with its position. If the two differ later, one side has been restored or
//! somebody else has read, and the marks no longer tell what the warehouse lacks.

use annals_core::config::Capture;
use annals_core::error::Result;
use itertools::Itertools;

use super::Database;
use super::change_log::sibling_name;
use super::table_read::TableRead;
use crate::listed::Listed;

const PREFIX: &str = "_annals_ack_";
const LONGEST_PATH: usize = 1000;

#[derive(Clone)]
pub struct Receipt {
    pub warehouse_id: String,
    /// In ASCII, which any database's character set holds.
    pub warehouse_path: String,
    pub token: String,
}

impl Receipt {
    /// One with a new token.
    pub fn new(warehouse_id: &str, path: &std::path::Path) -> Self {
        let mut warehouse_path = path.as_os_str().as_encoded_bytes().escape_ascii().to_string();
        warehouse_path.truncate(LONGEST_PATH);
        Self { warehouse_id: warehouse_id.into(), warehouse_path, token: uuid::Uuid::new_v4().to_string() }
    }

    /// A warehouse that was moved keeps its id, and one that was started afresh its path.
    pub fn is_of_same_warehouse(&self, other: &Self) -> bool {
        self.warehouse_id == other.warehouse_id || self.warehouse_path == other.warehouse_path
    }
}

/// The table that holds the last receipt.
#[derive(Clone)]
pub struct ReceiptTable {
    pub name: String,
    qualified: String,
    pub exists: bool,
    pub creation: String,
    pub removal: String,
}

impl TableRead<'_> {
    /// Each flag column has a table of its own, so that several readers can each have a flag.
    pub fn receipt_table(&self, tables: &[Listed]) -> Result<ReceiptTable> {
        let (table, dialect) = (self.base_table()?, self.database.dialect());
        let flag = if self.plan.capture() == Capture::Flag { self.plan.settings.flag.as_ref() } else { None };
        let flag = flag.map(|flag| self.column("flag", flag)).transpose()?;
        let name = sibling_name(PREFIX, &[&table.name].into_iter().chain(flag.map(|flag| &flag.source.name)).join("_"));
        let qualified = dialect.qualified(&table.schema, &name);
        Ok(ReceiptTable {
            exists: tables.iter().any(|listed| listed.schema == table.schema && listed.name == name),
            creation: format!(
                "{} {qualified} (warehouse_id VARCHAR(36) PRIMARY KEY, warehouse_path VARCHAR({LONGEST_PATH}), token VARCHAR(36))",
                dialect.create_local_table()
            ),
            removal: dialect.drop_table(&qualified),
            name,
            qualified,
        })
    }

    pub fn receipt(&mut self, table: &ReceiptTable) -> Result<Option<Receipt>> {
        if !table.exists {
            return Ok(None);
        }
        let rows =
            self.database.texts(&format!("SELECT warehouse_id, warehouse_path, token FROM {}", table.qualified))?;
        Ok(rows.first().map(|row| {
            let [warehouse_id, warehouse_path, token] = [0, 1, 2].map(|at| row.text(at).into());
            Receipt { warehouse_id, warehouse_path, token }
        }))
    }
}

impl ReceiptTable {
    /// Makes the table too, if it is missing.
    pub fn write(&self, writer: &mut dyn Database, receipt: &Receipt) -> Result<()> {
        let Receipt { warehouse_id, warehouse_path, token } = receipt;
        let values = [warehouse_id, warehouse_path, token].map(|text| writer.literal(text)).join(", ");
        let statements = [
            self.creation.clone(),
            format!("DELETE FROM {}", self.qualified),
            format!("INSERT INTO {} VALUES ({values})", self.qualified),
        ];
        writer.apply(&statements[usize::from(self.exists)..])
    }
}
