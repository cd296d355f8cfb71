//! Where a Kafka cluster is, and how to reach it.

use std::collections::BTreeMap;
use std::time::Duration;

use annals_core::config::{Config, expand};
use annals_core::error::{Error, Result};

use crate::avro::registry::SchemaRegistry;
use crate::section::{Section, SinkSection};

/// Not `Debug`, because an option may be a password.
#[cfg_attr(not(feature = "kafka"), allow(dead_code, reason = "only the Kafka clients read it"))]
pub(crate) struct Broker {
    pub name: String,
    pub servers: String,
    pub options: Vec<(String, String)>,
    pub timeout: Duration,
    pub retries: u8,
    pub registry: Option<SchemaRegistry>,
}

impl Broker {
    pub(crate) fn of_source(section: &Section) -> Result<Self> {
        let broker = Self::new(section.name, section.url, &section.settings.options, section.connect_timeout()?)?;
        Self { retries: section.retries(), ..broker }
            .with_registry(section.settings.registry.as_deref(), section.config)
    }

    pub(crate) fn of_sink(section: &SinkSection) -> Result<Self> {
        let broker = Self::new(section.name, section.url, &section.settings.options, section.timeout("30s")?)?;
        broker.with_registry(section.settings.registry.as_deref(), section.config)
    }

    fn with_registry(self, url: Option<&str>, config: &Config) -> Result<Self> {
        let registry = url.map(|url| SchemaRegistry::new(url, &config.folder, self.timeout)).transpose()?;
        Ok(Self { registry, ..self })
    }

    pub(crate) fn label(&self) -> String {
        format!("kafka://{}", self.servers)
    }

    fn new(name: &str, url: &str, options: &BTreeMap<String, String>, timeout: Duration) -> Result<Self> {
        let servers = url.strip_prefix("kafka://").map(|servers| servers.trim_end_matches('/'));
        let servers =
            servers.filter(|servers| !servers.is_empty() && !servers.contains(['@', '/', '?'])).ok_or_else(|| {
                Error::usage(format!("the url of {name:?} cannot be read"))
                    .with_hint("write it as kafka://host:9092,other:9092. A user and a password go under options")
            })?;
        let options =
            options.iter().map(|(option, value)| Ok((option.clone(), expand(value)?))).collect::<Result<_>>()?;
        Ok(Self { name: name.into(), servers: servers.into(), options, timeout, retries: 0, registry: None })
    }
}
