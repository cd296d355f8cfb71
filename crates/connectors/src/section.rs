//! A source's or a sink's section of the config, as its connector is given it.

use std::time::Duration;

use annals_core::config::{Config, SinkConfig, SourceConfig, timeout};
use annals_core::error::Result;

/// How often to try again after a fault that may pass, unless a source says otherwise.
pub(crate) const RETRIES: u8 = 3;
/// How long a sink may take to accept a connection.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Section<'a> {
    pub name: &'a str,
    /// With its variables expanded.
    pub url: &'a str,
    pub settings: &'a SourceConfig,
    /// The whole config, for its folder and for the tables that share the source.
    pub config: &'a Config,
}

impl Section<'_> {
    /// The url after its scheme, and after the two slashes that may follow that.
    pub fn address(&self) -> &str {
        let rest = self.url.split_once(':').map_or("", |(_, rest)| rest);
        rest.strip_prefix("//").unwrap_or(rest)
    }

    pub fn connect_timeout(&self) -> Result<Duration> {
        timeout("connect_timeout", self.settings.connect_timeout.as_deref(), "15s")
    }

    pub fn retries(&self) -> u8 {
        self.settings.retries.unwrap_or(RETRIES)
    }
}

pub(crate) struct SinkSection<'a> {
    pub name: &'a str,
    /// With its variables expanded.
    pub url: &'a str,
    pub settings: &'a SinkConfig,
    pub config: &'a Config,
}

impl SinkSection<'_> {
    pub(crate) fn timeout(&self, default: &str) -> Result<Duration> {
        timeout("timeout", self.settings.timeout.as_deref(), default)
    }
}
