//! Finds the connector for a url. It is the only place that knows the schemes, but for those of buckets and of the
//! kinds of sink.

use annals_core::config::{Config, FORMAT_HINT, LakeFormat, SinkKind, SourceConfig, expand, expand_url};
use annals_core::error::{Error, Result};
use annals_core::fs::location;
use annals_core::sink::Sink;
use annals_core::source::checkpoint::{Checkpoint, EVENTS, LOG};
use itertools::Itertools;

use crate::connector::Connector;
use crate::delivery::Delivery;
use crate::elasticsearch::SearchSink;
use crate::files::folder::SourceFolder;
use crate::kafka::broker::Broker;
use crate::lake::Lake;
use crate::postgres::sink::PostgresSink;
use crate::published::ParquetCopy;
use crate::section::{Section, SinkSection};
use crate::sequencing::Stream;
use crate::sql::capture::log::cursor::LogCursor;
use crate::storage::StorageOptions;

/// Long enough to send a data file over a slow line.
const LAKE_TIMEOUT: &str = "5m";

/// The environment is read only here, so that a command that needs no source needs no password.
pub fn connector(config: &Config, name: &str, settings: &SourceConfig) -> Result<Box<dyn Connector>> {
    let folder = |path: &str| {
        let options = StorageOptions::new(&settings.options, settings.statement_timeout.as_deref(), settings.retries);
        Ok::<_, Error>(Box::new(SourceFolder::new(location::within(&config.folder, expand(path)?), options)))
    };
    let url = settings.url.as_ref().map(|url| expand_url(url.trim())).transpose()?;
    if settings.registry.is_some() && url.as_ref().is_none_or(|url| scheme(url) != "kafka") {
        return Err(Error::usage(format!("source {name:?} has a registry, which is for Kafka"))
            .with_hint("drop it. An Avro file has its own schema"));
    }
    let Some(url) = &url else { return Ok(folder(settings.path.as_deref().unwrap_or_default())?) };
    let section = &Section { name, url, settings, config };
    Ok(match scheme(section.url).as_str() {
        "kafka" => Box::new(Broker::of_source(section)?),
        "mysql" | "mariadb" => Box::new(crate::mysql::endpoint::server(section)?),
        "odbc" => Box::new(crate::odbc_endpoint::server(section)?),
        "postgres" | "postgresql" => Box::new(crate::postgres::endpoint::server(section)?),
        "sqlite" => Box::new(crate::sqlite::endpoint::server(section)?),
        _ => {
            return Err(Error::usage(format!("the url of source {name:?} is not one that annals reads")).with_hint(
                "start it with postgres://, mysql://, sqlite://, odbc: or kafka://. For a folder of files, local or in a bucket, set path",
            ));
        }
    })
}

/// `delivery` is for a sink that keeps copies of views.
pub fn sink(config: &Config, name: &str, delivery: Delivery) -> Result<Box<dyn Sink>> {
    let settings = config.sink(name)?;
    let given = settings.url.as_ref().or(settings.path.as_ref()).map_or("", |it| it.trim());
    let address = if settings.kind() == SinkKind::Lake { expand(given)? } else { expand_url(given)? };
    let section = &SinkSection { name, url: &address, settings, config };
    let (folder, options) = (
        location::within(&config.folder, &address),
        StorageOptions::new(&settings.options, Some(settings.timeout.as_deref().unwrap_or(LAKE_TIMEOUT)), None),
    );
    let is_folder = location::url(&folder).is_some() || settings.url.is_none();
    Ok(match settings.kind() {
        SinkKind::Postgres => Box::new(PostgresSink::new(section, delivery)?),
        SinkKind::Search => Box::new(SearchSink::new(section, delivery)?),
        SinkKind::Topics if scheme(&address) == "kafka" => Box::new(Broker::of_sink(section)?),
        SinkKind::Lake if is_folder && settings.format == Some(LakeFormat::Parquet) => {
            Box::new(ParquetCopy::new(folder, options))
        }
        SinkKind::Lake if is_folder => Box::new(Lake::open(&folder, options, settings, delivery)?),
        _ => {
            return Err(Error::usage(format!("the url of sink {name:?} is not one that annals writes to")).with_hint(format!(
                "start it with postgres://, elasticsearch://, opensearch:// or kafka://, and set no format. For a lake, \
                 write s3://bucket/history or set path, and {FORMAT_HINT}"
            )));
        }
    })
}

fn scheme(url: &str) -> String {
    url.split_once(':').unwrap_or_default().0.to_lowercase()
}

/// Where a checkpoint is in its log or topic, for a person. `None` if it is in neither.
pub fn position_of(checkpoint: &Checkpoint) -> Result<Option<String>> {
    if checkpoint.origin.starts_with(LOG) {
        return Ok(Some(checkpoint.parsed::<LogCursor>()?.cursor.log_position.to_string()));
    }
    if checkpoint.origin != EVENTS {
        return Ok(None);
    }
    let Stream { topic, offsets, .. } = checkpoint.parsed()?.cursor;
    Ok((!topic.is_empty()).then(|| offsets.iter().map(|(partition, offset)| format!("{partition}:{offset}")).join(",")))
}
