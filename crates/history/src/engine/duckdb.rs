//! The DuckDB engine: a table's relations are tables in the warehouse itself.

use annals_core::config::EngineKind;
use annals_core::error::Result;
use annals_core::value::ColumnType;
use arrow::array::RecordBatch;
use itertools::Itertools;

use super::{Alteration, Engine, Sql};
use crate::dialect::DUCKDB;
use crate::table::Table;
use crate::table::relation::Relation;
use crate::warehouse::Warehouse;

impl Engine for Warehouse {
    fn kind(&self) -> EngineKind {
        EngineKind::Duckdb
    }

    fn warehouse(&self) -> &Warehouse {
        self
    }

    fn create(&self, relation: Relation, columns: &[(String, ColumnType)]) -> Result<()> {
        let columns = columns.iter().map(|(name, column_type)| format!("{name} {}", column_type.sql())).join(", ");
        match relation {
            Relation::Temporary(name) => self.create_temporary(name, &format!("({columns})")),
            _ => self.execute(&format!("CREATE OR REPLACE TABLE {relation} ({columns})")),
        }
    }

    fn create_as(&self, name: &'static str, query: Sql) -> Result<Relation> {
        self.create_from_warehouse(name, &query(DUCKDB))
    }

    fn create_from_warehouse(&self, name: &'static str, query: &str) -> Result<Relation> {
        self.create_temporary(name, &format!("AS {query}")).map(|()| Relation::Temporary(name))
    }

    fn append(&self, relation: Relation, batches: &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<()> {
        Warehouse::append(self, &relation.to_string(), batches)
    }

    fn insert(&self, relation: Relation, query: Sql) -> Result<()> {
        self.execute(&format!("INSERT INTO {relation} BY NAME {}", query(DUCKDB)))
    }

    fn delete(&self, relation: Relation, condition: Sql) -> Result<()> {
        self.delete_where(relation, &condition(DUCKDB))
    }

    /// Without a semi-join filter, DuckDB looks up the id of every row of the table among the query's.
    fn delete_rows(&self, relation: Relation, query: Sql) -> Result<()> {
        let query = query(DUCKDB);
        let is_likely =
            self.semi_join_filter(&self.numbers(&format!("SELECT row_id FROM ({query})"))?, ["rowid".into()]);
        self.delete_where(relation, &format!("{is_likely} AND rowid IN ({query})"))
    }

    fn truncate(&self, relation: Relation) -> Result<()> {
        self.execute(&format!("DELETE FROM {relation}"))
    }

    fn alter(&self, relation: Relation, alteration: Alteration) -> Result<()> {
        let change = match alteration {
            Alteration::Add(column, column_type) => format!("ADD {column} {}", column_type.sql()),
            Alteration::Drop(column) => format!("DROP {column}"),
            Alteration::Retype(column, to, values) => {
                format!("ALTER {column} TYPE {} USING {}", to.sql(), values(DUCKDB))
            }
        };
        self.execute(&format!("ALTER TABLE {relation} {change}"))
    }

    fn answer(&self, query: Sql) -> Result<String> {
        Ok(query(DUCKDB))
    }

    fn expose(&self, _: &[Relation], work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        work()
    }

    fn seal(&self, _: &mut Table) -> Result<()> {
        Ok(())
    }
}
