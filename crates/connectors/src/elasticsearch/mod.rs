//! Elasticsearch and OpenSearch as a sink: an index for each table, with a document for each live key.
//!
//! An index has no transactions. So its mapping records how far it has come, and whether a delivery is under way. The
//! delivery that finds one unfinished compares every document.

mod bulk;
mod documents;
mod index;
mod table;

use annals_core::config::expand;
use annals_core::error::{Error, Result};
use annals_core::sink::{Feed, Sink, WarehouseState};

use self::index::index_name;
use self::table::TableIndex;
use crate::delivery::Delivery;
use crate::http::Service;
use crate::section::SinkSection;

const TIMEOUT: &str = "5m";
const PLAIN_PORT: u16 = 9200;

pub(crate) struct SearchSink {
    server: Service,
    prefix: String,
    delivery: Delivery,
}

impl SearchSink {
    /// Nothing is connected to yet.
    pub(crate) fn new(section: &SinkSection, delivery: Delivery) -> Result<Self> {
        let SinkSection { name, url, settings, config } = *section;
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let url = match scheme.to_lowercase().split_once('+') {
            Some((_, protocol @ ("http" | "https"))) => format!("{protocol}://{rest}"),
            Some(_) => {
                return Err(Error::usage(format!("the url of sink {name:?} has an unknown protocol"))
                    .with_hint("start it with elasticsearch:// or opensearch://, and add +https to that for TLS"));
            }
            None => format!("http://{}", with_port(url).split_once("://").unwrap_or_default().1),
        };
        let mut server = Service::new("the search server", &url, &config.folder, section.timeout(TIMEOUT)?)?;
        if let Some(key) = &settings.api_key {
            server = server.authorized("ApiKey", expand(key)?.trim());
        }
        Ok(Self { server, prefix: expand(settings.index_prefix.as_deref().unwrap_or_default())?, delivery })
    }
}

fn with_port(url: &str) -> String {
    let Ok(mut parsed) = url::Url::parse(url) else { return url.into() };
    _ = parsed.set_port(parsed.port().or(Some(PLAIN_PORT)));
    parsed.into()
}

impl Sink for SearchSink {
    /// One table's failure does not keep the others back, unless the server is away.
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()> {
        let (Self { server, prefix, delivery }, warehouse, mut outcome) = (&*self, feed.warehouse()?.id, Ok(()));
        for table in &feed.tables()? {
            let name = index_name(&format!("{prefix}{}", table.name));
            let followed = TableIndex { server, name, table, warehouse, delivery: *delivery }.follow();
            let is_away = followed.as_ref().is_err_and(Error::is_outage) && index::is_away(server);
            outcome = outcome.and(followed.map_err(|error| error.about(&table.name)));
            if is_away {
                break;
            }
        }
        outcome
    }

    fn remove(&mut self, views: &[String], warehouse: &WarehouseState) -> Result<()> {
        views.iter().try_for_each(|view| {
            let name = index_name(&format!("{}{view}", self.prefix));
            table::remove(&self.server, &name, view, warehouse.id).map_err(|error| error.about(view))
        })
    }
}
