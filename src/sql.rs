//! Users' names and values as SQL. Nothing from outside reaches a statement except through here.

use crate::time::Time;

pub(crate) fn ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A value that can be written into a DuckDB statement.
pub(crate) trait Literal {
    fn sql(&self) -> String;
}

impl Literal for str {
    fn sql(&self) -> String {
        let quoted = format!("'{}'", self.replace('\'', "''"));
        if self.contains('\0') { format!("({})", quoted.replace('\0', "' || chr(0) || '")) } else { quoted }
    }
}

impl Literal for String {
    fn sql(&self) -> String {
        self.as_str().sql()
    }
}

impl Literal for Time {
    fn sql(&self) -> String {
        format!("TIMESTAMPTZ '{}+00'", self.format("%Y-%m-%d %H:%M:%S%.6f"))
    }
}

impl Literal for i64 {
    fn sql(&self) -> String {
        self.to_string()
    }
}

impl<T: Literal + ?Sized> Literal for &T {
    fn sql(&self) -> String {
        (**self).sql()
    }
}

impl<T: Literal> Literal for Option<T> {
    fn sql(&self) -> String {
        self.as_ref().map_or_else(|| "NULL".into(), Literal::sql)
    }
}

/// Joins conditions with OR. No condition is false.
pub(crate) fn any(conditions: impl IntoIterator<Item = String>) -> String {
    joined(conditions, " OR ", "false")
}

/// Joins conditions with AND. No condition is true.
pub(crate) fn all(conditions: impl IntoIterator<Item = String>) -> String {
    joined(conditions, " AND ", "true")
}

fn joined(conditions: impl IntoIterator<Item = String>, operator: &str, empty: &str) -> String {
    let conditions: Vec<_> = conditions.into_iter().collect();
    if conditions.is_empty() { empty.into() } else { format!("({})", conditions.join(operator)) }
}
