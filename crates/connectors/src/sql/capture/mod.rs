//! The capture modes of a database: its log, for all the tables under `log`, and a poll for each other table.

pub(crate) mod log;
mod poll;

use std::sync::Arc;

use annals_core::config::Capture;
use annals_core::source::{ReadOptions, Source, SourceTable};

use self::log::Replicator;
use self::poll::PolledTable;
use super::pool::Pool;
use super::server::Server;
use crate::connector::Connector;

impl Connector for Server {
    fn sources(self: Box<Self>, tables: Vec<SourceTable>, options: ReadOptions) -> Vec<Box<dyn Source>> {
        let server = Arc::<Self>::from(self);
        let (logged, polled): (Vec<_>, Vec<_>) =
            tables.into_iter().partition(|table| table.settings.capture == Some(Capture::Log));
        let log = (!logged.is_empty()).then(|| Box::new(Replicator::new(&server, logged, options)) as Box<dyn Source>);
        // A log has a connection of its own, and so has the clearing of marks and entries.
        let writes =
            polled.iter().any(|table| matches!(table.settings.capture, Some(Capture::Trigger | Capture::Flag)));
        let size = server.connections.saturating_sub(log.iter().len() + usize::from(writes)).max(1);
        let (pool, all) = (Arc::new(Pool::new(server.clone(), size)), Arc::<[_]>::from(polled));
        let poll = |turn: usize| {
            Box::new(PolledTable {
                server: server.clone(),
                pool: pool.clone(),
                table: all[turn].clone(),
                all: all.clone(),
                turn,
                options,
            }) as _
        };
        log.into_iter().chain((0..all.len()).map(poll)).collect()
    }

    fn into_server(self: Box<Self>) -> Option<Server> {
        Some(*self)
    }
}
