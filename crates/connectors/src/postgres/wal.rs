//! Postgres's log, peeked at over an ordinary connection. The slot moves only when `release` says so.

use annals_core::change::Change;
use annals_core::change::overlaps::net_effect;
use annals_core::config::Plan;
use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::spool::Spool;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::Postgres;
use super::dialect::PostgresSql;
use super::peek::{NO_TIME_LIMIT, Peeked};
use super::pgoutput::{self, Message};
use super::relation::Relation;
use super::slot::{Slot, explained};
use crate::listed::Listed;
use crate::sql::Database;
use crate::sql::dialect::{Dialect, Triggers};
use crate::sql::log::{Commit, Horizon, Log, Taker, Visible, Watched, lost};
use crate::sql::server::Server;

/// How much WAL the server is asked to decode at once, and how much if it must hold the result in memory.
const STEP_BYTES: u64 = 1 << 30;
const STEP_BYTES_IN_MEMORY: u64 = 64 << 20;

pub(crate) struct Wal {
    postgres: Postgres,
    slot: Slot,
    step_bytes: u64,
    /// `Slot::is_blocked`, once that is known.
    is_blocked: Option<bool>,
}

impl Wal {
    pub(crate) fn connect(url: &str, server: &Server) -> Result<Self> {
        let mut postgres = Postgres::connect(url, server)?;
        let limit = (&mut postgres as &mut dyn Database).one("SHOW temp_file_limit")?;
        let usual = if limit.text(0) == "-1" { STEP_BYTES } else { STEP_BYTES_IN_MEMORY };
        let step_bytes =
            std::env::var("ANNALS_WAL_STEP_BYTES").ok().and_then(|bytes| bytes.parse().ok()).unwrap_or(usual);
        Ok(Self { slot: Slot::of(&mut postgres, server)?, postgres, step_bytes, is_blocked: None })
    }

    /// Where the slot stands.
    fn confirmed(&mut self) -> Result<u64> {
        Ok(self.slot.state(&mut self.postgres)?.ok_or_else(|| self.slot.missing())?.confirmed)
    }
}

fn lsn(text: &str) -> Result<LogPosition> {
    text.parse().map(LogPosition::Lsn).map_err(|_| Error::failed("the source did not tell where its WAL ends"))
}

fn literal(log_position: LogPosition) -> String {
    format!("'{:X}/{:X}'", log_position.number() >> 32, log_position.number() as u32)
}

impl Log for Wal {
    fn database(&mut self) -> &mut dyn Database {
        &mut self.postgres
    }

    fn name(&self) -> &str {
        &self.slot.name
    }

    fn head(&mut self) -> Result<LogPosition> {
        lsn(self.database().one("SELECT pg_current_wal_flush_lsn() - '0/0'")?.text(0))
    }

    fn watch(&mut self, table: &Listed, plan: &Plan) -> Result<Watched> {
        self.slot.watch(&mut self.postgres, table, plan)
    }

    fn gap(&mut self, log_position: LogPosition, _reached: Time) -> Result<Option<Error>> {
        let fault = match self.slot.state(&mut self.postgres)? {
            None => "is gone",
            Some(state) if state.lost => "has lost its WAL, which outgrew max_slot_wal_keep_size",
            Some(state) if LogPosition::Lsn(state.confirmed) > log_position => {
                "has moved past this table's position: it was made anew, or another warehouse reads it too"
            }
            Some(_) if self.head()? < log_position => "is on a server whose WAL ends before this table's position",
            Some(_) if *self.is_blocked.get_or_insert_with(|| self.slot.is_blocked(&mut self.postgres)) => {
                "cannot be read past the time at which its publication was dropped, as a restore does"
            }
            Some(_) => return Ok(None),
        };
        Ok(Some(lost(format!("the replication slot {} {fault}", self.slot.name))))
    }

    fn hold(&mut self, renew: bool) -> Result<()> {
        if renew && self.is_blocked.take() == Some(true) {
            self.postgres.texts(&self.slot.drop_slot()).map_err(explained)?;
        }
        let statements = self.slot.creation(&mut self.postgres)?;
        if !renew && !statements.is_empty() {
            return Err(self.slot.missing());
        }
        statements.iter().try_for_each(|statement| self.postgres.texts(statement).map(drop).map_err(explained))
    }

    /// A peek starts where the slot stands. While another table holds the slot back, steps would only repeat work.
    fn step_end(&mut self, from: LogPosition) -> Result<Option<LogPosition>> {
        let end = from.number().saturating_add(self.step_bytes);
        let is_step =
            end < self.head()?.number() && from.number().saturating_sub(self.confirmed()?) <= 2 * self.step_bytes;
        Ok(is_step.then_some(LogPosition::Lsn(end)))
    }

    fn horizon(&mut self, viewed: &[&Watched]) -> Result<Horizon> {
        let start = self.confirmed()?;
        let database = self.database();
        if !viewed.is_empty() {
            database.begin()?;
            PostgresSql.pin(database, &viewed.iter().map(|watched| &watched.table).collect_vec())?;
        }
        let now = database.one(&format!(
            "SELECT {}, pg_current_wal_flush_lsn() - '0/0', pg_current_wal_insert_lsn() - '0/0', pg_current_snapshot()",
            PostgresSql.now_micros()
        ))?;
        let mut ids = now.text(3).split([':', ',']).skip(1).filter_map(|id| Some(id.parse::<u64>().ok()? as u32));
        let visible = Visible {
            first_unassigned: ids.next().unwrap_or_default(),
            running: ids.collect(),
            until: lsn(now.text(2))?,
        };
        let clock = now.time(0).unwrap_or_default();
        Ok(Horizon { clock, end: lsn(now.text(1))?, kept_from: Some(LogPosition::Lsn(start)), visible: Some(visible) })
    }

    fn read(
        &mut self,
        from: LogPosition,
        horizon: &Horizon,
        tables: &[Watched],
        take: &mut Taker,
    ) -> Result<LogPosition> {
        let peeked = Peeked::fetch(&mut self.postgres, &self.slot.name, &literal(horizon.end)).map_err(explained)?;
        // The peek began wherever the slot stood, and it may have been moved since the horizon.
        if LogPosition::Lsn(self.confirmed()?) > from {
            return Err(lost(format!("another reader has moved the replication slot {}", self.slot.name)));
        }
        let mut decoder = Decoder { tables, from, relations: vec![], open: None };
        for (number, chunk) in peeked.enumerate() {
            let chunk = chunk?;
            let messages = crate::postgres::copy::split(&chunk, 1, number == 0).ok_or_else(damaged)?;
            for commit in decoder.decode(&mut self.postgres, messages.iter().flatten().flatten().copied())? {
                // A commit is logged before it can be seen. If it were stored by then, a snapshot could undo it.
                let (start, end) = (commit.start, commit.end);
                if !horizon.visible.as_ref().is_some_and(|visible| visible.has(&commit)) {
                    return Ok(start);
                }
                if !take(commit)? {
                    return Ok(end);
                }
            }
        }
        Ok(decoder.from.max(horizon.end))
    }

    fn release(&mut self, log_position: LogPosition) -> Result<()> {
        let advance = format!(
            "{NO_TIME_LIMIT}; SELECT pg_replication_slot_advance(slot_name, {0}) FROM pg_replication_slots
             WHERE slot_name = '{1}' AND confirmed_flush_lsn < {0}",
            literal(log_position),
            self.slot.name
        );
        self.postgres.texts(&advance).map(drop).map_err(explained)
    }

    fn backlog(&mut self, log_position: LogPosition) -> Result<(Option<u64>, Option<u64>)> {
        let retained = self.slot.state(&mut self.postgres)?.and_then(|state| state.retained);
        Ok((self.head()?.number().checked_sub(log_position.number()), retained))
    }
}

fn damaged() -> Error {
    lost("the source sent a pgoutput message that cannot be decoded")
}

struct Decoder<'a> {
    tables: &'a [Watched],
    /// The end of the last commit, or where reading starts. The slot may be behind that.
    from: LogPosition,
    /// Each with its table's index. A table's last is its present one.
    relations: Vec<(usize, Relation)>,
    open: Option<Commit>,
}

impl Decoder<'_> {
    /// Returns the commits that the messages complete.
    fn decode<'m>(&mut self, database: &mut Postgres, messages: impl Iterator<Item = &'m [u8]>) -> Result<Vec<Commit>> {
        // `fresh` has the messages' changes, each with the index that its commit has or will have.
        let (mut commits, mut fresh) = (Vec::new(), Vec::new());
        for bytes in messages {
            let at = |error: Error| {
                self.open.as_ref().map_or_else(|| error.clone(), |commit| error.clone().about(commit.start))
            };
            match pgoutput::parse(bytes).ok_or_else(damaged).map_err(at)? {
                Message::Begin { lsn, at, id } => {
                    let start = LogPosition::Lsn(lsn);
                    self.open =
                        (start >= self.from).then_some(Commit { id, start, end: start, at, changes: Spool::default() });
                }
                Message::Commit { end } => {
                    self.from = self.from.max(LogPosition::Lsn(end));
                    commits.extend(self.open.take().map(|commit| Commit { end: LogPosition::Lsn(end), ..commit }));
                }
                Message::Relation(id, attributes) => {
                    for (index, watched) in self.tables.iter().enumerate().filter(|(_, watched)| watched.id == id) {
                        if present(&self.relations, index).is_none_or(|known| known.attributes != attributes) {
                            self.relations.push((index, Relation::new(database, attributes.clone(), watched)?));
                        }
                    }
                }
                message if self.open.is_some() => {
                    fresh.extend(self.changes(&message).map(|change| (commits.len(), change)))
                }
                _ => {}
            }
        }
        for (index, relation) in &self.relations {
            let own = fresh.iter_mut().map(|(_, change)| change).filter(|(own, _)| own == index);
            relation.restyle(database, own.map(|(_, change)| change))?;
        }
        for (number, change) in fresh {
            if let Some(commit) = commits.get_mut(number).or(self.open.as_mut()) {
                commit.changes.push(change);
            }
        }
        for index in self.tables.iter().positions(|watched| watched.keys_may_overlap) {
            for Commit { changes, .. } in commits.iter_mut().filter(|commit| commit.changes.len() > 1) {
                *changes = net_effect(std::mem::take(changes), index)?;
            }
        }
        Ok(commits)
    }

    /// Each with its table's index.
    fn changes(&self, message: &Message) -> impl Iterator<Item = (usize, Change)> {
        let ids = match message {
            Message::Insert(id, _) | Message::Update(id, ..) | Message::Delete(id, _) => std::slice::from_ref(id),
            Message::Truncate(ids) => ids,
            _ => &[],
        };
        self.tables.iter().positions(|watched| ids.contains(&watched.id)).map(move |index| {
            let change = present(&self.relations, index).and_then(|relation| {
                let (shape, row) = (relation.shape.clone(), |tuple| relation.row(tuple));
                Some(match message {
                    Message::Insert(_, tuple) => Change::Insert(shape, row(tuple)?),
                    Message::Update(_, Some(before), after) => Change::Update(shape, Some(row(before)?), row(after)?),
                    Message::Update(_, None, after) => Change::Update(shape, None, row(after)?),
                    Message::Delete(_, tuple) => Change::Delete(shape, row(tuple)?),
                    _ => Change::Truncate,
                })
            });
            let bad =
                || Change::bad("the row does not fit the table as the log describes it", "run `annals run --full`");
            (index, change.unwrap_or_else(bad))
        })
    }
}

fn present(relations: &[(usize, Relation)], table: usize) -> Option<&Relation> {
    relations.iter().rfind(|(index, _)| *index == table).map(|(_, relation)| relation)
}
