//! Change events from a file or a topic: picks the table's, drops those delivered before, and dates the rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::batch::{self, Series};
use crate::config::Format;
use crate::error::{Error, Result, counted};
use crate::extract::events::{self, Event, Found, Known, Rank};
use crate::extract::file::Plain;
use crate::extract::log::{Change, Journal};
use crate::kafka::Offsets;
use crate::report::Status;
use crate::run::ingest::Target;
use crate::run::session::{Attempt, Session};
use crate::time::{self, TICK, Time};
use crate::warehouse::position::{EVENTS, Position};
use crate::warehouse::{Table, Warehouse, delivered};

/// The cursor of a table that takes events.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stream {
    /// The source's table, once one has been picked.
    events_of: Option<String>,
    /// Each partition's last commit. Files are one partition.
    ticks: BTreeMap<i32, Tick>,
    rank: Option<Rank>,
    pub(super) topic: String,
    pub(super) offsets: Offsets,
    /// The partitions that have had no message from the time under `start` on.
    pub(super) seeking: BTreeSet<i32>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Tick {
    /// On the rising clock.
    at: Time,
    /// As the source gave it.
    stamped: Time,
    transaction: Option<u64>,
}

pub(super) fn known(Target { plan, stored, .. }: &Target) -> Known<'_> {
    let columns = stored.iter().flat_map(|table| &table.columns);
    Known { plan, stored: columns.map(|column| (column.name.clone(), column.column_type)).collect() }
}

/// `at` dates the events that have no time.
pub(in crate::run) fn load_file(
    session: &Session,
    mut target: Target,
    (file, format, at): (&Plain, Format, Time),
    attempt: &mut Attempt,
) -> Result<()> {
    let mut stream = Stream::read(session.warehouse, &target)?;
    let table = target.plan.settings.events_of.as_deref().or(stream.events_of.as_deref());
    let Found { events: mut found, mut warnings, decimal } = events::read_file(file, format, &known(&target), table)?;
    if format == Format::Binlog {
        stream.events_of = table.map(Into::into);
    }
    target.plan.decimal = target.plan.decimal.or(decimal);
    let is_undated = |event: &&mut Event| {
        event.at.is_none() && (format == Format::Connect || (format == Format::SqlserverCdc && event.rank.is_some()))
    };
    let undated = found.iter_mut().filter(is_undated).map(|event| event.at = Some(at)).count();
    if undated > 0 && format == Format::SqlserverCdc {
        let (new, _) = undelivered(session.warehouse, target.stored.as_ref(), found.clone())?;
        if new.iter().any(|event| event.rank.is_some() && event.rank <= stream.rank) {
            return Err(Error::refused(format!(
                "{} reaches back before changes that are loaded, and has no times to place them by",
                file.label
            ))
            .with_hint("export tran_end_time from cdc.lsn_time_mapping with it, or only the later LSNs"));
        }
        warnings.push(format!(
            "{} has no tran_end_time, so its commits are dated from {} on",
            file.label,
            time::display(at)
        ));
    }
    stream.store(session, &mut target, (found, true), None, attempt)?;
    attempt.report.warnings.extend(warnings);
    Ok(())
}

impl Stream {
    pub(super) fn read(warehouse: &Warehouse, target: &Target) -> Result<Self> {
        let position =
            Position::<Self>::read(warehouse, &target.plan.table)?.filter(|position| position.origin == EVENTS);
        let stream = position.map(|position| position.cursor).unwrap_or_default();
        // After an undo, the last commit that was stored may be no more.
        let undone = target.stored.as_ref().is_none_or(|table| table.undoable_run.is_none());
        Ok(if undone { Self { ticks: BTreeMap::new(), rank: None, ..stream } } else { stream })
    }

    pub(super) fn save(&self, warehouse: &Warehouse, table: &str) -> Result<()> {
        let (last_load, current_load) =
            (self.ticks.values().map(|tick| tick.at).max().unwrap_or_default(), time::now());
        Position { last_load, current_load, held_by: None, origin: EVENTS.into(), cursor: self.clone() }
            .save(warehouse, table)
    }

    /// `may_be_late` is false where the events are known to follow the stored ones.
    pub(super) fn store(
        &mut self,
        session: &Session,
        target: &mut Target,
        (events, may_be_late): (Vec<Event>, bool),
        series: Option<&Series>,
        attempt: &mut Attempt,
    ) -> Result<Option<Series>> {
        let (warehouse, label) = (session.warehouse, attempt.report.input.clone());
        let mut warnings = Vec::new();
        let events = self.pick(events, target, &label, &mut warnings)?;
        let (events, repeats) = undelivered(warehouse, target.stored.as_ref(), events)?;
        let mut journal = Journal::default();
        if let Some((first, table)) = events.iter().find(|event| event.at.is_some()).zip(target.stored.as_ref())
            && may_be_late
            && self.is_late(first, table)
        {
            refuse_if_relied_on(warehouse, table, first, &label)?;
            let whole_seconds = events.iter().filter_map(|event| event.at).all(|at| at.timestamp_subsec_micros() == 0);
            journal.late_by_unit = Some(if whole_seconds { "second" } else { "millisecond" });
        }
        let marks = events.iter().filter(|event| !event.changes.iter().any(Change::is_bad)).filter_map(|event| {
            Some((event.at?, event.identity?, event.changes.iter().any(Change::relies_on_the_past)))
        });
        let marks = marks.collect_vec();
        self.date(events, &mut journal, &label, &mut warnings);
        if target.stored.as_ref().is_none_or(|table| table.newest.is_none()) && !journal.has_rows() {
            journal.first_fault(&label).map_or(Ok(()), Err)?;
            (attempt.report.run, attempt.report.status, attempt.report.warnings) = (0, Status::Skipped, warnings);
            attempt.report.warnings.push(format!("{label} has no row of {}", target.plan.table));
            return Ok(None);
        }
        attempt.passed_over = repeats;
        let series = batch::store(session, target, (&journal, &[]), series, attempt)?;
        attempt.report.warnings.extend(warnings);
        let table = Table::named(warehouse, &target.plan.table)?;
        delivered::record(warehouse, &table, attempt.report.run, &marks)?;
        self.save(warehouse, &table.name).map(|()| series)
    }

    /// The events of the table that is named, else of the one with this table's name, else of the only one.
    fn pick(
        &mut self,
        mut events: Vec<Event>,
        target: &Target,
        label: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Event>> {
        let has_rows = |event: &&Event| {
            event.table.is_some() && event.changes.iter().any(|change| !matches!(change, Change::Doubt { .. }))
        };
        let tables = events.iter().filter(has_rows).unique_by(|event| &event.table).collect_vec();
        let given = target.plan.settings.events_of.as_ref().or(self.events_of.as_ref());
        let named =
            tables.iter().filter(|event| event.is_of(given.unwrap_or(&target.plan.table))).copied().collect_vec();
        let names = |events: &[&Event]| {
            events.iter().filter_map(|event| event.table.as_deref()).map(|name| name.trim_start_matches('.')).join(", ")
        };
        let picked = match (&named[..], &tables[..], given) {
            ([only], ..) | ([], [only], None) => only.table.clone(),
            ([], [], _) => given.cloned(),
            ([], _, Some(given)) => {
                warnings.push(format!("{label} has no event of {given}, only of {}", names(&tables)));
                Some(given.clone())
            }
            _ => {
                return Err(Error::usage(format!("{label} has events of several tables: {}", names(&tables)))
                    .with_hint("name one with --events-of (events_of = \"...\")"));
            }
        };
        let is_found = !named.is_empty();
        events.retain(|event| picked.as_ref().is_none_or(|picked| event.is_of(picked)));
        if target.plan.settings.events_of.is_none() || is_found {
            self.events_of = picked;
        }
        Ok(events)
    }

    /// A commit can be stamped before the one that it follows, so the log's own order is asked too.
    fn is_late(&self, first: &Event, table: &Table) -> bool {
        let Some(last) = self.ticks.values().map(|tick| tick.stamped).max() else { return first.at <= table.newest };
        match first.rank.zip(self.rank) {
            Some((own, highest)) if own.exact && first.at <= Some(last) => own < highest,
            Some((own, highest)) => own < highest && first.at < Some(last),
            None => first.at < Some(last),
        }
    }

    /// Puts each commit on the rising clock of its partitions. Late ones have a clock of their own.
    fn date(&mut self, events: Vec<Event>, journal: &mut Journal, label: &str, warnings: &mut Vec<String>) {
        let mut own = BTreeMap::new();
        let ticks = if journal.late_by_unit.is_some() { &mut own } else { &mut self.ticks };
        let (mut clock, mut doubts) = (Time::MIN_UTC, Vec::new());
        let mut events = events.into_iter().peekable();
        while let Some(first) = events.next() {
            let transaction = first.transaction;
            let rest = events.peeking_take_while(|next| transaction.is_some() && next.transaction == transaction);
            let commit = [first].into_iter().chain(rest).collect_vec();
            let partitions = commit.iter().map(|event| event.place.partition()).unique().collect_vec();
            let before = partitions.iter().filter_map(|partition| ticks.get(partition));
            let stamped = commit.iter().filter_map(|event| event.at).max();
            let is_begun = |tick: &&Tick| {
                transaction.is_some() && tick.transaction == transaction && Some(tick.stamped) == stamped
            };
            let earliest =
                before.map(|tick| if is_begun(&tick) { tick.at } else { tick.at + TICK }).fold(clock + TICK, Time::max);
            let at = stamped.map_or(clock, |stamped| stamped.max(earliest));
            if let Some(stamped) = stamped {
                ticks.extend(partitions.iter().map(|partition| (*partition, Tick { at, stamped, transaction })));
                clock = at;
            }
            for Event { place, rank, changes, .. } in commit {
                self.rank = if rank > self.rank { rank } else { self.rank };
                for change in changes {
                    match change {
                        Change::Doubt { why, .. } => doubts.push((place, why)),
                        change if stamped.is_some() || change.is_bad() => journal.push(at, place, change),
                        _ => journal.push(
                            at,
                            place,
                            Change::bad(
                                "the event has no time, or one out of range",
                                "have the connector include it, in its usual unit",
                            ),
                        ),
                    }
                }
            }
        }
        warnings.extend(doubts.first().map(|(place, why)| {
            let count = counted(doubts.len() as u64, "such statement");
            format!("{label}, {place}: {why}. If that changed rows, load a snapshot ({count} in all)")
        }));
        for (partition, tick) in own {
            let known = self.ticks.entry(partition).or_insert(tick);
            *known = if tick.at > known.at { tick } else { *known };
        }
    }
}

/// Also returns how many changes were delivered before.
fn undelivered(warehouse: &Warehouse, table: Option<&Table>, mut events: Vec<Event>) -> Result<(Vec<Event>, u64)> {
    let marks = events.iter().filter_map(|event| event.at.zip(event.identity)).collect_vec();
    let mut seen = table.map_or_else(|| Ok(HashSet::new()), |table| delivered::among(warehouse, table, &marks))?;
    let repeats = events.extract_if(.., |event| event.at.zip(event.identity).is_some_and(|mark| !seen.insert(mark)));
    let repeats = repeats.map(|event| event.changes.len() as u64).sum();
    Ok((events, repeats))
}

fn refuse_if_relied_on(warehouse: &Warehouse, table: &Table, first: &Event, label: &str) -> Result<()> {
    let Some(run) = first.at.map(|at| delivered::relying_since(warehouse, table, at)).transpose()?.flatten() else {
        return Ok(());
    };
    Err(Error::refused(format!(
        "{label} comes late, and run {run} has a truncate or an unchanged value that needed it first"
    ))
    .with_hint(format!("undo run {run}, and load the events in the log's order")))
}
