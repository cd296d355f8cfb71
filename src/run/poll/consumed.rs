//! The modes that write to the source: the marks or log entries that a run takes, and its receipt for them.

use annals_connectors::listed::Listed;
use annals_connectors::sql::TableRead;
use annals_connectors::sql::change_log::{ChangeLog, Entries, Health};
use annals_connectors::sql::flags::Marks;
use annals_connectors::sql::receipt::{Receipt, ReceiptTable};
use annals_connectors::sql::server::Server;
use annals_core::config::{Capture, Plan};
use annals_core::error::{Error, Result};
use annals_core::fs::Access;
use annals_core::report::RunReport;
use annals_core::retry::with_retries;
use annals_history::catalog::checkpoints::Checkpoint;

use super::Poll;
use super::cursor::Cursor;
use crate::run::continuity::{Continuity, Lapse};
use crate::run::source::Connection;

const OUTDATED: &str = "its triggers are those of an earlier annals, or have been altered";

/// What the source must be told once a run is committed.
#[derive(Default)]
pub(crate) struct Consumed {
    taken: Taken,
    receipt: Option<Handover>,
}

#[derive(Default)]
enum Taken {
    #[default]
    Nothing,
    Marks(Marks),
    Entries(Box<LogEntries>),
}

struct LogEntries {
    log: ChangeLog,
    entries: Entries,
    /// The time of the newest, in microseconds.
    newest: i64,
    /// They are all of the table's changes since it was installed.
    is_sound: bool,
    /// They are stored as versions. Otherwise the table's rows stand in for them.
    is_played: bool,
}

/// The receipt that the source has, and the one that is to replace it.
struct Handover {
    table: ReceiptTable,
    /// Its token.
    found: Option<String>,
    /// It is the one that the warehouse expects.
    is_expected: bool,
    next: Receipt,
}

impl Poll<'_> {
    /// Finds what the view has for this run to take, and whether anyone else has taken some.
    pub(super) fn consume(
        &mut self,
        (read, tables): (&mut TableRead, &[Listed]),
        is_transactional: bool,
        continuity: &mut Continuity,
    ) -> Result<Consumed> {
        let taken = match (self.plan.capture(), &self.plan.settings.flag) {
            (Capture::Flag, Some(flag)) => Taken::Marks(read.marks(flag)?),
            (Capture::Trigger, _) => Taken::Entries(self.entries((read, tables), is_transactional, continuity)?.into()),
            _ => return Ok(Consumed::default()),
        };
        let (table, warehouse) = (read.receipt_table(tables)?, self.session.warehouse);
        let (found, next) = (read.receipt(&table)?, Receipt::new(&warehouse.id, &warehouse.path));
        let other = found.as_ref().filter(|found| !found.is_of_same_warehouse(&next));
        if let Some(other) = other.filter(|_| !self.session.permits.other_source) {
            return Err(Error::refused(format!(
                "its changes are consumed by the warehouse {}, which would miss those that this one took",
                other.warehouse_path
            ))
            .with_hint(
                "use snapshot or timestamp capture here, or take them over for good with `run --accept-source`",
            ));
        }
        let found = found.map(|found| found.token);
        let expected = self.previous.as_ref().and_then(|previous| previous.cursor.receipt.as_ref());
        let is_expected = found.is_some() && found.as_ref() == expected;
        if found.is_none() {
            self.blind_spot.get_or_insert("the source has no receipt to show who has consumed its changes".into());
        } else if !is_expected {
            let cause = "the source's receipt is not the last run's, as after a crash or a restore of either side";
            self.lapse(Lapse::Certain(cause.into()));
        }
        Ok(Consumed { taken, receipt: Some(Handover { table, found, is_expected, next }) })
    }

    fn entries(
        &mut self,
        (read, tables): (&mut TableRead, &[Listed]),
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

impl Consumed {
    pub(super) fn has_sound_log(&self) -> bool {
        matches!(&self.taken, Taken::Entries(taken) if taken.is_sound)
    }

    /// The change log, if its entries are stored as versions.
    pub(super) fn played_log(&self) -> Option<&ChangeLog> {
        match &self.taken {
            Taken::Entries(taken) if taken.is_played => Some(&taken.log),
            _ => None,
        }
    }

    /// For the rows of the table that are read for it.
    pub(super) fn condition(&self) -> Option<String> {
        match &self.taken {
            Taken::Nothing => None,
            Taken::Marks(marks) => Some(marks.condition()),
            Taken::Entries(_) => Some("1 = 0".into()),
        }
    }

    /// Notes the receipt that the source will have. After a run that found nothing, the last one still holds.
    pub(super) fn prepare_receipt(&mut self, cursor: &mut Cursor, report: &RunReport) {
        let is_quiet = self.taken.is_empty() && report.inserted + report.updated + report.deleted == 0;
        cursor.receipt = match self.receipt.take_if(|handover| is_quiet && handover.is_expected) {
            Some(standing) => standing.found,
            None => self.receipt.as_ref().map(|handover| handover.next.token.clone()),
        };
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.taken.is_empty() && self.receipt.is_none()
    }

    /// Leaves the receipt, and then clears what was taken. Returns warnings, since the run itself is stored.
    pub(crate) fn acknowledge(&self, server: &Server) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(Handover { table, found, next, .. }) = &self.receipt
            && let Err(error) = with_retries(server.retries, || table.write(&mut *server.connect(Access::Write)?, next))
        {
            warnings.push(format!(
                "its receipt cannot be kept in {}, so the next run compares every row: {error}. `annals capture install` \
                 makes that table, and this user needs SELECT, INSERT and DELETE on it",
                table.name
            ));
            // The old receipt would vouch for marks that are gone.
            if found.is_some() {
                return warnings;
            }
        }
        let uncleared = self.taken.clear(server).err().map(|error| {
            format!("the changes are stored, but the source still lists them, and the next run clears them: {error}")
        });
        warnings.into_iter().chain(uncleared).collect()
    }
}

impl Taken {
    fn is_empty(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Marks(marks) => marks.is_empty(),
            Self::Entries(taken) => taken.entries.is_empty(),
        }
    }

    fn clear(&self, server: &Server) -> Result<()> {
        let writer = || server.connect(Access::Write);
        with_retries(server.retries, || match self {
            Self::Marks(marks) if !self.is_empty() => marks.clear(&mut *writer()?),
            Self::Entries(taken) if !self.is_empty() => taken.log.clear(&mut *writer()?, &taken.entries, taken.newest),
            _ => Ok(()),
        })
    }
}

/// Entries that were stored and not cleared, as after a crash, would be played a second time.
pub(super) fn clear_leftovers(
    (connection, server): (&mut Connection, &Server),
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
