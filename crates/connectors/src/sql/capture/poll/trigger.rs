//! `trigger` capture: a poll plays the entries that triggers have put into the table's change log.

use annals_core::config::Plan;
use annals_core::error::{Error, Result};
use annals_core::fs::Access;
use annals_core::retry::with_retries;
use annals_core::source::checkpoint::Checkpoint;

use super::Poll;
use super::cursor::Cursor;
use crate::listed::Listed;
use crate::sql::change_log::{ChangeLog, Entries, Health};
use crate::sql::connection::Connection;
use crate::sql::continuity::Continuity;
use crate::sql::server::Server;
use crate::sql::table_read::TableRead;

const OUTDATED: &str = "its triggers are those of an earlier annals, or have been altered";

/// The entries that one run takes.
pub(super) struct LogEntries {
    pub(super) log: ChangeLog,
    pub(super) entries: Entries,
    /// The time of the newest, in microseconds.
    pub(super) newest: i64,
    /// They are all of the table's changes since it was installed.
    pub(super) is_sound: bool,
    /// They are stored as versions. Otherwise the table's rows stand in for them.
    pub(super) is_played: bool,
}

impl Poll<'_> {
    pub(super) fn entries(
        &mut self,
        read: &mut TableRead,
        tables: &[Listed],
        is_transactional: bool,
        continuity: &mut Continuity,
    ) -> Result<LogEntries> {
        let mut log = read.change_log()?;
        let health;
        (health, continuity.triggers) = read.health_of(&log, tables)?;
        if matches!(health, Health::Missing) {
            return Err(
                Error::usage("it has no change log in the source").with_hint("`annals capture install` sets one up")
            );
        }
        let cursor = &mut self.next.cursor;
        (cursor.installation, cursor.consumed) = (read.installation_of(&log)?, read.entries_of(&log)?);
        cursor.newest_consumed = if cursor.consumed.is_empty() { None } else { read.newest_entry(&log)? };
        let is_sound = !matches!(health, Health::Unfit(_));
        let is_played =
            is_sound && self.previous.as_ref().is_some_and(|last| last.cursor.installation == cursor.installation);
        if is_played && is_transactional && !cursor.consumed.is_empty() {
            read.settle_disputes(&mut log)?;
        }
        self.blind_spot = read.blind_spot_of(&log)?;
        if let Health::Unfit(why) = health {
            self.previous = None;
            self.warnings.push(format!("{why}, so it was read whole; `annals capture install` repairs that"));
        } else if matches!(health, Health::Outdated) {
            self.blind_spot = Some(OUTDATED.into());
            self.warnings
                .push(format!("{OUTDATED}, so each run compares every row; `annals capture install` renews them"));
        }
        let (entries, newest) = (cursor.consumed.clone(), cursor.newest_consumed.unwrap_or_default());
        Ok(LogEntries { log, entries, newest, is_sound, is_played })
    }
}

/// Entries that were stored and not cleared, as after a crash, would be played a second time.
pub(super) fn clear_leftovers(
    connection: &mut Connection,
    server: &Server,
    plan: &Plan,
    Checkpoint { cursor, current_load, .. }: &Checkpoint<Cursor>,
) -> Result<()> {
    if cursor.consumed.is_empty() {
        return Ok(());
    }
    let mut glance = TableRead::begin(&mut *connection.database, &connection.tables, plan)?;
    let log = glance.change_log()?;
    let are_left = !matches!(glance.health_of(&log, &connection.tables)?.0, Health::Missing)
        && glance.installation_of(&log)? == cursor.installation
        && glance.sees_any(&log, &cursor.consumed)?;
    glance.end()?;
    if !are_left {
        return Ok(());
    }
    let newest = cursor.newest_consumed.unwrap_or(current_load.timestamp_micros());
    let clear = || log.clear(&mut *server.connect(Access::Write)?, &cursor.consumed, newest);
    with_retries(server.retries, clear).map_err(|error| {
        error.about("cannot clear the change log").with_hint("this user needs DELETE on the log's table")
    })
}
