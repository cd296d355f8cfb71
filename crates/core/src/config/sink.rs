//! The section `[sinks.NAME]`, as it is written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::plan::{duration, matches_name};
use super::source::options_as_text;
use super::variables::expand;
use crate::error::{Error, Result};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SinkConfig {
    /// "postgres://user@host/db", "elasticsearch://host:9200", "opensearch+https://host:9200" or "kafka://host:9092".
    /// Or a lake's folder in a bucket: "s3://bucket/history", "gs://..." or "az://...".
    pub url: Option<String>,
    /// A lake's local folder.
    pub path: Option<String>,
    /// The format of a lake's tables.
    pub format: Option<LakeFormat>,
    /// Its tables, beside those that name it. `*` stands for any text.
    pub tables: Vec<String>,
    /// How long a message or a request may take. The default is "30s" for Kafka, "1h" for Postgres, and else "5m".
    pub timeout: Option<String>,
    /// librdkafka's settings, such as those for TLS and SASL. For a bucket, object_store's.
    #[serde(deserialize_with = "options_as_text")]
    #[schemars(with = "BTreeMap<String, super::source::OptionValue>")]
    pub options: BTreeMap<String, String>,
    /// How a Delta or an Iceberg table loses a row. The default is "mark".
    pub deletes: Option<LakeDeletes>,
    /// How long a Delta or an Iceberg table keeps its earlier versions. The default is "7d".
    pub keep: Option<String>,
    /// The REST catalog to which Iceberg tables are committed.
    pub catalog: Option<CatalogConfig>,
    /// The schema that has the tables in Postgres. It is made if it is missing. The default is "public".
    pub schema: Option<String>,
    /// What the name of each search index starts with, before its table's.
    pub index_prefix: Option<String>,
    /// Elasticsearch's API key, in its encoded form.
    pub api_key: Option<String>,
    /// A Schema Registry, such as "https://user:password@host:8081". With one, Kafka's messages are sent as Avro.
    pub registry: Option<String>,
}

/// What a sink is. The config must know that without a connector, since only topics have changes kept for them.
#[derive(Clone, Copy, PartialEq)]
pub enum SinkKind {
    Lake,
    Postgres,
    Search,
    /// Also a url that is none of the others, or whose variable is not set. Keeping its changes loses nothing.
    Topics,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LakeFormat {
    /// Delta Lake.
    Delta,
    /// Apache Iceberg, format version 2.
    Iceberg,
    /// Plain files, as `publish` writes them.
    Parquet,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LakeDeletes {
    /// In a deletion vector, or a file of position deletes.
    #[default]
    Mark,
    /// By writing its file anew, for readers that lack those.
    Rewrite,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CatalogConfig {
    /// Its address, without the /v1.
    pub url: String,
    /// The tables' namespace, with dots between its levels. It is made if it is missing.
    pub namespace: String,
    /// The warehouse to ask it for, if it has several.
    pub warehouse: Option<String>,
    /// What its paths have after /v1, if it does not say so itself.
    pub prefix: Option<String>,
    /// A bearer token.
    pub token: Option<String>,
    /// "client_id:secret", which OAuth2 exchanges for a token.
    pub credential: Option<String>,
    /// The scope of that token. The default is "catalog".
    pub scope: Option<String>,
    /// Where that token is asked for. The default is the catalog's /v1/oauth/tokens.
    pub token_url: Option<String>,
    /// The AWS service for which to sign each request with the bucket's keys, such as "glue".
    pub sigv4: Option<String>,
}

impl SinkConfig {
    /// The url up to its scheme's end. No other variable is read, so a command that needs no sink needs no password.
    fn start(&self) -> Result<String> {
        expand(self.url.as_deref().unwrap_or_default().trim().split(':').next().unwrap_or_default())
    }

    /// Whether it is only taken for topics, since the variable that would tell is not set.
    pub fn is_in_doubt(&self) -> bool {
        self.kind() == SinkKind::Topics && self.start().is_err()
    }

    pub fn kind(&self) -> SinkKind {
        let start = self.start().unwrap_or_default().to_lowercase();
        match start.split([':', '+']).next().unwrap_or_default() {
            _ if self.format.is_some() => SinkKind::Lake,
            "postgres" | "postgresql" => SinkKind::Postgres,
            "elasticsearch" | "opensearch" => SinkKind::Search,
            "" if self.schema.is_some() => SinkKind::Postgres,
            "" if self.index_prefix.is_some() || self.api_key.is_some() => SinkKind::Search,
            _ => SinkKind::Topics,
        }
    }

    /// Whether it holds copies of views. Any other sink is sent changes.
    pub fn is_lake(&self) -> bool {
        self.kind() != SinkKind::Topics
    }

    /// Whether `tables` has this one.
    pub(super) fn lists(&self, table: &str) -> bool {
        self.tables.iter().any(|listed| matches_name(listed, table))
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_table_format = matches!(self.format, Some(LakeFormat::Delta | LakeFormat::Iceberg));
        let kind = self.kind();
        let faults = [
            (
                self.url.is_some() == self.path.is_some(),
                "it needs either url or path",
                "set url = \"s3://bucket/history\", path = \"lake\" or url = \"kafka://host:9092\"",
            ),
            (self.path.is_some() && self.format.is_none(), "it has no format", FORMAT_HINT),
            (
                (self.deletes.is_some() || self.keep.is_some()) && !is_table_format,
                "deletes and keep are for Delta and Iceberg",
                "take them out, or set format to one of those",
            ),
            (
                self.catalog.is_some() && self.format != Some(LakeFormat::Iceberg),
                "a catalog is for Iceberg",
                "take it out, or set format = \"iceberg\"",
            ),
            (self.schema.is_some() && kind != SinkKind::Postgres, "a schema is for Postgres", "take it out"),
            (
                (self.index_prefix.is_some() || self.api_key.is_some()) && kind != SinkKind::Search,
                "index_prefix and api_key are for a search index",
                "take them out, or start the url with elasticsearch:// or opensearch://",
            ),
            (self.registry.is_some() && kind != SinkKind::Topics, "a registry is for Kafka", "take it out"),
            (
                !self.options.is_empty() && matches!(kind, SinkKind::Postgres | SinkKind::Search),
                "options are for Kafka and buckets",
                "put this sink's in its url",
            ),
        ];
        if let Some((_, fault, hint)) = faults.into_iter().find(|(holds, ..)| *holds) {
            return Err(Error::usage(fault).with_hint(hint));
        }
        self.keep.as_deref().map_or(Ok(()), |keep| duration("keep", keep).map(drop))
    }
}

pub const FORMAT_HINT: &str = "set format = \"delta\", \"iceberg\" or \"parquet\"";
