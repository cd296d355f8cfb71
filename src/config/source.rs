//! A `[sources.NAME]` section, and where it points.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Position, Url};

use super::plan::duration;
use super::variables::expand_url;
use super::{Settings, expand, same_name};
use crate::error::{Error, Result};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SourceConfig {
    /// A database: "postgres://user@host/db", "mysql://user@host/db", "sqlite://file.db" or "odbc:DSN=name".
    /// Or "kafka://host:9092".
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
    /// The name of Postgres's replication slot and publication. The default is "annals_<database>_<source>".
    slot: Option<String>,
    /// librdkafka's settings, such as those for TLS and SASL.
    options: BTreeMap<String, String>,
    /// The SQL that an `odbc:` source takes. The default goes by the name that its driver gives.
    dialect: Option<OdbcDialect>,
    /// The table that `statements` capture reads. The default is "history_log".
    statement_log: Option<String>,
    /// Whether the source's logged statements are kept in `_annals.statements`. The default is true.
    audit: Option<bool>,
    /// Accepts the rows that Postgres's row security lets this role see. By default, such a table is refused.
    row_security: Option<bool>,
    /// Where SQL Server has no snapshot isolation, makes writers wait while a table is read. By default, it is refused.
    lock_tables: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OdbcDialect {
    /// Microsoft SQL Server.
    Sqlserver,
    /// Oracle.
    Oracle,
    /// That of Postgres, MySQL, MariaDB or SQLite if the driver names one of them, else standard.
    Generic,
    /// Standard SQL, whatever the driver names.
    Standard,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SinkConfig {
    /// "kafka://host:9092".
    url: String,
    /// How long a message may take to arrive. The default is "30s".
    timeout: Option<String>,
    /// librdkafka's settings, such as those for TLS and SASL.
    #[serde(default)]
    options: BTreeMap<String, String>,
}

impl SinkConfig {
    pub(super) fn locate(&self, name: &str) -> Result<Broker> {
        let timeout = timeout("timeout", &self.timeout, "30s")?;
        Broker::new(name, &expand(self.url.trim())?, &self.options, timeout, 0)
    }
}

/// Not `Debug`, because an option may be a password.
#[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only the Kafka clients read it"))]
pub(crate) struct Broker {
    pub(crate) name: String,
    pub(crate) servers: String,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) timeout: Duration,
    pub(crate) retries: u8,
}

impl Broker {
    pub(crate) fn label(&self) -> String {
        format!("kafka://{}", self.servers)
    }

    fn new(name: &str, url: &str, options: &BTreeMap<String, String>, timeout: Duration, retries: u8) -> Result<Self> {
        let servers = url.strip_prefix("kafka://").map(|servers| servers.trim_end_matches('/'));
        let servers =
            servers.filter(|servers| !servers.is_empty() && !servers.contains(['@', '/', '?'])).ok_or_else(|| {
                Error::usage(format!("the url of {name:?} cannot be read"))
                    .with_hint("write it as kafka://host:9092,other:9092. A user and a password go under options")
            })?;
        let options =
            options.iter().map(|(option, value)| Ok((option.clone(), expand(value)?))).collect::<Result<_>>()?;
        Ok(Self { name: name.into(), servers: servers.into(), options, timeout, retries })
    }
}

fn timeout(setting: &str, given: &Option<String>, default: &str) -> Result<Duration> {
    Ok(duration(setting, given.as_deref().unwrap_or(default))?.to_std().unwrap_or_default())
}

/// Where a source is.
pub(crate) enum Location {
    Folder(PathBuf),
    Database(Server),
    Topics(Broker),
}

/// Not `Debug`, because a URL may hold a password.
pub(crate) struct Server {
    pub(crate) name: String,
    pub(crate) address: Address,
    pub(crate) connect_timeout: Duration,
    pub(crate) statement_timeout: Duration,
    pub(crate) retries: u8,
    pub(crate) slot: Option<String>,
    pub(crate) statement_log: String,
    pub(crate) audit: bool,
    pub(crate) row_security: bool,
    pub(crate) lock_tables: bool,
    pub(crate) tables: Vec<Sibling>,
}

/// A configured table, as far as its source's other tables must know it.
pub(crate) struct Sibling {
    pub(crate) name: String,
    /// As its section has it, and without its schema.
    pub(crate) from: String,
    pub(crate) in_source: String,
    pub(crate) ignored: Vec<String>,
}

impl Sibling {
    pub(crate) fn new(name: &str, settings @ Settings { ignore, rename, .. }: &Settings) -> Self {
        let renamed = rename.iter().filter(|(_, to)| ignore.iter().any(|ignored| same_name(ignored, to)));
        let ignored = ignore.iter().chain(renamed.map(|(from, _)| from)).cloned().collect();
        let from = settings.name_in_source(name);
        Self {
            name: name.trim().into(),
            from: from.into(),
            in_source: from.rsplit('.').next().unwrap_or(from).into(),
            ignored,
        }
    }
}

pub(crate) enum Address {
    Sqlite(PathBuf),
    Postgres(String),
    MySql(String),
    /// A connection string.
    Odbc(String, Option<OdbcDialect>),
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
        let url = expand_url(url.trim())?;
        let (connect_timeout, retries) =
            (timeout("connect_timeout", &self.connect_timeout, "15s")?, self.retries.unwrap_or(3));
        if url.starts_with("kafka:") {
            return Broker::new(name, &url, &self.options, connect_timeout, retries).map(Location::Topics);
        }
        if !self.options.is_empty() {
            return Err(Error::usage(format!("source {name:?} has options, which are for Kafka"))
                .with_hint("put a database's in its url"));
        }
        let is_name = |slot: &&String| {
            (1..64).contains(&slot.len()) && slot.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        };
        if let Some(slot) = self.slot.as_ref().filter(|slot| !is_name(slot)) {
            return Err(Error::usage(format!("{slot:?} cannot be a slot's name"))
                .with_hint("use up to 63 of a to z, 0 to 9 and _"));
        }
        let address = match url.split_once(':').map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            Some((scheme, path)) if scheme == "sqlite" => {
                Address::Sqlite(folder.join(path.strip_prefix("//").unwrap_or(path)))
            }
            Some((scheme, _)) if ["postgres", "postgresql"].contains(&&*scheme) => Address::Postgres(url),
            Some((scheme, _)) if ["mysql", "mariadb"].contains(&&*scheme) => Address::MySql(url),
            Some((scheme, string)) if scheme == "odbc" => {
                let string = string.strip_prefix("//").unwrap_or(string);
                Address::Odbc(if string.contains('=') { string.into() } else { format!("DSN={string}") }, self.dialect)
            }
            _ => {
                return Err(Error::usage(format!("the url of source {name:?} is not one that annals reads"))
                    .with_hint(
                        "start it with postgres://, mysql://, sqlite://, odbc: or kafka://. For a folder of files, set path",
                    ));
            }
        };
        if self.dialect.is_some() && !matches!(address, Address::Odbc(..)) {
            return Err(Error::usage(format!("source {name:?} has a dialect, which is for ODBC")).with_hint("drop it"));
        }
        let server = Server {
            name: name.into(),
            address,
            connect_timeout,
            statement_timeout: timeout("statement_timeout", &self.statement_timeout, "1h")?,
            retries,
            slot: self.slot.clone(),
            statement_log: self.statement_log.clone().unwrap_or_else(|| "history_log".into()),
            audit: self.audit.unwrap_or(true),
            row_security: self.row_security.unwrap_or(false),
            lock_tables: self.lock_tables.unwrap_or(false),
            tables: vec![],
        };
        match &server.address {
            // A password with a bare / ? or # in it has ended the host early, and part of it would be shown as one.
            Address::Postgres(url) | Address::MySql(url) if has_stray_at_sign(url) => Err(server.malformed()),
            _ => Ok(Location::Database(server)),
        }
    }
}

/// Whether an @ follows the host, other than in a parameter's value.
fn has_stray_at_sign(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| {
        url.path().contains('@') || url.fragment().is_some() || url.query_pairs().any(|(name, _)| name.contains('@'))
    })
}

impl Location {
    /// Its name in the ledger.
    pub(crate) fn label(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Database(server) => server.label(),
            Self::Topics(broker) => broker.label(),
        }
    }
}

impl Server {
    /// Its url, with only the parts that say where it is.
    pub(crate) fn label(&self) -> String {
        const PLACES: [&str; 10] =
            ["dsn", "server", "servername", "host", "hostaddr", "socket", "port", "database", "dbname", "dbq"];
        let is_place = |name: &str| PLACES.contains(&&*name.trim().to_lowercase());
        match &self.address {
            Address::Sqlite(path) => format!("sqlite://{}", path.display()),
            Address::Postgres(url) | Address::MySql(url) => {
                let Ok(url) = Url::parse(url) else { return self.name.clone() };
                let places = url.query_pairs().filter(|(name, _)| is_place(name));
                let query = places.map(|(name, value)| format!("{name}={value}")).join("&");
                let mark = if query.is_empty() { "" } else { "?" };
                format!("{}://{}{mark}{query}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
            }
            Address::Odbc(string, _) => {
                let pattern = Regex::new(r"([^;=]+)=\s*(?:\{(?:[^}]|\}\})*\}|[^;]*)");
                let attributes = pattern.iter().flat_map(|pattern| pattern.captures_iter(string));
                format!(
                    "odbc:{}",
                    attributes.filter(|found| is_place(&found[1])).map(|found| found[0].to_owned()).join(";")
                )
            }
        }
    }

    /// A parser's own message could quote the password.
    pub(crate) fn malformed(&self) -> Error {
        Error::usage(format!("the url of source {:?} cannot be read", self.name))
            .with_hint("write it as scheme://user:password@host:port/database?option=value, with %40 for an @ in the password, %23 for # and %2F for /")
    }
}
