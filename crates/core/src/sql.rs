//! Users' names and values as SQL. Nothing from outside reaches a statement except through here.

use std::path::Path;

use crate::error::{Error, OrFail, Result};
use crate::value::time::Time;

pub fn ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Absolute, so that DuckDB cannot take it for a URL or an extension's prefix.
pub fn path(path: &Path) -> Result<String> {
    absolute(path).map(|path| path.sql())
}

/// The same for a reader, which takes a path for a glob.
pub fn unglobbed(path: &Path) -> Result<String> {
    absolute(path).map(|path| as_glob(&path).sql())
}

/// The glob that matches just this path.
pub fn as_glob(path: &str) -> String {
    path.replace('[', "[[]").replace('*', "[*]").replace('?', "[?]")
}

pub fn absolute(path: &Path) -> Result<String> {
    let whole = std::path::absolute(path).or_fail(format_args!("cannot find {}", path.display()))?;
    let not_text = |_| Error::usage(format!("the path {} is not valid UTF-8", path.display()));
    whole.into_os_string().into_string().map_err(not_text)
}

/// A value that can be written into a DuckDB statement.
pub trait Literal {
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
pub fn any(conditions: impl IntoIterator<Item = String>) -> String {
    joined(conditions, " OR ", "false")
}

/// Joins conditions with AND. No condition is true.
pub fn all(conditions: impl IntoIterator<Item = String>) -> String {
    joined(conditions, " AND ", "true")
}

fn joined(conditions: impl IntoIterator<Item = String>, operator: &str, empty: &str) -> String {
    let conditions: Vec<_> = conditions.into_iter().collect();
    if conditions.is_empty() { empty.into() } else { format!("({})", conditions.join(operator)) }
}
