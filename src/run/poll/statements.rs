//! What a poll under `statements` capture does before it reads its table.

use std::sync::Arc;

use annals_connectors::sql::history_log::HistoryLog;
use annals_connectors::sql::server::Server;
use annals_connectors::statements::Logged;
use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::report::RunReport;
use annals_history::catalog::checkpoints::Checkpoint;

use super::cursor::Cursor;
use crate::run::audit::Trail;
use crate::run::session::Session;
use crate::run::source::Connection;

/// Puts the new statements into the audit trail. Returns those that the table may not have been read for, or `None`
/// if that cannot be told.
pub(super) fn since(
    session: &Session,
    (connection, server, log): (&mut Connection, &Server, &HistoryLog),
    (plan, stored, next): (&Plan, Option<&Checkpoint<Cursor>>, &mut Cursor),
    (report, warnings): (&RunReport, &mut Vec<String>),
) -> Result<Option<Arc<[Logged]>>> {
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
    let (database, grammar) = (&connection.incarnation.identity.database, connection.database.dialect().grammar());
    Trail { server, catalogue: &connection.tables, database, grammar }.keep_new(
        session.warehouse,
        report.run,
        &logged,
    )?;
    if bound.is_some() && !is_whole {
        warnings.push(format!("{} has lost entries since the last run, so it was read whole", server.statement_log));
    }
    Ok(is_whole.then_some(logged))
}
