//! `statements` capture: the source's statement log names the rows that a poll reads.

use std::sync::Arc;

use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::source::checkpoint::Checkpoint;
use annals_core::source::run::Run;

use super::cursor::Cursor;
use crate::sql::audit::Trail;
use crate::sql::connection::Connection;
use crate::sql::history_log::HistoryLog;
use crate::sql::server::Server;
use crate::statements::Logged;

/// The statements that the table may not have been read for.
pub(super) struct NewStatements {
    logged: Arc<[Logged]>,
    /// The log has all those since the last run.
    is_whole: bool,
    /// It should have, and some are gone.
    has_lost_entries: bool,
}

/// Also notes the log's last entry in the `next` cursor.
pub(super) fn since(
    connection: &mut Connection,
    server: &Server,
    log: &HistoryLog,
    plan: &Plan,
    stored: Option<&Checkpoint<Cursor>>,
    next: &mut Cursor,
) -> Result<NewStatements> {
    let bound = stored.and_then(|stored| stored.cursor.settled_number(stored.last_load, plan));
    let mut read = log.begin(&mut *connection.database, &connection.tables)?;
    // If the last entry that was read is gone, later ones may be too. If another has its number, the log was reset.
    let mut is_whole = bound.map_or(Ok(false), |bound| read.entry(bound).map(|entry| bound == 0 || entry.is_some()))?;
    if let Some((id, seen)) = stored.and_then(|stored| stored.cursor.last_entry) {
        is_whole &= read.entry(id)? == Some(seen);
    }
    let last = read.last_statement()?;
    (next.installation, next.last_entry) = (server.statement_log.clone(), read.entry(last)?.map(|entry| (last, entry)));
    let extent = read.extent(bound.filter(|_| is_whole))?;
    let logged = match connection.statements.take().filter(|(known, _)| *known == extent) {
        Some((_, logged)) => logged,
        None => read.statements(&extent)?.into(),
    };
    read.end()?;
    connection.statements = Some((extent, logged.clone()));
    Ok(NewStatements { logged, is_whole, has_lost_entries: bound.is_some() && !is_whole })
}

impl NewStatements {
    /// Puts them into the audit trail. Returns them, unless they may not be all.
    pub(super) fn audit(
        self,
        run: &mut dyn Run,
        connection: &Connection,
        server: &Server,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Arc<[Logged]>>> {
        let (database, grammar) = (&connection.incarnation.identity.database, connection.database.dialect().grammar());
        Trail { server, catalogue: &connection.tables, database, grammar }.keep_new(run, &self.logged)?;
        if self.has_lost_entries {
            warnings
                .push(format!("{} has lost entries since the last run, so it was read whole", server.statement_log));
        }
        Ok(self.is_whole.then_some(self.logged))
    }
}
