//! A lake table's columns: their types, and the ids by which Iceberg knows them.

use std::collections::HashMap;
use std::sync::Arc;

use annals_core::value::ColumnType;
use arrow::datatypes::{Field, Schema, SchemaRef};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LakeColumn {
    pub(crate) id: i32,
    pub(crate) name: String,
    pub(crate) column_type: ColumnType,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LakeSchema {
    pub(crate) columns: Vec<LakeColumn>,
    /// No id is used twice.
    pub(crate) last_id: i32,
}

/// The type that holds a column's values exactly, and that both formats and their usual readers have.
fn in_lake(column_type: ColumnType) -> ColumnType {
    use ColumnType::{Decimal, Duration, Integer, Json, Numeric, Text, Time, TimestampNs, Unknown, Uuid};
    match column_type {
        Integer { bits: ..32, .. } | Integer { bits: 32, signed: true } => Integer { bits: 32, signed: true },
        Integer { bits: 64, signed: false } => Decimal { precision: 20, scale: 0 },
        Integer { .. } => ColumnType::BIGINT,
        Unknown | Numeric | Time | TimestampNs | Duration | Uuid | Json => Text,
        same => same,
    }
}

impl LakeSchema {
    /// The schema for a view's columns. One whose type has changed is a new column, since readers can widen few types.
    pub(crate) fn evolved(&self, view: Vec<(String, ColumnType)>) -> Self {
        let known: HashMap<_, _> = self.columns.iter().map(|column| (&column.name, column)).collect();
        let mut last_id = self.last_id;
        let column = |(name, column_type)| {
            let column_type = in_lake(column_type);
            let id = known.get(&name).filter(|was| was.column_type == column_type).map_or_else(
                || {
                    last_id += 1;
                    last_id
                },
                |was| was.id,
            );
            LakeColumn { id, name, column_type }
        };
        Self { columns: view.into_iter().map(column).collect(), last_id }
    }

    /// Whether files that were written under `before` can stay.
    pub(crate) fn extends(&self, before: &Self) -> bool {
        self.columns.iter().filter(|column| column.id <= before.last_id).count() == before.columns.len()
    }

    pub(crate) fn types(&self) -> Vec<ColumnType> {
        self.columns.iter().map(|column| column.column_type).collect()
    }

    pub(crate) fn arrow(&self) -> SchemaRef {
        let field =
            |column: &LakeColumn| with_id(Field::new(&column.name, column.column_type.arrow(), true), column.id);
        Arc::new(Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()))
    }
}

pub(crate) fn with_id(field: Field, id: i32) -> Field {
    field.with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_keeps_its_id_until_its_type_changes() {
        let view = |columns: &[(&str, &str)]| {
            columns.iter().map(|(name, kind)| (name.to_string(), kind.parse().unwrap())).collect()
        };
        let ids = |schema: &LakeSchema| schema.columns.iter().map(|column| column.id).collect::<Vec<_>>();
        let first = LakeSchema::default().evolved(view(&[("a", "tinyint"), ("b", "date")]));
        let added = first.evolved(view(&[("a", "integer"), ("c", "uuid"), ("b", "date")]));
        assert_eq!((ids(&added), added.extends(&first)), (vec![1, 3, 2], true));
        let widened = added.evolved(view(&[("a", "bigint"), ("c", "text"), ("b", "date")]));
        assert_eq!((ids(&widened), widened.extends(&added)), (vec![4, 3, 2], false));
        assert!(!added.evolved(view(&[("a", "integer"), ("b", "date")])).extends(&added));
    }
}
