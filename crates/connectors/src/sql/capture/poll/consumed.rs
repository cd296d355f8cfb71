//! The modes that write to the source: the marks or log entries that a run takes, and its receipt for them.

use annals_core::config::CaptureMode;
use annals_core::error::{Error, Result};
use annals_core::fs::Access;
use annals_core::report::RunReport;
use annals_core::retry::with_retries;
use annals_core::source::catalog::Catalog;

use super::Poll;
use super::cursor::Cursor;
use super::trigger::LogEntries;
use crate::listed::Listed;
use crate::sql::change_log::ChangeLog;
use crate::sql::continuity::{Continuity, Lapse};
use crate::sql::flags::Marks;
use crate::sql::receipt::{Receipt, ReceiptTable};
use crate::sql::server::Server;
use crate::sql::table_read::TableRead;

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
        catalog: &dyn Catalog,
        read: &mut TableRead,
        tables: &[Listed],
        is_transactional: bool,
        continuity: &mut Continuity,
    ) -> Result<Consumed> {
        let taken = match &self.plan.mode {
            CaptureMode::Flag { column } => Taken::Marks(read.marks(column)?),
            CaptureMode::Trigger => Taken::Entries(self.entries(read, tables, is_transactional, continuity)?.into()),
            _ => return Ok(Consumed::default()),
        };
        let (table, (id, path)) = (read.receipt_table(tables)?, catalog.identity());
        let (found, next) = (read.receipt(&table)?, Receipt::new(id, path));
        let other = found.as_ref().filter(|found| !found.is_of_same_warehouse(&next));
        if let Some(other) = other
            && !self.options.accept_source
        {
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
