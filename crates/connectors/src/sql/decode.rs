//! What the servers' decoders share: bytes to columns, and rows with a value that has no place set aside.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use annals_core::change::cells;
use annals_core::error::{OrFail, Result};
use annals_core::input::{Batch, KeyOfRow, Malformed};
use annals_core::value::{ColumnType, to_text};
use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, PrimitiveArray, StringArray, new_null_array,
};
use arrow::compute::filter;
use itertools::Itertools;

use super::{DbColumn, Select};

/// One column of a batch, as the server sent it.
pub(crate) struct Raw<'a> {
    pub(crate) column: &'a DbColumn,
    pub(crate) values: &'a [Option<&'a [u8]>],
}

impl Raw<'_> {
    /// `decode` gives `None` for a value that the type cannot hold.
    pub(crate) fn each<T: ArrowPrimitiveType>(&self, decode: impl Fn(&[u8]) -> Option<T::Native>) -> ArrayRef {
        let values: PrimitiveArray<T> = self.values.iter().map(|value| decode((*value)?)).collect();
        Arc::new(values.with_data_type(self.column.source.column_type.arrow()))
    }

    pub(crate) fn booleans(&self) -> ArrayRef {
        Arc::new(self.values.iter().map(|value| Some((*value)? != [0])).collect::<BooleanArray>())
    }

    /// From text, as a log writes it.
    pub(crate) fn parsed(&self) -> ArrayRef {
        let source = &self.column.source;
        cells::array(source, self.values)
            .unwrap_or_else(|_| new_null_array(&source.column_type.arrow(), self.values.len()))
    }

    pub(crate) fn bytes(&self) -> ArrayRef {
        let bytes = BinaryArray::from_iter(self.values);
        if self.column.source.column_type == ColumnType::Blob {
            return Arc::new(bytes);
        }
        let each_checked = |_| self.values.iter().map(|value| str::from_utf8((*value)?).ok()).collect();
        Arc::new(StringArray::try_from_binary(bytes).unwrap_or_else(each_checked))
    }
}

/// Makes NULL of each date that does not exist, and adds its column to `found`.
pub(crate) fn drop_zero_dates(
    select: &Select,
    columns: &mut [Vec<Option<&[u8]>>],
    is_no_date: fn(&[u8]) -> bool,
    found: &Mutex<BTreeSet<String>>,
) {
    for ((_, column), values) in select
        .columns
        .iter()
        .zip(columns)
        .filter(|((_, column), _)| column.source.column_type.is_datetime() && !column.source.untyped)
    {
        if values.iter_mut().filter_map(|value| value.take_if(|bytes| is_no_date(bytes))).count() > 0 {
            found.lock().unwrap_or_else(PoisonError::into_inner).insert(column.source.name.clone());
        }
    }
}

/// `columns` holds each selected column's values. A value that `decode` turns into NULL makes its row a bad one.
pub(crate) fn batch(
    select: &Select,
    first_line: i64,
    columns: &[Vec<Option<&[u8]>>],
    decode: impl Fn(&Raw) -> ArrayRef,
) -> Result<Batch> {
    let (mut batch, mut bad) = (Batch::default(), BTreeMap::new());
    for ((_, column), values) in select.columns.iter().zip(columns) {
        let array = decode(&Raw { column, values });
        if array.null_count() > 0 {
            bad.extend(
                (0..array.len()).filter(|row| array.is_null(*row) && values[*row].is_some()).map(|row| (row, column)),
            );
        }
        batch.columns.push(array);
    }
    let rows = columns.first().map_or(0, Vec::len);
    batch.lines = (0..rows).filter(|row| !bad.contains_key(row)).map(|row| first_line + row as i64).collect();
    if bad.is_empty() {
        return Ok(batch);
    }
    for (row, column) in &bad {
        let mut fields = Vec::new();
        for ((position, _), array) in
            select.columns.iter().zip(&batch.columns).filter(|((_, column), _)| !column.source.name.is_empty())
        {
            fields.resize(*position, None);
            fields.push(to_text(&array.slice(*row, 1))?.iter().next().flatten().map(Into::into));
        }
        let kind = if column.declared.is_empty() { "value" } else { &column.declared };
        let reason = format!("column {} holds a {kind} that {} cannot", column.source.name, column.source.column_type);
        let hint = "store that column as text with types = { <column> = \"text\" }";
        batch.malformed.push(Malformed {
            line: first_line + *row as i64,
            reason,
            hint,
            fields,
            key: KeyOfRow::InFields,
        });
    }
    let good = BooleanArray::from_iter((0..rows).map(|row| !bad.contains_key(&row)));
    batch.columns = batch.columns.iter().map(|array| filter(array, &good)).try_collect().or_fail("selecting rows")?;
    Ok(batch)
}
