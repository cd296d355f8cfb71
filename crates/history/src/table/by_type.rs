//! Columns taken together by type.
//!
//! DuckDB gives each expression buffers of its own, and plans each apart. So a query that would say the same of every
//! column puts those of one type into a list, and says it once of the list's elements.

use annals_core::value::ColumnType;
use itertools::Itertools;

use super::Column;

/// Columns of one type, in the table's order.
pub(crate) struct SameType<'a> {
    pub column_type: ColumnType,
    pub columns: Vec<&'a Column>,
    /// How many columns the groups before this one have.
    pub offset: usize,
}

impl<'a> SameType<'a> {
    /// In the order in which the types first occur.
    pub(crate) fn groups(columns: impl IntoIterator<Item = &'a Column>) -> Vec<Self> {
        let columns = columns.into_iter().collect_vec();
        let mut counted = 0;
        let group = |column_type| {
            let own = columns.iter().copied().filter(|column| column.column_type == column_type).collect_vec();
            let offset = counted;
            counted += own.len();
            Self { column_type, columns: own, offset }
        };
        columns.iter().map(|column| column.column_type).unique().map(group).collect()
    }

    /// An expression for the list of their values in a row.
    pub(crate) fn list_of(&self, alias: &str) -> String {
        format!("[{}]", self.columns.iter().map(|column| column.of(alias)).format(", "))
    }

    /// Each with its ordinal among the columns of all groups, from 1.
    pub(crate) fn numbered(&self) -> impl Iterator<Item = (usize, &'a Column)> {
        (self.offset + 1..).zip(self.columns.iter().copied())
    }
}
