//! The values of an integer key, noted on their way into `incoming`, which spares asking DuckDB for them twice.

use annals_core::error::Result;
use annals_core::value::{ColumnType, normalize};
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use crate::table::Table;
use crate::warehouse::semi_join::MOST_NUMBERS;

#[derive(Clone, Default)]
pub(super) struct StagedKeys(Vec<u64>);

impl StagedKeys {
    /// `columns` start with the table's.
    pub(super) fn note(&mut self, table: &Table, columns: &[ArrayRef]) -> Result<()> {
        let [key] = table.key()[..] else { return Ok(()) };
        let values = table.columns.iter().zip(columns).find(|(column, _)| column.id == key.id);
        if let Some((_, values)) = values
            && key.column_type.fits_bigint()
            && self.0.len() < MOST_NUMBERS
        {
            let values = normalize(values, ColumnType::BIGINT)?;
            self.0.extend(values.as_primitive::<Int64Type>().values().iter().map(|value| value.cast_unsigned()));
        }
        Ok(())
    }

    /// Sorted. `None` unless the key of each of the `staged` rows was noted.
    pub(super) fn of_all(mut self, staged: u64) -> Option<Vec<u64>> {
        self.0.sort_unstable();
        (self.0.len() as u64 == staged).then_some(self.0)
    }
}
