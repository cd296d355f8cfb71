//! A database's url, which may hold a password that no message or ledger may show.

use annals_core::error::{Error, Result};
use itertools::Itertools;
use url::{Position, Url};

use crate::section::Section;

/// The parameters of a url, and the attributes of a connection string, that say where a database is.
const PLACES: [&str; 10] =
    ["dsn", "server", "servername", "host", "hostaddr", "socket", "port", "database", "dbname", "dbq"];

/// Not `Debug`, because of the password.
pub(crate) struct DatabaseUrl {
    pub whole: String,
    /// With only the parts that say where the database is.
    pub label: String,
}

impl DatabaseUrl {
    pub(crate) fn of(section: &Section) -> Result<Self> {
        // A password with a bare / ? or # in it has ended the host early, and part of it would be shown as one.
        if has_stray_at_sign(section.url) {
            return Err(malformed_url(section.name));
        }
        Ok(Self { whole: section.url.into(), label: label_of(section.url).unwrap_or_else(|| section.name.into()) })
    }
}

fn label_of(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let places = url.query_pairs().filter(|(name, _)| says_where(name));
    let query = places.map(|(name, value)| format!("{name}={value}")).join("&");
    let mark = if query.is_empty() { "" } else { "?" };
    Some(format!("{}://{}{mark}{query}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]))
}

pub(crate) fn says_where(parameter: &str) -> bool {
    PLACES.contains(&&*parameter.trim().to_lowercase())
}

/// Whether an @ follows the host, other than in a parameter's value.
pub(crate) fn has_stray_at_sign(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| {
        url.path().contains('@') || url.fragment().is_some() || url.query_pairs().any(|(name, _)| name.contains('@'))
    })
}

/// A parser's own message could quote the password.
pub(crate) fn malformed_url(source: &str) -> Error {
    malformed_url_of("source", source)
}

/// `kind` is "source" or "sink".
pub(crate) fn malformed_url_of(kind: &str, name: &str) -> Error {
    Error::usage(format!("the url of {kind} {name:?} cannot be read"))
        .with_hint("write it as scheme://user:password@host:port/database?option=value, with %40 for an @ in the password, %23 for # and %2F for /")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_has_no_user_or_password() {
        let label = label_of("postgres://etl:secret@db:5432/shop?password=secret&host=/run&sslmode=require");
        assert_eq!(label.unwrap(), "postgres://db:5432/shop?host=/run");
        assert!(has_stray_at_sign("postgres://etl:12/34@db/shop") && !has_stray_at_sign("postgres://db/shop?user=a@b"));
    }
}
