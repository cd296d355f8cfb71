//! The capture modes of a database: its log, for all the tables under `log`, and a poll for each other table.

pub(crate) mod log;
mod poll;

use std::sync::Arc;

use annals_core::config::Capture;
use annals_core::source::{ReadOptions, Source, SourceTable};

use self::log::Replicator;
use self::poll::PolledTable;
use super::connection::SharedConnection;
use super::server::Server;
use crate::connector::Connector;

impl Connector for Server {
    fn sources(self: Box<Self>, tables: Vec<SourceTable>, options: ReadOptions) -> Vec<Box<dyn Source>> {
        let (server, connection) = (Arc::<Self>::from(self), SharedConnection::default());
        let (logged, polled): (Vec<_>, Vec<_>) =
            tables.into_iter().partition(|table| table.settings.capture == Some(Capture::Log));
        let log = (!logged.is_empty()).then(|| Box::new(Replicator::new(&server, logged, options)) as Box<dyn Source>);
        let poll = |table| {
            Box::new(PolledTable { server: server.clone(), connection: connection.clone(), table, options }) as _
        };
        log.into_iter().chain(polled.into_iter().map(poll)).collect()
    }

    fn into_server(self: Box<Self>) -> Option<Server> {
        Some(*self)
    }
}
