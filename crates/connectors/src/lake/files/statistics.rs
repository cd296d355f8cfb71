//! What a data file's footer says of each column, by which readers pass over files.

use annals_core::value::ColumnType;
use itertools::Itertools;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};

use super::columns::LakeSchema;

/// Of a wider table only the first so many columns have statistics, as in Iceberg's own writer.
const MOST_COLUMNS: usize = 100;
/// These have them too: the last ones, which date a version.
const LAST_COLUMNS: usize = 4;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnStatistics {
    pub(crate) column: i32,
    pub(crate) nulls: u64,
    /// No value is below the first or above the second. Floats have none, since the formats disagree about NaN.
    pub(crate) bounds: Option<[Bound; 2]>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Bound {
    /// As Parquet has it: days, microseconds, a decimal's digits, or 0 and 1.
    Number(i128),
    Text(String),
}

pub(crate) fn of(footer: &ParquetMetaData, schema: &LakeSchema) -> Vec<ColumnStatistics> {
    let count = schema.columns.len();
    let columns = schema.columns.iter().enumerate().filter(|(at, _)| *at < MOST_COLUMNS || at + LAST_COLUMNS >= count);
    let statistics = columns.filter_map(|(at, column)| {
        let (mut nulls, mut found) = (0, Vec::new());
        for group in footer.row_groups() {
            let own = group.column(at).statistics()?;
            nulls += own.null_count_opt()?;
            if own.null_count_opt()? < group.num_rows().unsigned_abs() {
                found.push(bounds(own, column.column_type));
            }
        }
        let found = found.into_iter().collect::<Option<Vec<_>>>();
        let bounds = found.and_then(|all| all.into_iter().flatten().minmax().into_option()).map(Into::into);
        Some(ColumnStatistics { column: column.id, nulls, bounds })
    });
    statistics.collect()
}

fn bounds(statistics: &Statistics, column_type: ColumnType) -> Option<[Bound; 2]> {
    fn both<T>(least: Option<&T>, most: Option<&T>, bound: impl Fn(&T) -> Option<Bound>) -> Option<[Bound; 2]> {
        Some([bound(least?)?, bound(most?)?])
    }
    let number = |value: i128| Some(Bound::Number(value));
    match statistics {
        Statistics::Boolean(it) => both(it.min_opt(), it.max_opt(), |value| number((*value).into())),
        Statistics::Int32(it) => both(it.min_opt(), it.max_opt(), |value| number((*value).into())),
        Statistics::Int64(it) => both(it.min_opt(), it.max_opt(), |value| number((*value).into())),
        Statistics::FixedLenByteArray(it) => both(it.min_opt(), it.max_opt(), |value| {
            number(num_bigint::BigInt::from_signed_bytes_be(value.data()).try_into().ok()?)
        }),
        // The writer has cut long text, and raised the upper bound's last letter.
        Statistics::ByteArray(it) if column_type == ColumnType::Text => {
            both(it.min_opt(), it.max_opt(), |value| Some(Bound::Text(value.as_utf8().ok()?.into())))
        }
        _ => None,
    }
}
