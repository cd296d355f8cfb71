//! The section `[sinks.NAME]`, as it is written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::plan::{duration, matches_name};
use super::source::options_as_text;
use crate::error::{Error, Result};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SinkConfig {
    /// "kafka://host:9092", or a lake's folder in a bucket: "s3://bucket/history", "gs://..." or "az://...".
    pub url: Option<String>,
    /// A lake's local folder.
    pub path: Option<String>,
    /// The format of a lake's tables.
    pub format: Option<LakeFormat>,
    /// Its tables, beside those that name it. `*` stands for any text.
    pub tables: Vec<String>,
    /// How long a message or a request may take. The default is "30s" for Kafka, and "5m" for a bucket.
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
    /// Whether it holds copies of views. Any other sink is sent changes.
    pub fn is_lake(&self) -> bool {
        self.format.is_some()
    }

    /// Whether `tables` has this one.
    pub(super) fn lists(&self, table: &str) -> bool {
        self.tables.iter().any(|listed| matches_name(listed, table))
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_table_format = matches!(self.format, Some(LakeFormat::Delta | LakeFormat::Iceberg));
        let faults = [
            (
                self.url.is_some() == self.path.is_some(),
                "it needs either url or path",
                "set url = \"s3://bucket/history\", path = \"lake\" or url = \"kafka://host:9092\"",
            ),
            (self.path.is_some() && !self.is_lake(), "it has no format", FORMAT_HINT),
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
        ];
        if let Some((_, fault, hint)) = faults.into_iter().find(|(holds, ..)| *holds) {
            return Err(Error::usage(fault).with_hint(hint));
        }
        self.keep.as_deref().map_or(Ok(()), |keep| duration("keep", keep).map(drop))
    }
}

pub const FORMAT_HINT: &str = "set format = \"delta\", \"iceberg\" or \"parquet\"";
