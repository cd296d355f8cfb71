//! How far behind its log or topic each table is, as its source tells now.

use std::collections::HashMap;

use annals_connectors::kafka::Consumer;
use annals_connectors::registry::Location;
use annals_connectors::sql::server::Server;
use annals_core::config::Capture;
use annals_core::error::{Error, Result};
use annals_history::catalog::checkpoints::{Checkpoint, EVENTS, LOG};
use annals_history::query::ledger::Backlog;
use itertools::Itertools;

use super::events::Stream;
use super::mark::LogCursor;
use crate::run::Annals;

impl Annals {
    /// A source that does not answer leaves its figures out, and gives a warning.
    pub(crate) fn backlogs(&self, mut warn: impl FnMut(Error)) -> Result<Vec<Backlog>> {
        // The warehouse is not held while sources are waited for.
        let (marks, streams) = self.readable().and_then(|warehouse| {
            let streams = Checkpoint::<Stream>::select(&warehouse, &format!("origin = '{EVENTS}'"))?;
            Ok((Checkpoint::<LogCursor>::select(&warehouse, &format!("origin LIKE '{LOG}%'"))?, streams))
        })?;
        let (mut logs, mut backlogs) = (HashMap::new(), Vec::new());
        for (table, Checkpoint { cursor, current_load, .. }) in marks {
            let mut backlog = Backlog {
                position: cursor.log_position.to_string(),
                complete_at: current_load,
                table,
                ..Backlog::default()
            };
            let mut ask = || {
                if self.config.table(&backlog.table)?.is_none_or(|settings| settings.capture != Some(Capture::Log)) {
                    return Ok((None, None));
                }
                let Location::Database(server) = self.source_of(&backlog.table)?.2 else { return Ok((None, None)) };
                let log =
                    logs.entry(server.name.clone()).or_insert_with(|| Server { retries: 0, ..server }.connect_to_log());
                log.as_mut().map_err(|error| error.clone())?.backlog(cursor.log_position)
            };
            match ask() {
                Ok(figures) => (backlog.bytes, backlog.retained) = figures,
                Err(error) => warn(error.about(&backlog.table)),
            }
            backlogs.push(backlog);
        }
        for (table, Checkpoint { cursor, current_load, .. }) in
            streams.into_iter().filter(|(_, own)| !own.cursor.topic.is_empty())
        {
            let ask = || match self.config.table(&table)?.map(|_| self.source_of(&table)).transpose()? {
                Some((.., Location::Topics(broker))) => Consumer::connect(&broker, &cursor.topic)?.bounds().map(Some),
                _ => Ok(None),
            };
            let bounds = ask().unwrap_or_else(|error| {
                warn(error.about(&table));
                None
            });
            let unread = |(partition, (first, end)): (i32, (i64, i64))| {
                (end - cursor.offsets.get(&partition).unwrap_or(&first)).max(0)
            };
            backlogs.push(Backlog {
                position: cursor.offsets.iter().map(|(partition, offset)| format!("{partition}:{offset}")).join(","),
                messages: bounds.map(|bounds| bounds.into_iter().map(unread).sum::<i64>().cast_unsigned()),
                complete_at: current_load,
                table,
                ..Backlog::default()
            });
        }
        Ok(backlogs)
    }
}
