//! Finds the connector for a url. It is the only place that knows the schemes.

use std::path::PathBuf;

use annals_core::config::{Config, SourceConfig, expand, expand_url};
use annals_core::error::{Error, Result};

use crate::kafka::broker::Broker;
use crate::section::Section;
use crate::sql::server::Server;

/// Where a source is.
pub enum Location {
    Folder(PathBuf),
    Database(Server),
    Topics(Broker),
}

impl Location {
    pub fn label(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Database(server) => server.label(),
            Self::Topics(broker) => broker.label(),
        }
    }
}

/// The environment is read only here, so that a command that needs no source needs no password.
pub fn locate(config: &Config, name: &str, settings: &SourceConfig) -> Result<Location> {
    let Some(url) = &settings.url else {
        return Ok(Location::Folder(config.folder.join(expand(settings.path.as_deref().unwrap_or_default())?)));
    };
    let section = &Section { name, url: &expand_url(url.trim())?, settings, config };
    match section.url.split_once(':').unwrap_or_default().0.to_lowercase().as_str() {
        "kafka" => Broker::of_source(section).map(Location::Topics),
        "sqlite" => crate::sqlite::endpoint::server(section).map(Location::Database),
        "postgres" | "postgresql" => crate::postgres::endpoint::server(section).map(Location::Database),
        "mysql" | "mariadb" => crate::mysql::endpoint::server(section).map(Location::Database),
        "odbc" => crate::odbc_endpoint::server(section).map(Location::Database),
        _ => Err(Error::usage(format!("the url of source {name:?} is not one that annals reads")).with_hint(
            "start it with postgres://, mysql://, sqlite://, odbc: or kafka://. For a folder of files, set path",
        )),
    }
}
