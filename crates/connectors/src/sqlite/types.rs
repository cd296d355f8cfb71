//! What a SQLite column's declared type says of its values.

use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::sql::ident;
use annals_core::value::ColumnType;

use crate::sql::{Database, DbColumn};

/// What a declared type suggests, by SQLite's own rules of affinity and the usual names for dates.
pub(super) fn suggested_type(declared: &str) -> ColumnType {
    const WORDS: &[(&[&str], ColumnType)] = &[
        (&["BOOL"], ColumnType::Boolean),
        (&["INT"], ColumnType::BIGINT),
        (&["CHAR", "CLOB", "TEXT"], ColumnType::Text),
        (&["BLOB"], ColumnType::Blob),
        (&["REAL", "FLOA", "DOUB"], ColumnType::Double),
        (&["DATETIME", "TIMESTAMP"], ColumnType::Timestamp),
    ];
    let declared = declared.to_uppercase();
    match WORDS.iter().find(|(words, _)| words.iter().any(|word| declared.contains(word))) {
        Some((_, column_type)) => *column_type,
        None => declared.parse().unwrap_or_default(),
    }
}

pub(super) fn columns(database: &mut dyn Database, name: &str, plan: &Plan) -> Result<Vec<DbColumn>> {
    let from = ident(name);
    let mut columns = Vec::new();
    for row in database
        .texts(&format!("SELECT name, type FROM pragma_table_xinfo({}) WHERE hidden <> 1", database.literal(name)))?
    {
        let (name, declared) = (row.text(0), row.text(1));
        let (stored_name, mut column_type) = (plan.stored_name(name), suggested_type(declared));
        let any_blob = format!("SELECT 1 FROM {from} WHERE typeof({}) = 'blob' LIMIT 1", ident(name));
        let undeclared = column_type == ColumnType::Unknown && !plan.ignores(name);
        if plan.pinned_type(stored_name) == Some(ColumnType::Blob)
            || (undeclared && !database.texts(&any_blob)?.is_empty())
        {
            column_type = ColumnType::Blob;
        }
        let mut column = DbColumn::new(name, column_type, declared, ident(name));
        column.source.untyped = !matches!(column_type, ColumnType::Text | ColumnType::Blob);
        columns.push(column);
    }
    Ok(columns)
}
