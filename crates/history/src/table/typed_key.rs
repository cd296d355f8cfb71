//! A key as a user types it: one value for each of its columns.

use annals_core::error::{Error, Result, counted};
use annals_core::sql::{self, Literal};
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::{Column, Table};

pub(crate) struct TypedKey<'a>(Vec<(&'a Column, &'a String)>);

impl<'a> TypedKey<'a> {
    pub(crate) fn new(table: &'a Table, values: &'a [String]) -> Result<Self> {
        let key = table.key().into_iter().filter(|column| !column.is_private()).collect_vec();
        if values.len() != key.len() {
            let (names, given) = (table.visible_key(), counted(values.len() as u64, "value"));
            let hint = match &names[..] {
                [only] => format!("give only the {only}, in quotes if it has spaces"),
                _ => format!("give a value for each, as in: {}. \"\" stands for NULL", names.join(" ").to_uppercase()),
            };
            return Err(Error::usage(format!(
                "{}: its key is {}, and the command gives {given}",
                table.name,
                names.join(", ")
            ))
            .with_hint(hint));
        }
        Ok(Self(key.into_iter().zip(values).collect()))
    }

    /// A condition on a relation called `v`.
    pub(crate) fn condition(&self) -> String {
        sql::all(self.0.iter().map(|(column, value)| has_value(column, value)))
    }

    /// A relation called `v`, with one row of the key's stored columns, or none if a value does not fit its column.
    pub(crate) fn row(&self) -> String {
        let parts =
            self.0.iter().map(|(column, value)| format!("{} AS {}", parsed(column, &value.sql()), column.stored()));
        format!("(FROM (SELECT {}) v WHERE {}) v", parts.format(", "), self.condition())
    }
}

/// The value that the expression `text` writes, or NULL.
pub(crate) fn parsed(column: &Column, text: &str) -> String {
    match column.column_type {
        ColumnType::Blob => format!("TRY(unhex(substr({text}, 3)))"),
        other => format!("TRY_CAST({text} AS {})", other.sql()),
    }
}

/// A cast would round 1.6 to the key 2, so a number must be written as `show` writes it, trailing zeros aside.
fn has_value(column: &Column, value: &str) -> String {
    let (stored, text) = (column.of("v"), value.sql());
    match column.column_type {
        _ if value.is_empty() => format!("coalesce({}, '') = ''", column.text_of("v")),
        ColumnType::Decimal { .. } if value.contains('.') => {
            format!("{} = {}", column.text_of("v"), value.trim_end_matches('0').trim_end_matches('.').sql())
        }
        other if other.is_exact_number() || other == ColumnType::Blob => format!("{} = {text}", column.text_of("v")),
        _ => format!("{stored} = {}", parsed(column, &text)),
    }
}
