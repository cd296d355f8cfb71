//! Keys that count up with few gaps, as most ids do. A key is its own entry, so none is stored or hashed.

use std::ops::RangeInclusive;

use annals_core::error::{OrFail, Result};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};

use super::Found;
use super::hashed::Partition;

const DOING: &str = "looking up keys";

/// All the numbers from the least stored key to the greatest.
pub(crate) struct DenseRange {
    pub(crate) first: i64,
    pub(crate) entries: u64,
    pub(crate) stored_as: DataType,
}

impl DenseRange {
    /// A stretch of it. There must be no more partitions than entries, and enough for each to count its own in a `u32`.
    pub(crate) fn partition(&self, Partition { number, of }: Partition) -> DenseIndex {
        let start = |number: u64| (u128::from(self.entries) * u128::from(number) / u128::from(of)) as u64;
        let (first, entries) = (self.first.wrapping_add_unsigned(start(number)), start(number + 1) - start(number));
        let least = if number == 0 { i64::MIN } else { first };
        let greatest = if number + 1 == of { i64::MAX } else { first.wrapping_add_unsigned(entries - 1) };
        DenseIndex { first, entries: entries as u32, owned: least..=greatest, stored_as: self.stored_as.clone() }
    }
}

pub(crate) struct DenseIndex {
    pub(crate) first: i64,
    pub(crate) entries: u32,
    /// The keys that no other partition answers for. The outer two have those beyond the range, and the first has NULL.
    pub(crate) owned: RangeInclusive<i64>,
    stored_as: DataType,
}

impl DenseIndex {
    pub(crate) fn find(&self, keys: &ArrayRef, is_taken: impl Fn(usize) -> bool) -> Result<Vec<Found>> {
        let keys = cast(keys, &DataType::Int64).or_fail(DOING)?;
        let absent = |key: &i64| if self.owned.contains(key) { Found::New } else { Found::Elsewhere };
        let find = |key: &i64| match key.wrapping_sub(self.first) as u64 {
            entry if entry < self.entries.into() && is_taken(entry as usize) => Found::Entry(entry as u32),
            _ => absent(key),
        };
        let mut found: Vec<_> = keys.as_primitive::<Int64Type>().values().iter().map(find).collect();
        if keys.null_count() > 0 {
            (0..keys.len()).filter(|row| keys.is_null(*row)).for_each(|row| found[row] = absent(&i64::MIN));
        }
        Ok(found)
    }

    pub(crate) fn at(&self, entries: &[u32]) -> Result<ArrayRef> {
        let keys = Int64Array::from_iter_values(entries.iter().map(|entry| self.first + i64::from(*entry)));
        cast(&keys, &self.stored_as).or_fail(DOING)
    }
}
