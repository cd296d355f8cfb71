//! One read of a database table: what its capture mode asks for, its verification, and where they leave the checkpoint.

mod ahead;
mod consumed;
mod cursor;
mod sequence;
mod statements;
mod timestamp;
mod trigger;
mod window;

use std::sync::Arc;

use annals_core::config::{Capture, Plan, Settings, Verify};
use annals_core::error::{Error, Result};
use annals_core::input::Input;
use annals_core::source::admission::Admission;
use annals_core::source::catalog::TableState;
use annals_core::source::checkpoint::{Checkpoint, parse_checkpoint};
use annals_core::source::loader::{Extracted, Extraction, Loader, NextCheckpoint};
use annals_core::source::run::{Observing, Run, RunKind};
use annals_core::source::verification::{Clocks, Need, VerifyProgress, VerifyRequest};
use annals_core::source::{ReadMode, ReadOptions, Source, SourceKind, SourceTable};
use xxhash_rust::xxh3::xxh3_128;

use self::consumed::Consumed;
use self::cursor::Cursor;
use crate::listed::Listed;
use crate::sql::catalog;
use crate::sql::connection::Connection;
use crate::sql::continuity::{Continuity, Lapse};
use crate::sql::history_log::HistoryLog;
use crate::sql::pool::Pool;
use crate::sql::server::Server;
use crate::sql::table_read::TableRead;
use crate::statements::Logged;

/// A poll in the making.
struct Poll<'a> {
    plan: &'a Plan,
    options: ReadOptions,
    /// The position to go on from. `None` if there is none that holds.
    previous: Option<Checkpoint<Cursor>>,
    next: Checkpoint<Cursor>,
    /// When `next` was taken.
    clocks: Clocks,
    /// Why the position may not hold after all, so that this run verifies every row.
    verify_reason: Option<String>,
    /// Why the capture mode can miss a change in this set-up, so that every run does.
    blind_spot: Option<String>,
    /// Why the window can miss a row whose timestamp or number has moved. A key scan finds those.
    late_rows: Option<&'static str>,
    warnings: Vec<String>,
}

/// What a poll reads of its table.
struct Selection {
    /// `None` is every row.
    window: Option<String>,
    finds_deletes: bool,
}

/// A table that is read from its database once for each run.
pub(super) struct PolledTable {
    pub(super) server: Arc<Server>,
    pub(super) pool: Arc<Pool>,
    pub(super) table: SourceTable,
    /// The source's polled tables in the order of their runs, and this one's place among them.
    pub(super) all: Arc<[SourceTable]>,
    pub(super) turn: usize,
    pub(super) options: ReadOptions,
}

impl Source for PolledTable {
    fn kind(&self) -> SourceKind {
        SourceKind::Poll
    }

    fn label(&self) -> Option<String> {
        Some(self.server.label())
    }

    fn tables(&self) -> Vec<&SourceTable> {
        vec![&self.table]
    }

    fn retries(&self) -> u8 {
        self.server.retries
    }

    fn prepare(&mut self) {
        self.pool.prepare(self.all.len() == 1, self.table.settings.capture == Some(Capture::Timestamp));
    }

    fn read(&mut self, loader: &dyn Loader) -> Result<()> {
        let (input, kind) = self.failed_run(&self.table);
        let extraction = Extraction::new(&self.table, &input, kind, |run| {
            let table = run.table()?;
            let readings = match self.pool.needs_readings() {
                true => ahead::readings(run.catalog(), &self.all, self.options)?,
                false => Default::default(),
            };
            self.pool.with(self.turn, readings, |connection| self.extract(run, &table, connection))
        });
        loader.load_each(&mut [extraction]).map(drop)
    }

    fn failed_run(&self, table: &SourceTable) -> (String, RunKind) {
        let is_snapshot = table.settings.capture.is_none_or(|capture| capture == Capture::Snapshot);
        (table.name_in_source().into(), if is_snapshot { RunKind::Snapshot } else { RunKind::Poll })
    }
}

impl PolledTable {
    fn extract(&self, run: &mut dyn Run, table: &TableState, connection: &mut Connection) -> Result<Extracted> {
        let (plan, previous) = (&table.plan, parse_checkpoint(run.checkpoint()?)?);
        let had_checkpoint = previous.is_some();
        if plan.settings.query.is_none() {
            catalog::find_among(&connection.tables, self.table.name_in_source(), &self.server.tables)?;
        }
        let (mut poll, statements) = Poll::begin(run, connection, self, plan, previous)?;
        let Connection { database, tables, zone, incarnation, .. } = connection;
        let mut read = TableRead::begin(&mut **database, tables, plan)?;
        let identity = incarnation.identity.of_table(read.schema(), run.catalog().identity().1.parent());
        let admission = Admission::of(&run.sources()?, identity, self.options.accept_source)?;
        let is_other_source = admission.change.is_some();
        run.admit(admission);
        run.report().input.clone_from(&read.description().label);
        run.plan()?.json_texts = read.json_texts()?;
        poll.warnings
            .extend(timestamp::unset_zone(&read, zone).into_iter().chain(read.unknown_types(table.stored.as_ref())));

        let at = table.after_all_observations(poll.next.current_load);
        let extracted = if plan.capture() == Capture::Snapshot {
            run.apply(&mut read, Observing::Snapshot(at), &[])?;
            let checkpoint = if had_checkpoint { NextCheckpoint::Clear } else { NextCheckpoint::Unchanged };
            Extracted { checkpoint, acknowledge: None }
        } else {
            let storage = read.storage()?;
            let mut continuity =
                Continuity::new(incarnation, &storage.version, plan, plan.mode.timestamps().map(|_| poll.clocks));
            let mut consumed =
                poll.consume(run.catalog(), &mut read, tables, storage.is_transactional, &mut continuity)?;
            poll.next.origin = origin(plan, &read, (&poll.next.cursor.installation, consumed.has_sound_log()));
            poll.judge_position(continuity, is_other_source, incarnation.is_replica);

            let selection = poll.select(&mut read, tables, &consumed, statements.as_deref())?;
            let observing =
                Observing::Poll { at, finds_deletes: selection.finds_deletes, logged: consumed.played_log().is_some() };
            let missed = run.apply(&mut read, observing, &[])?;
            poll.warnings.extend(timestamp::contradicted_zone(&poll, run)?);

            let already_read = match consumed.played_log() {
                // Only a statement of its own sees the entries of all the rows that it sees.
                Some(log) if !storage.is_transactional => read.leave_snapshot().map(|()| Some(log.has_entry()))?,
                Some(_) => None,
                None => selection.window.clone(),
            };
            poll.verify(run, &mut read, &selection, missed, already_read)?;
            consumed.prepare_receipt(&mut poll.next.cursor, run.report());
            // Only after the commit, because a mark that is cleared cannot be read again.
            let server = self.server.clone();
            let acknowledge = (!consumed.is_empty()).then(|| Box::new(move || consumed.acknowledge(&server)) as _);
            Extracted { acknowledge, ..Extracted::up_to(&poll.next)? }
        };
        run.report().warnings.extend(poll.warnings.into_iter().chain(read.end()?));
        Ok(extracted)
    }
}

impl<'a> Poll<'a> {
    /// Does all that must come before the table's view. Also returns the logged statements that the table has not
    /// been read for, if they can be told.
    fn begin(
        run: &mut dyn Run,
        connection: &mut Connection,
        source: &PolledTable,
        plan: &'a Plan,
        previous: Option<Checkpoint<Cursor>>,
    ) -> Result<(Self, Option<Arc<[Logged]>>)> {
        let (capture, server, options) = (plan.capture(), &*source.server, source.options);
        if plan.is_delta() {
            return Err(Error::usage("delta is for files, and its source is a database")
                .with_hint("use capture = \"timestamp\""));
        }
        if capture == Capture::Events {
            return Err(Error::usage("events come from files or a topic, and its source is a database")
                .with_hint("use capture = \"log\""));
        }
        if let Some(previous) = previous.as_ref()
            && capture == Capture::Trigger
            && !options.dry_run
        {
            trigger::clear_leftovers(connection, server, plan, previous)?;
        }
        let flaw = connection.database.snapshot_flaw();
        if let Some(flaw) = flaw
            && capture == Capture::Trigger
        {
            return Err(Error::failed(flaw.why));
        }
        if let Some(flaw) = flaw.filter(|flaw| flaw.tears_reads) {
            return Err(Error::failed(format!(
                "a read could miss a row that is being written, and end it: {}",
                flaw.why
            ))
            .with_hint("or set the source's lock_tables = true, which makes writers wait while a table is read"));
        }
        let history_log =
            (capture == Capture::Statements).then(|| HistoryLog::of(server, &connection.tables, plan)).transpose()?;
        let window::Marked { mut next, late_rows, hidden } =
            window::mark_time(connection, plan, history_log.as_ref(), previous.as_ref())?;
        let mut clocks = Clocks::at(next.current_load);
        clocks.own = connection.opened_ahead.as_ref().map_or(clocks.own, |(_, at)| *at);
        let mut warnings = connection.once(hidden).into_iter().collect();
        let listed = history_log
            .as_ref()
            .map(|log| statements::since(connection, server, log, plan, previous.as_ref(), &mut next.cursor));
        let statements = listed
            .transpose()?
            .map(|listed| listed.audit(run, connection, server, &mut warnings))
            .transpose()?
            .flatten();
        Ok((
            Self { plan, options, previous, next, clocks, verify_reason: None, blind_spot: None, late_rows, warnings },
            statements,
        ))
    }

    /// The position is given up, or doubted.
    fn lapse(&mut self, lapse: Lapse) {
        match lapse {
            Lapse::Certain(cause) => {
                if self.previous.take().is_some() {
                    self.warnings.push(format!("{cause}, so it was read whole"));
                }
            }
            Lapse::Possible(cause) => _ = self.verify_reason.get_or_insert(cause),
        }
    }

    /// Keeps the previous position only if it is of this source, this timeline, and what is read now.
    fn judge_position(&mut self, continuity: Continuity, is_other_source: bool, mut is_replica: bool) {
        self.previous.take_if(|previous| is_other_source || previous.origin != self.next.origin);
        if let Some(Checkpoint { cursor: before, .. }) = &self.previous {
            is_replica |= before.continuity.as_ref().is_some_and(|before| continuity.has_replayed_since(before));
            let has_counted_down =
                self.plan.mode.sequence().is_some() && self.next.cursor.has_counted_down_since(before);
            let counted_down = has_counted_down.then(|| Lapse::Possible("its highest number has gone down".into()));
            continuity
                .lapse_since(before.continuity.as_ref())
                .or(counted_down)
                .into_iter()
                .for_each(|lapse| self.lapse(lapse));
        }
        if is_replica && self.plan.capture() == Capture::Trigger {
            self.blind_spot = Some("the server is a replica, on which replayed rows fire no trigger".into());
        } else if is_replica && self.plan.cursors().next().is_some() {
            self.late_rows = Some("a replica gets its rows late");
        }
        self.next.cursor.continuity = Some(continuity);
    }

    /// Confines the read to what is new.
    fn select(
        &mut self,
        read: &mut TableRead,
        tables: &[Listed],
        consumed: &Consumed,
        statements: Option<&[Logged]>,
    ) -> Result<Selection> {
        let is_full = self.options.mode == ReadMode::Everything;
        let (mut finds_deletes, mut gone) = (is_full || !self.plan.ignores_deletes(), vec![]);
        let window = match self.previous.as_ref().filter(|_| !is_full) {
            None => None,
            Some(_) if self.plan.capture() == Capture::Statements => {
                statements.map(|logged| read.named_by(logged, tables)).transpose()?.flatten().map(|named| {
                    gone = if finds_deletes { named.gone } else { vec![] };
                    finds_deletes &= named.needs_scan;
                    named.condition
                })
            }
            Some(previous) => window::since(read, previous, &self.next, consumed)?,
        };
        let (previous, now) = (self.previous.as_ref().map(|previous| &previous.cursor), self.next.current_load);
        self.next.cursor.carry_on(previous, window.is_none().then_some(now));
        self.next.cursor.forget_samples_before(self.next.last_load, self.plan);
        read.restrict(window.clone());
        read.end_keys(gone);
        read.follow(consumed.played_log().cloned());
        Ok(Selection { window, finds_deletes })
    }

    /// How much must be compared, now that the window has been stored.
    fn need(&self, selection: &Selection, missed: u64) -> Option<Need> {
        let (plan, is_routine) = (self.plan, self.options.mode != ReadMode::OnlyWhatIsNew);
        let is_ignored = |cursor: &String| plan.ignores(cursor);
        let has_scanned_cursors = selection.finds_deletes && !plan.cursors().any(is_ignored);
        let blind_spot = self.blind_spot.clone().or(self.late_rows.filter(|_| !has_scanned_cursors).map(Into::into));
        let cause = self.verify_reason.clone().or(blind_spot.filter(|_| is_routine));
        if self.options.mode == ReadMode::Checking || self.next.cursor.full_is_due(plan, self.next.current_load) {
            Some(Need::full(cause))
        } else if cause.is_some()
            || (missed > 0 && self.late_rows.is_none() && plan.settings.verify != Some(Verify::Off))
        {
            Some(Need::whole(cause))
        } else {
            Need::routine(plan).filter(|_| is_routine)
        }
    }

    /// `already_read` is a condition for rows that need no second look.
    fn verify(
        &mut self,
        run: &mut dyn Run,
        read: &mut TableRead,
        selection: &Selection,
        missed: u64,
        already_read: Option<String>,
    ) -> Result<()> {
        let need = self.need(selection, missed);
        let (cursor, clocks) = (&mut self.next.cursor, self.clocks);
        let needs_deletes = need.as_ref().is_some_and(Need::is_full) && !selection.finds_deletes;
        if read.is_whole() && !needs_deletes {
            cursor.verification = VerifyProgress::complete(clocks);
            if selection.finds_deletes {
                cursor.last_full = Some(clocks.source);
            }
            return Ok(());
        }
        cursor.verification = self
            .previous
            .as_ref()
            .map_or(VerifyProgress::complete(clocks), |previous| previous.cursor.verification.clone());
        let Some(need) = need else { return Ok(()) };
        if need.is_full() {
            cursor.last_full = Some(clocks.source);
        }
        let request = VerifyRequest {
            already_read: already_read.map(|condition| (condition, run.report().read)),
            has_scanned_keys: selection.finds_deletes,
            ..VerifyRequest::new(need, clocks)
        };
        run.verify(read, &request, &mut cursor.verification)
    }
}

/// A digest of all that decides which rows and values a poll sees. When it changes, the old position is worthless.
fn origin(plan: &Plan, read: &TableRead, log: (&str, bool)) -> String {
    let Settings { source, from, query, capture, updated, created, sequence, flag, deleted, ignore, timezone, .. } =
        &plan.settings;
    let columns: Vec<_> =
        read.kept().into_iter().map(|column| (&column.source.name, &column.read, &column.declared)).collect();
    let all = serde_json::json!([
        source, from, query, capture, updated, created, sequence, flag, deleted, ignore, timezone, columns, log
    ]);
    format!("{:032x}", xxh3_128(all.to_string().as_bytes()))
}
