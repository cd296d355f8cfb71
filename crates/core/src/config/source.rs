//! The section `[sources.NAME]`, as it is written.

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::plan::duration;
use crate::error::Result;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceConfig {
    /// A database: "postgres://user@host/db", "mysql://user@host/db", "sqlite://file.db" or "odbc:DSN=name".
    /// Or "kafka://host:9092".
    pub url: Option<String>,
    /// A folder of files, or one in a bucket: "s3://bucket/exports", "gs://..." or "az://...".
    pub path: Option<String>,
    /// The zone of the source's zone-less timestamps. The default is UTC.
    pub timezone: Option<String>,
    /// How long connecting may take. The default is "15s".
    pub connect_timeout: Option<String>,
    /// How long the database may take to answer a statement, or to send the next rows. The default is "1h".
    pub statement_timeout: Option<String>,
    /// How often to try again after a fault that may pass. The default is 3.
    pub retries: Option<u8>,
    /// How many connections annals may have open to it at once. The default is 4.
    pub connections: Option<NonZeroU8>,
    /// The name of Postgres's replication slot and publication. The default is "annals_<database>_<source>".
    pub slot: Option<String>,
    /// librdkafka's settings, such as those for TLS and SASL. For a bucket, object_store's.
    #[serde(deserialize_with = "options_as_text")]
    #[schemars(with = "BTreeMap<String, OptionValue>")]
    pub options: BTreeMap<String, String>,
    /// A Schema Registry, such as "https://user:password@host:8081". With one, Kafka's messages may be Avro.
    pub registry: Option<String>,
    /// The SQL that an `odbc:` source takes. The default goes by the name that its driver gives.
    pub dialect: Option<OdbcDialect>,
    /// The table that `statements` capture reads. The default is "history_log".
    pub statement_log: Option<String>,
    /// Whether the source's logged statements are kept in `_annals.statements`. The default is true.
    pub audit: Option<bool>,
    /// Accepts the rows that Postgres's row security lets this role see. By default, such a table is refused.
    pub row_security: Option<bool>,
    /// Where SQL Server has no snapshot isolation, makes writers wait while a table is read. By default, it is refused.
    pub lock_tables: Option<bool>,
    /// The schemas in which `init --update` and `check --source` look for new tables. The default is all.
    pub schemas: Vec<String>,
    /// The names of the tables that they look for, in which `*` stands for any text. The default is all.
    pub tables: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OdbcDialect {
    /// Microsoft SQL Server.
    Sqlserver,
    /// Oracle.
    Oracle,
    /// That of Postgres, MySQL, MariaDB or SQLite if the driver names one of them, else standard.
    Generic,
    /// Standard SQL, whatever the driver names.
    Standard,
}

/// A setting that is a time-out.
pub fn timeout(setting: &str, given: Option<&str>, default: &str) -> Result<Duration> {
    Ok(duration(setting, given.unwrap_or(default))?.to_std().unwrap_or_default())
}

/// What an option may be written as.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum OptionValue {
    Text(String),
    Number(f64),
    Boolean(bool),
}

/// A library takes each of its options as text, and people write numbers and booleans without quotes.
pub(super) fn options_as_text<'de, D: Deserializer<'de>>(options: D) -> Result<BTreeMap<String, String>, D::Error> {
    let as_text = |(name, value): (String, Value)| match value {
        Value::String(text) => Ok((name, text)),
        Value::Bool(_) | Value::Number(_) => Ok((name, value.to_string())),
        _ => Err(serde::de::Error::custom(format!("the option {name} is no single value. Quote a name that has dots"))),
    };
    BTreeMap::deserialize(options)?.into_iter().map(as_text).collect()
}
