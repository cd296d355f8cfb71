//! One read of a database table: what its capture mode asks for, its verification, and where they leave the position.

mod consumed;
mod cursor;
mod statements;
mod window;
mod zones;

use annals_connectors::listed::Listed;
use annals_connectors::sql::TableRead;
use annals_connectors::sql::history_log::HistoryLog;
use annals_connectors::sql::server::Server;
use annals_connectors::statements::Logged;
use annals_core::config::{Capture, Plan, Settings, Verify};
use annals_core::error::{Error, Result};
use annals_core::input::Input;
use annals_history::catalog::checkpoints::{self, Checkpoint};
use annals_history::catalog::ledger;
use annals_history::catalog::sources::SourceRecord;
use annals_history::compare::Observing;
use xxhash_rust::xxh3::xxh3_128;

use super::admission::Admission;
use super::continuity::{Clocks, Continuity, Lapse};
use super::ingest::{Ingest, Target};
use super::session::{Attempt, Session};
use super::source::Connection;
use super::verify::{Need, Verification, VerifyProgress};

pub(super) use self::consumed::Consumed;
pub(super) use self::cursor::Cursor;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReadMode {
    /// What is new, with the verification that is due.
    WhatIsNew,
    /// The same between the hourly verifications of `--follow`.
    OnlyWhatIsNew,
    Everything,
    /// What is new, and then every row is verified.
    Checking,
}

/// What the warehouse has of a table when its run starts.
pub(super) struct Start {
    pub(super) target: Target,
    pub(super) position: Option<Checkpoint<Cursor>>,
    pub(super) sources: Vec<SourceRecord>,
}

/// A poll in the making.
struct Poll<'a> {
    session: &'a Session<'a>,
    plan: &'a Plan,
    reading: ReadMode,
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

pub(super) fn read(
    session: &Session,
    (connection, server): (&mut Connection, &Server),
    Start { mut target, position, sources }: Start,
    reading: ReadMode,
    attempt: &mut Attempt,
) -> Result<Consumed> {
    let (plan, warehouse, had_position) = (&target.plan.clone(), session.warehouse, position.is_some());
    let (mut poll, statements) = Poll::begin(session, (connection, server), (plan, position), reading, attempt)?;
    let Connection { database, tables, zone, incarnation, .. } = connection;
    let mut read = TableRead::begin(&mut **database, tables, plan)?;
    let identity = incarnation.identity.of_table(read.schema(), warehouse.path.parent());
    let admission = Admission::of(&sources, identity, session.permits.other_source)?;
    attempt.report.input.clone_from(&read.description().label);
    attempt.source_change.clone_from(&admission.change);
    target.plan.json_texts = read.json_texts()?;
    poll.warnings.extend(zones::unset(&read, zone).into_iter().chain(unknown_types(&read, &target)));

    let mut consumed = Consumed::default();
    if plan.capture() == Capture::Snapshot {
        let observing = Observing::Snapshot(target.after_all_observations(poll.next.current_load));
        Ingest { session, target: &target, observing, elsewhere: &[] }.run(&mut read, attempt)?;
        if had_position {
            checkpoints::forget(warehouse, &plan.table)?;
        }
    } else {
        let storage = read.storage()?;
        let clocks = plan.capture().by_time().then_some(poll.clocks);
        let mut continuity = Continuity::new(incarnation, &storage.version, plan, clocks);
        consumed = poll.consume((&mut read, tables), storage.is_transactional, &mut continuity)?;
        poll.next.origin = origin(plan, &read, (&poll.next.cursor.installation, consumed.has_sound_log()));
        poll.judge_position(continuity, admission.change.is_some(), incarnation.is_replica);
        let selection = poll.select((&mut read, tables), &consumed, statements.as_deref())?;
        let observing = Observing::Poll {
            at: target.after_all_observations(poll.next.current_load),
            finds_deletes: selection.finds_deletes,
            logged: consumed.played_log().is_some(),
        };
        Ingest { session, target: &target, observing, elsewhere: &[] }.run(&mut read, attempt)?;
        target.advance(attempt);
        poll.warnings.extend(zones::contradicted(&poll, &target, &attempt.report)?);
        let already_read = match consumed.played_log() {
            // Only a statement of its own sees the entries of all the rows that it sees.
            Some(log) if !storage.is_transactional => read.leave_snapshot().map(|()| Some(log.has_entry()))?,
            Some(_) => None,
            None => selection.window.clone(),
        };
        poll.verify(&mut read, target, (&selection, already_read), attempt)?;
        consumed.prepare_receipt(&mut poll.next.cursor, &attempt.report);
        poll.next.save(warehouse, &attempt.report.table)?;
    }
    attempt.report.warnings.extend(poll.warnings.into_iter().chain(read.end()?));
    admission.save(warehouse, &attempt.report.table, attempt.report.run).map(|()| consumed)
}

impl<'a> Poll<'a> {
    /// Does all that must come before the table's view. Also returns the logged statements that the table has not
    /// been read for, if they can be told.
    fn begin(
        session: &'a Session<'a>,
        (connection, server): (&mut Connection, &Server),
        (plan, previous): (&'a Plan, Option<Checkpoint<Cursor>>),
        reading: ReadMode,
        attempt: &Attempt,
    ) -> Result<(Self, Option<std::sync::Arc<[Logged]>>)> {
        let capture = plan.capture();
        if plan.is_delta() {
            return Err(Error::usage("delta is for files, and its source is a database")
                .with_hint("use capture = \"timestamp\""));
        }
        if capture == Capture::Events {
            return Err(Error::usage("events come from files or a topic, and its source is a database")
                .with_hint("use capture = \"log\""));
        }
        if let Some(previous) = previous.as_ref().filter(|_| capture == Capture::Trigger && !session.dry_run) {
            consumed::clear_leftovers((connection, server), plan, previous)?;
        }
        let flaw = connection.database.snapshot_flaw();
        if let Some(flaw) = flaw.filter(|_| capture == Capture::Trigger) {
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
            window::mark_time(connection, (plan, history_log.as_ref()), previous.as_ref())?;
        let clocks = Clocks::at(next.current_load);
        let mut warnings = connection.once(hidden).into_iter().collect();
        let listed = |log| {
            let position = (plan, previous.as_ref(), &mut next.cursor);
            statements::since(session, (connection, server, log), position, (&attempt.report, &mut warnings))
        };
        let statements = history_log.as_ref().map(listed).transpose()?.flatten();
        Ok((
            Self {
                session,
                plan,
                reading,
                previous,
                next,
                clocks,
                verify_reason: None,
                blind_spot: None,
                late_rows,
                warnings,
            },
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
            let has_counted_down = self.plan.capture().by_sequence() && self.next.cursor.has_counted_down_since(before);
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
        (read, tables): (&mut TableRead, &[Listed]),
        consumed: &Consumed,
        statements: Option<&[Logged]>,
    ) -> Result<Selection> {
        let is_full = self.reading == ReadMode::Everything;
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
        let (plan, is_routine) = (self.plan, self.reading != ReadMode::OnlyWhatIsNew);
        let is_ignored = |cursor: &String| plan.lists(&plan.settings.ignore, plan.stored_name(cursor));
        let has_scanned_cursors = selection.finds_deletes && !plan.cursors().any(is_ignored);
        let blind_spot = self.blind_spot.clone().or(self.late_rows.filter(|_| !has_scanned_cursors).map(Into::into));
        let cause = self.verify_reason.clone().or(blind_spot.filter(|_| is_routine));
        if self.reading == ReadMode::Checking || self.next.cursor.full_is_due(plan, self.next.current_load) {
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
        read: &mut TableRead,
        target: Target,
        (selection, already_read): (&Selection, Option<String>),
        attempt: &mut Attempt,
    ) -> Result<()> {
        let need = self.need(selection, attempt.missed);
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
        let mut verification = Verification {
            session: self.session,
            target,
            run: attempt.report.run,
            need,
            clocks,
            already_read: already_read.map(|condition| (condition, attempt.report.read)),
            has_scanned_keys: selection.finds_deletes,
            unsettled: None,
        };
        attempt.report.absorb(verification.repair(read, &mut cursor.verification)?);
        ledger::set_verified(self.session.warehouse, &attempt.entry, &attempt.report)
    }
}

/// Said when a column is first met.
pub(super) fn unknown_types(read: &TableRead, target: &Target) -> Vec<String> {
    let is_new = |name: &String| target.stored.as_ref().is_none_or(|table| !table.source_columns.contains(name));
    let unknown = read.kept().into_iter().filter(|column| column.unknown && is_new(&column.source.name));
    unknown
        .map(|column| {
            format!("column {} has the type {}, which is stored as its text", column.source.name, column.declared)
        })
        .collect()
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
