//! One read of a database table: what each capture mode asks for, and where it leaves the position.

use chrono_tz::Tz;
use xxhash_rust::xxh3::xxh3_128;

use super::cursor::Cursor;
use super::ingest::{Ingest, Target};
use super::session::{Attempt, Session};
use super::source::Connection;
use super::statements;
use crate::compare::Observing;
use crate::config::{Capture, Deletes, Plan, Server, Settings};
use crate::error::{Error, Result};
use crate::extract::Input;
use crate::extract::database::change_log::{ChangeLog, Entries, Health};
use crate::extract::database::flags::Marks;
use crate::extract::database::history_log::HistoryLog;
use crate::extract::database::watermark::Watermark;
use crate::extract::database::{self, TableRead};
use crate::report::RunReport;
use crate::time::{TICK, Time};
use crate::value::ColumnType;
use crate::warehouse::Access;
use crate::warehouse::position::{self, Position};

pub(super) enum Reading<'a> {
    WhatIsNew,
    Everything,
    /// What is new and then, in the same view, everything. The second read's report is of what the first missed.
    Both(&'a mut RunReport),
}

/// What the source must be told once a run is committed.
pub(super) enum Consumed {
    Nothing,
    Marks(Marks),
    Entries(ChangeLog, Entries),
}

impl Consumed {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Marks(marks) => marks.is_empty(),
            Self::Entries(_, entries) => entries.is_empty(),
        }
    }

    pub(super) fn clear(&self, server: &Server) -> Result<()> {
        let writer = || database::connect(server, Access::Write);
        database::patiently(server.retries, || match self {
            Self::Marks(marks) if !self.is_empty() => marks.clear(&mut *writer()?),
            Self::Entries(log, entries) if !self.is_empty() => log.clear(&mut *writer()?, entries),
            _ => Ok(()),
        })
    }
}

pub(super) fn read(
    session: &Session,
    (connection, server): (&mut Connection, &Server),
    (target, stored): (Target, Option<Position<Cursor>>),
    reading: Reading,
    attempt: &mut Attempt,
) -> Result<Consumed> {
    let (target, plan, settings) = (&target, &target.plan, &target.plan.settings);
    if plan.is_delta() {
        return Err(
            Error::usage("delta is for files, and its source is a database").with_hint("use capture = \"timestamp\"")
        );
    }
    let capture = settings.capture.unwrap_or_default();
    if capture == Capture::Events {
        return Err(Error::usage("events come from files or a topic, and its source is a database")
            .with_hint("use capture = \"log\""));
    }
    let had_position = stored.is_some();
    if let Some(stored) = stored.as_ref().filter(|_| capture == Capture::Trigger && !session.dry_run) {
        clear_leftovers((connection, server), plan, &stored.cursor)?;
    }
    let flaw = connection.database.view_flaw();
    if let Some(flaw) = flaw.filter(|_| capture == Capture::Trigger) {
        return Err(Error::failed(flaw));
    }
    let history_log =
        (capture == Capture::Statements).then(|| HistoryLog::of(server, &connection.tables, plan)).transpose()?;
    let (mut next, mut warnings) = mark_time(connection, (plan, history_log.as_ref()), stored.as_ref())?;
    warnings.extend(connection.once(flaw.map(Into::into)));
    let listed = |log| {
        let position = (plan, stored.as_ref(), &mut next.cursor);
        statements::since(session, (connection, server, log), position, (&attempt.report, &mut warnings))
    };
    let statements = history_log.as_ref().map(listed).transpose()?.flatten();
    let Connection { database, tables, zone, .. } = connection;
    let mut read = TableRead::begin(&mut **database, tables, plan)?;
    attempt.report.input.clone_from(&read.description().label);
    let zones = zones(&read, plan, *zone, &mut warnings);
    warnings.extend(unknown_types(&read, target));

    let mut log = None;
    if capture == Capture::Trigger {
        let found = read.change_log()?;
        match read.health_of(&found, tables)? {
            Health::Missing => {
                return Err(Error::usage("it has no change log in the source")
                    .with_hint("`annals capture install` sets one up"));
            }
            Health::Unfit(why) => {
                warnings.push(format!("{why}, so it was read whole; `annals capture install` repairs that"))
            }
            Health::Sound => log = Some(found.clone()),
        }
        (next.cursor.installation, next.cursor.consumed) = (read.installation_of(&found)?, read.entries_of(&found)?);
    }
    next.origin = origin(plan, &read, (&next.cursor.installation, log.is_some()));
    let previous =
        stored.filter(|stored| stored.origin == next.origin && (capture != Capture::Trigger || log.is_some()));
    let consumed = match (capture, &settings.flag) {
        (Capture::Flag, Some(flag)) => Consumed::Marks(read.marks(flag)?),
        (Capture::Trigger, _) => Consumed::Entries(read.change_log()?, next.cursor.consumed.clone()),
        _ => Consumed::Nothing,
    };
    let full = match reading {
        Reading::WhatIsNew => {
            previous.as_ref().is_some_and(|previous| previous.cursor.full_is_due(plan, next.current_load))
        }
        Reading::Everything => true,
        Reading::Both(_) => false,
    };
    let mut finds_deletes = full || settings.deletes != Some(Deletes::Ignore);
    let (window, gone) = match previous.as_ref().filter(|_| !full) {
        None => Default::default(),
        Some(_) if capture == Capture::Statements => {
            match statements.map(|logged| read.named_by(&logged)).transpose()?.flatten() {
                Some(named) => {
                    let gone = if finds_deletes { named.gone } else { vec![] };
                    finds_deletes &= named.needs_scan;
                    (Some(named.condition), gone)
                }
                None => Default::default(),
            }
        }
        Some(previous) => (window(&read, (previous, next.current_load), &zones, &consumed)?, vec![]),
    };
    next.cursor
        .carry_on(previous.as_ref().map(|previous| &previous.cursor), window.is_none().then_some(next.current_load));
    next.cursor.forget_samples_before(next.last_load, plan);
    let logged = log.is_some() && previous.is_some();
    read.restrict(window);
    read.end_keys(gone);
    read.follow(log.filter(|_| logged));

    let observe = |target: &Target, finds_deletes, logged, read: &mut TableRead, attempt: &mut Attempt| {
        let at = after_all_observations(target, next.current_load);
        let observing = if capture == Capture::Snapshot {
            Observing::Snapshot(at)
        } else {
            Observing::Poll { at, finds_deletes, logged }
        };
        Ingest { session, target, observing, elsewhere: &[] }.run(read, attempt)
    };
    observe(target, finds_deletes, logged, &mut read, attempt)?;
    if let Reading::Both(missed) = reading {
        let mut second = super::source::start(&plan.table, settings);
        second.report.run = attempt.report.run + 1;
        read.restrict(None);
        read.follow(None);
        observe(
            &Target::resolve(session.warehouse, &plan.table, settings, true)?,
            true,
            false,
            &mut read,
            &mut second,
        )?;
        *missed = second.report;
    }
    attempt.report.warnings.extend(warnings.into_iter().chain(read.end()?));
    match capture {
        Capture::Snapshot if had_position => position::forget(session.warehouse, &plan.table)?,
        Capture::Snapshot => {}
        _ => next.save(session.warehouse, &plan.table)?,
    }
    Ok(consumed)
}

/// Reads all that must come before the data: the highest sequence number, the clock, then the open transactions.
fn mark_time(
    connection: &mut Connection,
    (plan, history_log): (&Plan, Option<&HistoryLog>),
    stored: Option<&Position<Cursor>>,
) -> Result<(Position<Cursor>, Vec<String>)> {
    let capture = plan.settings.capture.unwrap_or_default();
    let at = |last_load, current_load, held_by, cursor| Position {
        last_load,
        current_load,
        held_by,
        origin: String::new(),
        cursor,
    };
    let numbered = capture.by_sequence() || history_log.is_some();
    if !capture.by_time() && !numbered {
        let clock = connection.database.clock()?;
        return Ok((at(clock, clock, None, Cursor::default()), vec![]));
    }
    let mut highest = None;
    if let Some(sequence) = plan.settings.sequence.as_ref().filter(|_| capture.by_sequence()) {
        let mut glance = TableRead::begin(&mut *connection.database, &connection.tables, plan)?;
        highest = glance.highest(sequence)?;
        glance.end()?;
    }
    if let Some(log) = history_log {
        let mut glance = log.begin(&mut *connection.database, &connection.tables)?;
        highest = Some(glance.last_statement()?);
        glance.end()?;
    }
    let (activity, clock) = connection.activity(numbered)?;
    let (watermark, held_by) = Watermark::after(stored.and_then(|stored| stored.cursor.watermark.as_ref()), &activity);
    let (safe, cursor) =
        (watermark.safe(), Cursor::new(watermark, (activity.clock, highest), activity.hidden.is_some()));
    Ok((at(safe, clock, held_by, cursor), connection.once(activity.hidden).into_iter().collect()))
}

/// A condition for what is new since `previous`. `None` where nothing short of everything is safe.
fn window(
    read: &TableRead,
    (previous, clock): (&Position<Cursor>, Time),
    zones: &[Tz],
    consumed: &Consumed,
) -> Result<Option<String>> {
    let (plan, mut conditions) = (read.plan(), Vec::new());
    let capture = plan.settings.capture.unwrap_or_default();
    if capture.by_time() {
        conditions.push(read.stamped_since(previous.last_load.min(clock) - plan.overlap, zones)?);
    }
    if let Some(sequence) = plan.settings.sequence.as_ref().filter(|_| capture.by_sequence()) {
        let Some(bound) = previous.cursor.settled_number(previous.last_load, plan) else { return Ok(None) };
        conditions.push(read.numbered_above(sequence, bound)?);
    }
    conditions.extend(match consumed {
        Consumed::Marks(marks) => Some(marks.condition()),
        Consumed::Entries(..) => Some("1 = 0".into()),
        Consumed::Nothing => None,
    });
    Ok(Some(crate::sql::any(conditions)))
}

/// Entries that were stored and not cleared, as after a crash, would be played a second time.
fn clear_leftovers((connection, server): (&mut Connection, &Server), plan: &Plan, cursor: &Cursor) -> Result<()> {
    if cursor.consumed.is_empty() {
        return Ok(());
    }
    let mut glance = TableRead::begin(&mut *connection.database, &connection.tables, plan)?;
    let log = glance.change_log()?;
    let left = !matches!(glance.health_of(&log, &connection.tables)?, Health::Missing)
        && glance.installation_of(&log)? == cursor.installation
        && glance.sees_any(&log, &cursor.consumed)?;
    glance.end()?;
    let consumed = if left { Consumed::Entries(log, cursor.consumed.clone()) } else { Consumed::Nothing };
    consumed.clear(server).map_err(|error| {
        error.about("cannot clear the change log").with_hint("this user needs DELETE on the log's table")
    })
}

/// Two runs within one tick of the source's clock, or a clock set back, must still follow each other.
fn after_all_observations(target: &Target, clock: Time) -> Time {
    target.stored.as_ref().and_then(|table| table.newest).map_or(clock, |newest| clock.max(newest + TICK))
}

/// The zones that a zone-less stamp may be in. Without a setting, the window allows for the server's own.
fn zones(read: &TableRead, plan: &Plan, server: Option<Tz>, warnings: &mut Vec<String>) -> Vec<Tz> {
    let Settings { updated, created, timezone, .. } = &plan.settings;
    let zoneless =
        |name: &String| read.column("", name).is_ok_and(|column| column.source.column_type == ColumnType::Timestamp);
    let differs = |zone: &Tz| {
        [0, 182].iter().any(|days| {
            crate::time::offset_seconds((crate::time::now() + chrono::TimeDelta::days(*days)).naive_utc(), *zone) != 0
        })
    };
    let doubted =
        server.filter(|zone| timezone.is_none() && differs(zone) && updated.iter().chain(created).any(zoneless));
    warnings.extend(doubted.map(|zone| {
        format!(
            "its stamps have no zone and were taken for UTC, but the server is in {zone}; set the source's timezone"
        )
    }));
    [plan.zone].into_iter().chain(doubted).collect()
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
