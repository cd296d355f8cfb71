//! The events of a MySQL or MariaDB binlog, gathered into commits.

pub(crate) mod file;
mod rows;
mod statement;
mod table_map;

use std::collections::{BTreeSet, HashMap};

use annals_core::change::Change;
use annals_core::config::Plan;
use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::spool::Spool;
use annals_core::time;
use annals_core::value::time::Time;
use mysql_common::binlog::events::{Event, EventData, GtidEvent};

use self::rows::RowImages;
use self::statement::Statement;
use self::table_map::TableMap;
use super::values::bytes::{Bytes, inflate};
use crate::sql::log::Commit;

/// The server makes up an event with this flag, and it is in no file.
const ARTIFICIAL: u16 = 0x20;
const IGNORABLE: u16 = 0x80;
const FORMAT_DESCRIPTION: u8 = 15;
/// MariaDB's mark of a statement that no commit follows.
const STANDALONE: u8 = 1;

pub(crate) struct Wanted<'a> {
    pub schema: Option<&'a str>,
    pub name: &'a str,
    pub plan: &'a Plan,
    /// Columns' types, where they are known. MariaDB logs a `uuid` or an address as mere bytes.
    pub declared: HashMap<String, String>,
    /// The user may read no other columns than those.
    pub only_declared: bool,
    /// The schemas in which any write that is logged as a statement may have reached it.
    pub written_from: &'a [String],
    /// Its server is at hand, so a snapshot can stand in for a row that cannot be decoded.
    pub can_be_read_whole: bool,
}

impl<'a> Wanted<'a> {
    pub(crate) fn new(schema: Option<&'a str>, name: &'a str, plan: &'a Plan) -> Self {
        let (declared, only_declared, written_from, can_be_read_whole) = Default::default();
        Self { schema, name, plan, declared, only_declared, written_from, can_be_read_whole }
    }

    fn is(&self, schema: &str, name: &str) -> bool {
        self.name == name && self.schema.is_none_or(|own| own == schema)
    }
}

type Changes = Spool<(usize, Change)>;
type Maps = Vec<(usize, Result<TableMap, Change>)>;

/// The XA transactions that are prepared and not decided, by id.
pub(crate) type Prepared = HashMap<String, Changes>;

/// The number in a name such as `binlog.000012`.
pub(crate) fn file_number(name: &str) -> Option<u32> {
    name.rsplit_once('.')?.1.parse().ok()
}

#[derive(Default)]
struct Group {
    /// A commit will end it, where otherwise its one statement does.
    is_transaction: bool,
    /// MySQL gives it in microseconds. Otherwise it is the last event's second.
    committed_at: Option<Time>,
    changes: Changes,
    savepoints: Vec<(String, usize)>,
    xa_id: String,
    /// The statement whose row events follow, and the wanted tables that have been told of it.
    statement: Option<(Change, Vec<usize>)>,
}

pub(crate) struct Decoder<'a> {
    wanted: &'a [Wanted<'a>],
    prepared: &'a mut Prepared,
    file: u32,
    offset: u64,
    /// The last place that was between two transactions.
    settled: LogPosition,
    /// The events before this are only counted.
    skips_to: LogPosition,
    group: Option<Group>,
    /// By table id: the event, and what it says for each wanted table that it is of.
    maps: HashMap<u64, (Vec<u8>, Maps)>,
    /// Known once the format's description has come.
    mariadb: Option<bool>,
    /// The databases in which a wanted table was met.
    schemas: BTreeSet<String>,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(wanted: &'a [Wanted], file: u32, offset: u64, prepared: &'a mut Prepared) -> Self {
        let (settled, (maps, schemas)) = (LogPosition::Binlog(file, offset), Default::default());
        Self { wanted, prepared, file, offset, settled, skips_to: settled, group: None, maps, mariadb: None, schemas }
    }

    /// Passes over the events before a place that is between two transactions.
    pub(crate) fn skipping_to(self, log_position: LogPosition) -> Self {
        Self { settled: log_position, skips_to: log_position, ..self }
    }

    pub(crate) fn settled(&self) -> LogPosition {
        self.settled
    }

    /// Returns the commit that the event completes, if any.
    pub(crate) fn decode(&mut self, event: &Event) -> Result<Option<Commit>> {
        let (header, log_position) = (event.header(), LogPosition::Binlog(self.file, self.offset));
        // An offset has 32 bits, and one transaction can take a file past that.
        let step = header.log_pos().wrapping_sub(self.offset as u32);
        if header.log_pos() != 0 && header.flags_raw() & ARTIFICIAL == 0 && step.cast_signed() > 0 {
            self.offset += u64::from(step);
        }
        if log_position < self.skips_to && header.event_type_raw() != FORMAT_DESCRIPTION {
            return Ok(None);
        }
        self.note_statement(event, log_position);
        let ended = self.step(event).ok_or_else(|| {
            crate::sql::log::lost(format!(
                "{log_position}: an event of type {} cannot be decoded",
                header.event_type_raw()
            ))
        })?;
        let (start, end) = (self.settled, LogPosition::Binlog(self.file, self.offset));
        let group = self.group.take_if(|_| ended);
        if self.group.is_none() {
            self.settled = end.max(self.skips_to);
        }
        Ok(group.map(|Group { committed_at, changes, .. }| {
            let at = committed_at.unwrap_or_else(|| time::from_micros(i64::from(header.timestamp()) * 1_000_000));
            Commit { id: 0, start, end, at, changes }
        }))
    }

    /// `log_position` is where the event before it ended.
    fn note_statement(&mut self, event: &Event, log_position: LogPosition) {
        let (header, data) = (event.header(), event.data());
        let text = match header.event_type_raw() {
            29 => data.get(1..),
            160 => Some(data),
            // MariaDB leaves an annotation out of the stream, and a hole before the table map that follows it.
            19 if self.mariadb == Some(true)
                && log_position.number() + u64::from(header.event_size()) < self.offset =>
            {
                None
            }
            _ => return,
        };
        let text = text.map(|text| String::from_utf8_lossy(text).into());
        self.group
            .iter_mut()
            .for_each(|group| group.statement = Some((Change::Statement(log_position, text.clone()), vec![])));
    }

    /// Returns whether the event ends its group.
    fn step(&mut self, event: &Event) -> Option<bool> {
        let (kind, data) = (event.header().event_type_raw(), event.data());
        if let Some(rows) = RowImages::of_kind(kind) {
            return self.rows(rows, data).map(|()| false);
        }
        match kind {
            2 | 165 => return self.query(data, kind == 165),
            // LOAD DATA, logged as a statement.
            18 => {
                let EventData::ExecuteLoadQueryEvent(load) = event.read_data().ok()?? else { return None };
                return Some(self.statement(&load.query(), &load.schema()));
            }
            // Before the first description, it only repeats what was asked for, and its checksum cannot be told from the name.
            4 if self.mariadb.is_none() => {}
            4 => {
                let mut input = Bytes(data);
                (self.offset, self.file) = (input.little(8)?, file_number(str::from_utf8(input.0).ok()?)?);
                // A crash can leave a transaction unfinished, which then was rolled back.
                (self.group, self.maps) = Default::default();
            }
            FORMAT_DESCRIPTION => self.mariadb = Some(String::from_utf8_lossy(data.get(2..52)?).contains("MariaDB")),
            16 => return Some(true),
            19 => self.table_map(data)?,
            26 => {
                self.doubt_all("the server logged an incident, and may have lost events");
                return Some(true);
            }
            33 | 34 | 42 => {
                let micros = event.read_event::<GtidEvent>().ok()?.immediate_commit_timestamp().cast_signed();
                self.group =
                    Some(Group { committed_at: (micros > 0).then(|| time::from_micros(micros)), ..Group::default() });
            }
            38 => {
                let (group, one_phase) = (self.group.as_mut()?, *data.first()? != 0);
                if !one_phase {
                    self.prepared.insert(group.xa_id.clone(), std::mem::take(&mut group.changes));
                }
                return Some(true);
            }
            162 => self.group = Some(Group { is_transaction: data.get(12)? & STANDALONE == 0, ..Group::default() }),
            // Bookkeeping, what a statement needs beside its text, and the wrapper of events that follow.
            3 | 5 | 9 | 11 | 13 | 14 | 17 | 27..=29 | 35..=37 | 40 | 41 | 160 | 161 | 163 | 164 => {}
            _ if event.header().flags_raw() & IGNORABLE != 0 => {}
            _ => return None,
        }
        Some(false)
    }

    fn table_map(&mut self, data: &[u8]) -> Option<()> {
        let mut input = Bytes(data);
        let (id, _flags) = (input.little(6)?, input.take(2)?);
        if self.maps.get(&id).is_none_or(|(known, _)| known != input.0) {
            let event = input.0.to_vec();
            let (schema, name) = (input.name()?, input.name()?);
            let wanted = self.wanted.iter().enumerate().filter(|(_, wanted)| wanted.is(schema, name));
            let maps = wanted
                .map(|(index, wanted)| (index, TableMap::read(Bytes(input.0), wanted, self.mariadb == Some(true))));
            let maps: Vec<_> = maps.collect();
            self.schemas.extend(maps.first().map(|_| schema.into()));
            self.maps.insert(id, (event, maps));
        }
        Some(())
    }

    fn rows(&mut self, rows: RowImages, data: &[u8]) -> Option<()> {
        let (Group { changes, statement, .. }, id) = (self.group.as_mut()?, Bytes(data).little(6)?);
        // An event without rows, which only ends a statement, has an id that no table has.
        let maps = self.maps.get(&id).map(|(_, maps)| &maps[..]).or((id & 0xff_ffff == 0xff_ffff).then_some(&[]))?;
        for (index, map) in maps {
            if let Some((statement, told)) = statement.as_mut().filter(|(_, told)| !told.contains(index)) {
                changes.push((*index, statement.clone()));
                told.push(*index);
            }
            match map {
                Ok(map) => changes.extend(rows.decode(data, map).into_iter().map(|change| (*index, change))),
                Err(fault) => changes.push((*index, fault.clone())),
            }
        }
        Some(())
    }

    fn query(&mut self, data: &[u8], compressed: bool) -> Option<bool> {
        let mut input = Bytes(data.get(8..)?);
        let (schema_length, _error, variables) = (input.little(1)?, input.take(2)?, input.little(2)?);
        let (_, schema, _) = (input.take(variables as usize)?, input.take(schema_length as usize)?, input.take(1)?);
        let text = if compressed { inflate(input.0)? } else { input.0.to_vec() };
        Some(self.statement(&String::from_utf8_lossy(&text), &String::from_utf8_lossy(schema)))
    }

    fn statement(&mut self, text: &str, schema: &str) -> bool {
        let group = self.group.get_or_insert_default();
        match Statement::of(text) {
            Statement::Begin => group.is_transaction = true,
            Statement::Commit => return true,
            Statement::Rollback => {
                group.changes.truncate(0);
                return true;
            }
            Statement::Savepoint(name) => group.savepoints.push((name, group.changes.len())),
            Statement::RollbackTo(name) => {
                let kept = group.savepoints.iter().rfind(|(known, _)| *known == name);
                group.changes.truncate(kept.map_or(0, |(_, length)| *length));
            }
            Statement::XaEnd(id) => group.xa_id = id,
            Statement::XaCommit(id) => {
                match self.prepared.remove(&id) {
                    Some(changes) => group.changes = changes,
                    None if !group.xa_id.is_empty() => {}
                    None => self.doubt_all("an XA transaction was committed whose rows are earlier in the binlog"),
                }
                return true;
            }
            Statement::XaRollback(id) => {
                self.prepared.remove(&id);
                group.changes.truncate(0);
                return true;
            }
            Statement::Other(words) => {
                let effects = self.wanted.iter().enumerate();
                group
                    .changes
                    .extend(effects.filter_map(|(index, wanted)| Some((index, words.effect(wanted, schema)?))));
            }
        }
        !group.is_transaction
    }

    fn doubt_all(&mut self, why: &str) {
        let doubts =
            (0..self.wanted.len()).map(|index| (index, Change::NeedsSnapshot { why: why.into(), wrote_rows: true }));
        self.group.get_or_insert_default().changes.extend(doubts);
    }
}

fn cut_off(label: &str, offset: u64) -> Error {
    Error::refused(format!("{label} is cut off or damaged at byte {offset}"))
        .with_hint("copy it again once the server has closed it, which FLUSH BINARY LOGS makes it do")
}
