//! Keys that count up with few gaps, as most ids do. A key is its own entry, so none is stored or hashed.

use annals_core::error::{OrFail, Result};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};

use super::Found;

const DOING: &str = "looking up keys";

#[derive(Clone)]
pub(crate) struct DenseIndex {
    pub(crate) first: i64,
    pub(crate) entries: u32,
    pub(crate) stored_as: DataType,
}

impl DenseIndex {
    pub(crate) fn find(&self, keys: &ArrayRef, is_taken: impl Fn(usize) -> bool) -> Result<Vec<Found>> {
        let keys = cast(keys, &DataType::Int64).or_fail(DOING)?;
        let find = |key: &i64| match key.wrapping_sub(self.first) as u64 {
            entry if entry < self.entries.into() && is_taken(entry as usize) => Found::Entry(entry as u32),
            _ => Found::New,
        };
        let mut found: Vec<_> = keys.as_primitive::<Int64Type>().values().iter().map(find).collect();
        if keys.null_count() > 0 {
            (0..keys.len()).filter(|row| keys.is_null(*row)).for_each(|row| found[row] = Found::New);
        }
        Ok(found)
    }

    pub(crate) fn at(&self, entries: &[u32]) -> Result<ArrayRef> {
        let keys = Int64Array::from_iter_values(entries.iter().map(|entry| self.first + i64::from(*entry)));
        cast(&keys, &self.stored_as).or_fail(DOING)
    }
}
