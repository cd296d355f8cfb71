//! The least and greatest value of an integer key, which tell whether its values can serve as positions.

use crate::error::Result;
use crate::value::ColumnType;
use crate::warehouse::{Column, Table, Warehouse};

pub(super) struct KeyRange<'a> {
    pub(super) column: &'a Column,
    pub(super) first: i64,
    pub(super) last: i64,
}

/// Counts `rows`, a relation called `s`. There is a range only if the key is one integer that fits a BIGINT.
pub(super) fn count_and_range<'a>(
    warehouse: &Warehouse,
    table: &'a Table,
    rows: &str,
) -> Result<(u64, Option<KeyRange<'a>>)> {
    let integer = match table.key()[..] {
        [only] if matches!(only.column_type, ColumnType::Integer { .. }) => Some(only),
        _ => None,
    };
    let number = integer.map_or("NULL".into(), |column| column.of("s"));
    let sql =
        format!("SELECT count(*), TRY_CAST(min({number}) AS BIGINT), TRY_CAST(max({number}) AS BIGINT) FROM {rows}");
    let (count, first, last): (u64, Option<i64>, Option<i64>) = warehouse.one(&sql, |row| row.try_into())?;
    Ok((count, integer.zip(first.zip(last)).map(|(column, (first, last))| KeyRange { column, first, last })))
}
