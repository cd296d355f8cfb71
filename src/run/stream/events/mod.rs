//! Change events from a file or a topic: picks the table's, drops those delivered before, and dates the rest.

mod clock;
mod file;
mod keys;
mod order;
mod overlaps;
mod reliance;
mod repeats;

use std::collections::{BTreeMap, BTreeSet};

use annals_connectors::kafka::Offsets;
use annals_core::change::Change;
use annals_core::change::event::{Event, Known, SourceOrder, text_digest};
use annals_core::change::journal::Journal;
use annals_core::error::{Error, Result};
use annals_core::input::links::Lateness;
use annals_core::report::Status;
use annals_core::time;
use annals_history::catalog::checkpoints::{Checkpoint, EVENTS};
use annals_history::catalog::delivered;
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::clock::Clock;
use self::keys::Keys;
use super::batch::{self, Series};
use super::topic::Witness;
use crate::run::ingest::Target;
use crate::run::session::{Attempt, Session};

pub(super) use self::clock::LONGEST_TRANSACTION;
pub(crate) use self::file::load_file;

/// The cursor of a table that takes events.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stream {
    /// The source's table, once one has been picked.
    events_of: Option<String>,
    ticks: Clock,
    #[serde(rename = "rank")]
    source_order: Option<SourceOrder>,
    /// Digests of the cautions that are given only once.
    warned: BTreeSet<u64>,
    pub(super) topic: String,
    pub(super) cluster: Option<String>,
    pub(super) offsets: Offsets,
    pub(super) witnesses: BTreeMap<i32, Witness>,
    /// The partitions that have had no message from the time under `start` on.
    pub(super) seeking: BTreeSet<i32>,
    /// Set while a topic is first read, and its events may be older than what the table holds.
    pub(super) catching_up: Option<CatchUp>,
}

/// Late events follow each other on a clock of their own, through as many batches as they take.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct CatchUp {
    ticks: Clock,
    first_run: Option<i64>,
}

/// Where events come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Channel {
    /// It may be older than what is stored, and may have one partition after another.
    File,
    /// Its events are in order, and follow the stored ones unless it is catching up.
    Topic,
}

pub(super) fn known(Target { plan, stored, .. }: &Target) -> Known<'_> {
    let columns = stored.iter().flat_map(|table| &table.columns);
    Known { plan, stored: columns.map(|column| (column.name.clone(), column.column_type)).collect() }
}

impl Stream {
    pub(super) fn read(warehouse: &Warehouse, target: &Target) -> Result<Self> {
        let position =
            Checkpoint::<Self>::read(warehouse, &target.plan.table)?.filter(|position| position.origin == EVENTS);
        let stream = position.map(|position| position.cursor).unwrap_or_default();
        // After an undo, the last commit that was stored may be no more.
        let undone = target.stored.as_ref().is_none_or(|table| table.undoable_run.is_none());
        Ok(if undone {
            Self { ticks: Clock::default(), source_order: None, warned: BTreeSet::new(), ..stream }
        } else {
            stream
        })
    }

    pub(super) fn save(&self, warehouse: &Warehouse, table: &str) -> Result<()> {
        let (last_load, current_load) = (self.ticks.newest().unwrap_or_default(), time::now());
        Checkpoint { last_load, current_load, held_by: None, origin: EVENTS.into(), cursor: self.clone() }
            .save(warehouse, table)
    }

    /// The caller saves the cursor.
    pub(super) fn store(
        &mut self,
        session: &Session,
        target: &mut Target,
        (events, channel): (Vec<Event>, Channel),
        series: Option<&Series>,
        attempt: &mut Attempt,
    ) -> Result<Option<Series>> {
        let (warehouse, label, mut warnings) = (session.warehouse, attempt.report.input.clone(), Vec::new());
        let mut events = self.pick(events, target, &label, &mut warnings)?;
        let (keys, stored) = (Keys::new(&target.plan), target.stored.as_ref());
        warnings.extend(self.cautions(&mut events).map(|caution| format!("{label}: {caution}")));
        let mut catch_up = if channel == Channel::File { Some(CatchUp::default()) } else { self.catching_up.clone() };
        let (mut events, repeats) = repeats::drop(warehouse, stored, (events, &keys), &self.ticks, catch_up.is_none())?;
        if channel == Channel::File {
            events = order::as_logged(events, &keys);
        }
        order::put_old_keys_first(&mut events, &keys);

        let mut journal = Journal::default();
        if let Some(first) = events.iter().find(|event| event.at.is_some()) {
            catch_up.take_if(|_| stored.is_none_or(|table| !self.is_late(first, table)));
            if let Some((catch_up, table)) = catch_up.as_mut().zip(stored) {
                let first_run = *catch_up.first_run.get_or_insert(attempt.report.run);
                reliance::refuse_if_relied_on(warehouse, table, (&events, &keys), first_run, &label)?;
                let whole_seconds =
                    events.iter().filter_map(|event| event.at).all(|at| at.timestamp_subsec_micros() == 0);
                journal.lateness =
                    Some(Lateness { unit: if whole_seconds { "second" } else { "millisecond" }, first_run });
            }
        }
        let mut marks = reliance::marks(&events, &keys);
        marks.extend(overlaps::resolve(warehouse, stored, (&mut events, &keys), &self.ticks)?);
        for source_order in events.iter().map(|event| event.source_order) {
            self.source_order = if source_order > self.source_order { source_order } else { self.source_order };
        }
        let ticks = catch_up.as_mut().map_or(&mut self.ticks, |catch_up| &mut catch_up.ticks);
        warnings.extend(ticks.date(events, &mut journal).map(|warning| format!("{label}, {warning}")));
        catch_up.iter().for_each(|catch_up| self.ticks.advance_to(&catch_up.ticks));
        if channel == Channel::Topic {
            self.catching_up = catch_up;
        }

        if stored.is_none_or(|table| table.newest.is_none()) && !journal.has_rows() {
            journal.first_fault(&label).map_or(Ok(()), Err)?;
            (attempt.report.run, attempt.report.status, attempt.report.warnings) = (0, Status::Skipped, warnings);
            attempt.report.warnings.push(format!("{label} has no row of {}", target.plan.table));
            return Ok(None);
        }
        attempt.passed_over = repeats;
        let series = batch::store(session, target, (&journal, &[]), series, attempt)?;
        attempt.report.warnings.extend(warnings);
        let table = Table::named(warehouse, &target.plan.table)?;
        delivered::record(warehouse, &table, attempt.report.run, &marks).map(|()| series)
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
            event.table.is_some() && event.changes.iter().any(|change| !matches!(change, Change::NeedsSnapshot { .. }))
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

    /// One warning for each risk that the events show.
    fn cautions(&mut self, events: &mut [Event]) -> impl Iterator<Item = String> + use<> {
        let all = events.iter_mut().flat_map(|event| std::mem::take(&mut event.cautions)).unique();
        let due = all.filter(|caution| {
            !caution.risk.is_told_once()
                || self.warned.insert(text_digest(&format!("{:?} {}", caution.risk, caution.subject)))
        });
        let by_risk = due.into_group_map_by(|caution| caution.risk).into_iter();
        by_risk
            .map(|(risk, cautions)| risk.warning(&cautions.iter().map(|caution| &caution.subject).join(", ")))
            .sorted()
    }

    /// A commit can be timestamped before the one that it follows, so the log's own order is asked too.
    fn is_late(&self, first: &Event, table: &Table) -> bool {
        let Some(last) = self.ticks.last_timestamp() else { return first.at <= table.newest };
        match first.source_order.zip(self.source_order) {
            Some((own, highest)) if own.exact && highest.exact && first.at <= Some(last) => own.order < highest.order,
            Some((own, highest)) if own.exact == highest.exact => own.order < highest.order && first.at < Some(last),
            _ => first.at < Some(last),
        }
    }
}
