//! A `[sources.NAME]` section, and where it points.

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::expand;
use super::plan::duration;
use crate::error::{Error, Result};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SourceConfig {
    /// A database: "postgres://user@host/db", "mysql://user@host/db" or "sqlite://file.db".
    pub(crate) url: Option<String>,
    /// A folder of files.
    pub(super) path: Option<String>,
    /// The zone of the source's zone-less timestamps. The default is UTC.
    pub(super) timezone: Option<String>,
    /// How long connecting may take. The default is "15s".
    connect_timeout: Option<String>,
    /// How long the database may take to answer a statement, or to send the next rows. The default is "1h".
    statement_timeout: Option<String>,
    /// How often to try again after a fault that may pass. The default is 3.
    retries: Option<u8>,
}

/// Where a source is.
pub(crate) enum Location {
    Folder(PathBuf),
    Database(Server),
}

/// Not `Debug`, because a URL may hold a password.
pub(crate) struct Server {
    pub(crate) name: String,
    pub(crate) address: Address,
    pub(crate) connect_timeout: Duration,
    pub(crate) statement_timeout: Duration,
    pub(crate) retries: u8,
}

pub(crate) enum Address {
    Sqlite(PathBuf),
    Postgres(String),
    MySql(String),
}

impl SourceConfig {
    pub(crate) fn of_url(url: &str) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// The environment is read only here, so that a command that needs no source needs no password.
    pub(crate) fn locate(&self, name: &str, folder: &Path) -> Result<Location> {
        let Some(url) = &self.url else {
            return Ok(Location::Folder(folder.join(expand(self.path.as_deref().unwrap_or_default())?)));
        };
        let url = expand(url.trim())?;
        let address = match url.split_once(':').map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            Some((scheme, path)) if scheme == "sqlite" => {
                Address::Sqlite(folder.join(path.strip_prefix("//").unwrap_or(path)))
            }
            Some((scheme, _)) if ["postgres", "postgresql"].contains(&&*scheme) => Address::Postgres(url),
            Some((scheme, _)) if ["mysql", "mariadb"].contains(&&*scheme) => Address::MySql(url),
            _ => {
                return Err(Error::usage(format!("the url of source {name:?} is not one that annals reads"))
                    .with_hint("start it with postgres://, mysql:// or sqlite://. For a folder of files, set path"));
            }
        };
        let timeout = |setting, given: &Option<String>, default| {
            Ok::<_, Error>(duration(setting, given.as_deref().unwrap_or(default))?.to_std().unwrap_or_default())
        };
        Ok(Location::Database(Server {
            name: name.into(),
            address,
            connect_timeout: timeout("connect_timeout", &self.connect_timeout, "15s")?,
            statement_timeout: timeout("statement_timeout", &self.statement_timeout, "1h")?,
            retries: self.retries.unwrap_or(3),
        }))
    }
}

impl Server {
    /// A parser's own message could quote the password.
    pub(crate) fn malformed(&self) -> Error {
        Error::usage(format!("the url of source {:?} cannot be read", self.name))
            .with_hint("write it as scheme://user:password@host:port/database?option=value, with %40 for an @ in the password, %23 for # and %2F for /")
    }
}
