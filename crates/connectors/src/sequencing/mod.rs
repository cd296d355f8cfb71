//! Change events from a file or a topic: picks the table's, drops those delivered before, and dates the rest.

mod clock;
pub(crate) mod keys;
mod order;
mod overlaps;
mod reliance;
pub(crate) mod repeats;

use std::collections::{BTreeMap, BTreeSet};

use annals_core::change::Change;
use annals_core::change::event::{Event, Known, SourceOrder, text_digest};
use annals_core::change::journal::Journal;
use annals_core::error::{Error, Result};
use annals_core::input::links::Lateness;
use annals_core::source::catalog::{StoredTable, TableState};
use annals_core::source::checkpoint::{Checkpoint, EVENTS, parse_checkpoint};
use annals_core::source::run::{ChangeBatch, OpenRun, Run};
use annals_core::time;
use annals_core::value::time::Time;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::clock::Clock;
use self::keys::Keys;

pub(crate) use self::clock::LONGEST_TRANSACTION;

/// The cursor of a table that takes events.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stream {
    /// The source's table, once one has been picked.
    pub(crate) events_of: Option<String>,
    ticks: Clock,
    #[serde(rename = "rank")]
    pub(crate) source_order: Option<SourceOrder>,
    /// Digests of the cautions that are given only once.
    warned: BTreeSet<u64>,
    pub(crate) topic: String,
    pub(crate) cluster: Option<String>,
    pub(crate) offsets: BTreeMap<i32, i64>,
    pub(crate) witnesses: BTreeMap<i32, Witness>,
    /// The partitions that have had no message from the time under `start` on.
    pub(crate) seeking: BTreeSet<i32>,
    /// Set while a topic is first read, and its events may be older than what the table holds.
    pub(crate) catching_up: Option<CatchUp>,
}

/// The last message that was read of a topic's partition.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Witness {
    pub(crate) offset: i64,
    pub(crate) at: Option<Time>,
    pub(crate) digest: u64,
    /// As `Decoder::decode` has left it.
    pub(crate) deleted: Option<u64>,
}

/// Late events follow each other on a clock of their own, through as many batches as they take.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CatchUp {
    ticks: Clock,
    first_run: Option<i64>,
}

/// Where events come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    /// It may be older than what is stored, and may have one partition after another.
    File,
    /// Its events are in order, and follow the stored ones unless it is catching up.
    Topic,
}

pub(crate) fn known(TableState { plan, stored }: &TableState) -> Known<'_> {
    Known { plan, stored: stored.iter().flat_map(|table| table.columns.clone()).collect() }
}

impl Stream {
    pub(crate) fn of(checkpoint: Option<Checkpoint>, table: &TableState) -> Result<Self> {
        let checkpoint = parse_checkpoint::<Self>(checkpoint.filter(|checkpoint| checkpoint.origin == EVENTS))?;
        let stream = checkpoint.map(|checkpoint| checkpoint.cursor).unwrap_or_default();
        // After an undo, the last commit that was stored may be no more.
        let undone = table.stored.as_ref().is_none_or(|table| table.last_run.is_none());
        Ok(if undone {
            Self { ticks: Clock::default(), source_order: None, warned: BTreeSet::new(), ..stream }
        } else {
            stream
        })
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint<Self> {
        let (last_load, current_load) = (self.ticks.newest().unwrap_or_default(), time::now());
        Checkpoint { last_load, current_load, held_by: None, origin: EVENTS.into(), cursor: self.clone() }
    }

    /// Gives the run those of the events that are new. The caller returns the checkpoint.
    pub(crate) fn store(
        &mut self,
        run: &mut dyn Run,
        events: Vec<Event>,
        channel: Channel,
        open_run: Option<&OpenRun>,
    ) -> Result<Option<OpenRun>> {
        let (target, label, number, mut warnings) =
            (&run.table()?, run.report().input.clone(), run.report().run, Vec::new());
        let catalog = run.catalog();
        let mut events = self.pick(events, target, &label, &mut warnings)?;
        let (keys, stored) = (Keys::new(&target.plan), target.stored.as_ref());
        warnings.extend(self.cautions(&mut events).map(|caution| format!("{label}: {caution}")));
        let mut catch_up = if channel == Channel::File { Some(CatchUp::default()) } else { self.catching_up.clone() };
        let (mut events, repeats) =
            repeats::without_repeats(catalog, stored, events, &keys, &self.ticks, catch_up.is_none())?;
        if channel == Channel::File {
            events = order::as_logged(events, &keys);
        }
        order::put_old_keys_first(&mut events, &keys);

        let mut journal = Journal::default();
        if let Some(first) = events.iter().find(|event| event.at.is_some()) {
            catch_up.take_if(|_| stored.is_none_or(|table| !self.is_late(first, table)));
            if let Some((catch_up, table)) = catch_up.as_mut().zip(stored) {
                let first_run = *catch_up.first_run.get_or_insert(number);
                reliance::refuse_if_relied_on(catalog, table, &events, &keys, first_run, &label)?;
                let whole_seconds =
                    events.iter().filter_map(|event| event.at).all(|at| at.timestamp_subsec_micros() == 0);
                journal.lateness =
                    Some(Lateness { unit: if whole_seconds { "second" } else { "millisecond" }, first_run });
            }
        }
        let mut marks = reliance::marks(&events, &keys);
        marks.extend(overlaps::resolve(catalog, stored, &mut events, &keys, &self.ticks)?);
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
            journal.first_fault(&label, &target.plan).map_or(Ok(()), Err)?;
            run.skip(0);
            warnings.push(format!("{label} has no row of {}", target.plan.table));
            run.report().warnings = warnings;
            return Ok(None);
        }
        let open_run = run.apply_changes(&ChangeBatch { journal: &journal, source_columns: &[], open_run, repeats })?;
        run.report().warnings.extend(warnings);
        run.record_events(&marks).map(|()| open_run)
    }

    /// The events of the table that is named, else of the one with this table's name, else of the only one.
    fn pick(
        &mut self,
        mut events: Vec<Event>,
        target: &TableState,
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
    fn is_late(&self, first: &Event, table: &StoredTable) -> bool {
        let Some(last) = self.ticks.last_timestamp() else { return first.at <= table.newest };
        match first.source_order.zip(self.source_order) {
            Some((own, highest)) if own.exact && highest.exact && first.at <= Some(last) => own.order < highest.order,
            Some((own, highest)) if own.exact == highest.exact => own.order < highest.order && first.at < Some(last),
            _ => first.at < Some(last),
        }
    }
}
