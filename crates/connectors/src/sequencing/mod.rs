//! Change events from a file or a topic: picks the table's, drops those delivered before, and dates the rest.
//!
//! A file may be larger than memory. So each step is a pass over a spool, and keeps little of each event.

mod clock;
mod key_changes;
mod keys;
mod order;
mod overlaps;
mod pruned;
mod reliance;
mod repeats;
mod twins;

use std::collections::{BTreeMap, BTreeSet};

use annals_core::change::Change;
use annals_core::change::caution::Caution;
use annals_core::change::event::{Event, Known, SourceOrder, text_digest};
use annals_core::change::journal::Journal;
use annals_core::error::{Error, Result};
use annals_core::input::links::Lateness;
use annals_core::source::catalog::{Catalog, StoredTable, TableState};
use annals_core::source::checkpoint::{Checkpoint, EVENTS, parse_checkpoint};
use annals_core::source::run::{ChangeBatch, OpenRun, Run};
use annals_core::spool::Spool;
use annals_core::time;
use annals_core::value::time::Time;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::clock::Clock;
use self::keys::Keys;
use self::repeats::Repeats;

pub(crate) use self::clock::LONGEST_TRANSACTION;

type Events = Spool<Event>;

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

/// What is to be known of events before the first is dated.
#[derive(Default)]
struct Outline {
    /// The time and the source order of the first that has a time.
    first: Option<(Time, Option<SourceOrder>)>,
    earliest: Option<Time>,
    has_fractions_of_seconds: bool,
    highest: Option<SourceOrder>,
}

impl Outline {
    fn of(events: &Events) -> Result<Self> {
        let mut outline = Self::default();
        events.scan(|_, &Event { at, source_order, .. }| {
            outline.first = outline.first.or(at.map(|at| (at, source_order)));
            outline.earliest = outline.earliest.into_iter().chain(at).min();
            outline.has_fractions_of_seconds |= at.is_some_and(|at| at.timestamp_subsec_micros() != 0);
            outline.highest = higher(outline.highest, source_order);
        })?;
        Ok(outline)
    }
}

fn higher(known: Option<SourceOrder>, other: Option<SourceOrder>) -> Option<SourceOrder> {
    if other > known { other } else { known }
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
        events: Events,
        channel: Channel,
        open_run: Option<&OpenRun>,
    ) -> Result<Option<OpenRun>> {
        let (target, label, number, mut warnings) =
            (&run.table()?, run.report().input.clone(), run.report().run, Vec::new());
        let catalog = run.catalog();
        let (events, cautions) = self.pick(events, target, &label, &mut warnings)?;
        let (keys, stored) = (Keys::new(&target.plan), target.stored.as_ref());
        warnings.extend(self.cautions(cautions).map(|caution| format!("{label}: {caution}")));
        let mut catch_up = if channel == Channel::File { Some(CatchUp::default()) } else { self.catching_up.clone() };
        let repeats = Repeats { catalog, target, keys: &keys, stream: self, follows: catch_up.is_none() };
        let (mut events, repeats, warning) = repeats.drop_from(events)?;
        warnings.extend(warning.map(|warning| format!("{label}: {warning}")));
        if channel == Channel::File {
            events = order::as_logged(events, &keys)?;
        }
        let events = key_changes::with_old_keys_first(events, &keys)?;

        let (mut journal, outline) = (Journal::default(), Outline::of(&events)?);
        if let Some((first, earliest)) = outline.first.zip(outline.earliest) {
            catch_up.take_if(|_| stored.is_none_or(|table| !self.is_late(first, table)));
            if let Some((catch_up, table)) = catch_up.as_mut().zip(stored) {
                let first_run = *catch_up.first_run.get_or_insert(number);
                let relying = catalog.relying_since(table, earliest, first_run)?;
                reliance::refuse_if_relied_on(&relying, &events, &keys, &label)?;
                let unit = if outline.has_fractions_of_seconds { "millisecond" } else { "second" };
                journal.lateness = Some(Lateness { unit, first_run });
            }
        }
        let mut marks = reliance::marks(&events, &keys)?;
        let events = overlaps::resolve(catalog, stored, events, &keys, &self.ticks, &mut marks)?;
        self.source_order = higher(self.source_order, outline.highest);
        let ticks = catch_up.as_mut().map_or(&mut self.ticks, |catch_up| &mut catch_up.ticks);
        warnings.extend(ticks.date(events, &mut journal)?.map(|warning| format!("{label}, {warning}")));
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

    /// Whether a file has new events from before a position that is stored.
    pub(crate) fn reaches_back(&self, catalog: &dyn Catalog, target: &TableState, events: &Events) -> Result<bool> {
        let (mut copy, mut reaches_back) = (Events::default(), false);
        events.scan(|_, event| copy.push(event.clone()))?;
        let stream = &Self { ticks: Clock::default(), ..self.clone() };
        let repeats = Repeats { catalog, target, keys: &Keys::new(&target.plan), stream, follows: false };
        repeats.drop_from(copy)?.0.scan(|_, event| {
            reaches_back |=
                event.source_order.zip(self.source_order).is_some_and(|(own, last)| own.order <= last.order);
        })?;
        Ok(reaches_back)
    }

    /// The events of the table that is named, else of the one with this table's name, else of the only one. It takes
    /// their cautions out of them.
    fn pick(
        &mut self,
        events: Events,
        target: &TableState,
        label: &str,
        warnings: &mut Vec<String>,
    ) -> Result<(Events, IndexSet<Caution>)> {
        let mut tables = IndexMap::new();
        events.scan(|_, event| {
            let has_rows = event.changes.iter().any(|change| !matches!(change, Change::NeedsSnapshot { .. }));
            if event.table.is_some() && has_rows && !tables.contains_key(&event.table) {
                tables.insert(event.table.clone(), Event { table: event.table.clone(), ..Event::of(vec![]) });
            }
        })?;
        let tables = tables.values().collect_vec();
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
        let mut cautions = IndexSet::new();
        let events = events.rewrite(|_, mut event| {
            picked.as_ref().is_none_or(|picked| event.is_of(picked)).then(|| {
                cautions.extend(std::mem::take(&mut event.cautions));
                Event { table: None, ..event }
            })
        })?;
        if target.plan.settings.events_of.is_none() || is_found {
            self.events_of = picked;
        }
        Ok((events, cautions))
    }

    /// One warning for each risk that the events show.
    fn cautions(&mut self, all: IndexSet<Caution>) -> impl Iterator<Item = String> + use<> {
        let due = all.into_iter().filter(|caution| {
            !caution.risk.is_told_once()
                || self.warned.insert(text_digest(&format!("{:?} {}", caution.risk, caution.subject)))
        });
        let by_risk = due.into_group_map_by(|caution| caution.risk).into_iter();
        by_risk
            .map(|(risk, cautions)| risk.warning(&cautions.iter().map(|caution| &caution.subject).join(", ")))
            .sorted()
    }

    /// A commit can be timestamped before the one that it follows, so the log's own order is asked too.
    fn is_late(&self, (at, source_order): (Time, Option<SourceOrder>), table: &StoredTable) -> bool {
        let Some(last) = self.ticks.last_timestamp() else { return Some(at) <= table.newest };
        match source_order.zip(self.source_order) {
            Some((own, highest)) if own.exact && highest.exact && at <= last => own.order < highest.order,
            Some((own, highest)) if own.exact == highest.exact => own.order < highest.order && at < last,
            _ => at < last,
        }
    }
}
