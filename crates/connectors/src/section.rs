//! A source's section of the config, as its connector is given it.

use std::time::Duration;

use annals_core::config::{Config, SourceConfig, timeout};
use annals_core::error::Result;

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
        self.settings.retries.unwrap_or(3)
    }
}
