//! Finds the connector for a url. It is the only place that knows the schemes.

use annals_core::config::{Config, SourceConfig, expand, expand_url};
use annals_core::error::{Error, Result};
use annals_core::sink::Sink;
use annals_core::source::checkpoint::{Checkpoint, EVENTS, LOG};
use itertools::Itertools;

use crate::connector::Connector;
use crate::files::folder::SourceFolder;
use crate::kafka::broker::Broker;
use crate::section::Section;
use crate::sequencing::Stream;
use crate::sql::capture::log::cursor::LogCursor;

/// The environment is read only here, so that a command that needs no source needs no password.
pub fn connector(config: &Config, name: &str, settings: &SourceConfig) -> Result<Box<dyn Connector>> {
    let Some(url) = &settings.url else {
        return Ok(Box::new(SourceFolder(config.folder.join(expand(settings.path.as_deref().unwrap_or_default())?))));
    };
    let section = &Section { name, url: &expand_url(url.trim())?, settings, config };
    Ok(match scheme(section.url).as_str() {
        "kafka" => Box::new(Broker::of_source(section)?),
        "mysql" | "mariadb" => Box::new(crate::mysql::endpoint::server(section)?),
        "odbc" => Box::new(crate::odbc_endpoint::server(section)?),
        "postgres" | "postgresql" => Box::new(crate::postgres::endpoint::server(section)?),
        "sqlite" => Box::new(crate::sqlite::endpoint::server(section)?),
        _ => {
            return Err(Error::usage(format!("the url of source {name:?} is not one that annals reads")).with_hint(
                "start it with postgres://, mysql://, sqlite://, odbc: or kafka://. For a folder of files, set path",
            ));
        }
    })
}

pub fn sink(config: &Config, name: &str) -> Result<Box<dyn Sink>> {
    let settings = config.sink(name)?;
    let url = &expand(settings.url.trim())?;
    match scheme(url).as_str() {
        "kafka" => Ok(Box::new(Broker::of_sink(name, url, settings)?)),
        _ => Err(Error::usage(format!("the url of sink {name:?} is not one that annals writes to"))
            .with_hint("write it as kafka://host:9092,other:9092")),
    }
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
