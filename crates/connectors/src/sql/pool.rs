//! The connections that the polled tables of one database share during a command.
//!
//! One thread stores the tables, in order. While it does, each other connection reads a small table that is yet to come.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use annals_core::error::{Error, Result};
use annals_core::fs::Access;

use super::Database;
use super::connection::{Connection, Shared};
use super::server::Server;

/// After a wait for the warehouse, a connection made before it may be closed, and its list of tables outdated.
const LONGEST_IDLE: Duration = Duration::from_secs(1);
/// A view that waits for its turn keeps the server from cleaning up and from altering its table. So it gives up after this.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Opens a table's view and reads it, if the table is small.
pub(super) type Reading = Arc<dyn Fn(&mut Connection) -> Result<()> + Send + Sync>;

pub(super) struct Pool {
    server: Arc<Server>,
    shared: Arc<Mutex<Shared>>,
    /// The storing thread waits for a table that is being read ahead.
    is_waiting: Arc<AtomicBool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The most connections at once. It drops to one if the server has no more to give.
    size: usize,
    idle: Vec<Idle>,
    /// By the table's turn. `None` until they are asked for.
    readings: Option<BTreeMap<usize, Reading>>,
    under_way: BTreeMap<usize, Reader>,
    /// A database that could not be reached is not tried again for each of its tables.
    fault: Option<Error>,
    /// When `prepare` connected, until that is first used.
    prepared_at: Option<Instant>,
}

enum Idle {
    /// It has only logged in.
    Bare(Box<dyn Database>),
    Known(Box<Connection>),
}

struct Reader {
    /// Dropping it tells the thread to hand its connection over.
    turn: mpsc::Sender<()>,
    thread: JoinHandle<Returned>,
}

#[derive(Default)]
struct Returned {
    connection: Option<Connection>,
    /// It could not connect, or may have kept another connection waiting behind a pooler.
    is_one_too_many: bool,
}

impl Pool {
    pub(super) fn new(server: Arc<Server>, size: usize) -> Self {
        let state = State { size: if server.endpoint.reads_ahead() { size } else { 1 }, ..State::default() };
        Self { server, shared: Arc::default(), is_waiting: Arc::default(), state: state.into() }
    }

    /// Connects before the first table. If that is the only one, it also looks at the database, and at the open transactions
    /// if it `needs_activity`. Else every connection does that at the same time.
    pub(super) fn prepare(&self, is_alone: bool, needs_activity: bool) {
        let mut state = self.state();
        state.prepared_at = Some(Instant::now());
        match self.log_in(&mut state) {
            Ok(bare) if !is_alone => state.idle.push(bare),
            // After a failure there, the table's run starts afresh, and reports it.
            Ok(bare) => {
                let known = bare.known(&self.server, &self.shared).ok();
                let known =
                    known.and_then(|mut known| (!needs_activity || known.activity(true).is_ok()).then_some(known));
                state.idle.extend(known.map(|known| Idle::Known(known.into())));
            }
            Err(_) => {}
        }
    }

    pub(super) fn needs_readings(&self) -> bool {
        let state = self.state();
        state.size > 1 && state.readings.is_none()
    }

    /// Does a table's work in its `turn`. `readings` count only while the pool `needs_readings`.
    pub(super) fn with<T>(
        &self,
        turn: usize,
        readings: BTreeMap<usize, Reading>,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let state = &mut *self.state();
        if state.prepared_at.take().is_some_and(|at| at.elapsed() >= LONGEST_IDLE) {
            (state.idle, state.fault) = (vec![], None);
        }
        state.readings.get_or_insert(readings);
        // A wrong password is tried once, and not by each connection.
        if state.idle.is_empty() && state.under_way.is_empty() {
            let bare = self.log_in(state)?;
            state.idle.push(bare);
        }
        self.read_ahead(state, turn);
        // A retry reads the table itself.
        state.readings.iter_mut().for_each(|readings| drop(readings.remove(&turn)));
        let mut connection = match self.take_back(state, turn) {
            Some(connection) => connection,
            None => self.any_connection(state)?,
        };
        // A large table may be read in parts, and the idle connections make room for those.
        let is_small = connection.opened_ahead.is_some();
        if !is_small {
            state.idle.clear();
        }
        connection.database.allow_helpers(if is_small {
            0
        } else {
            state.size.saturating_sub(1 + state.under_way.len())
        });
        // A failure leaves the connection in a state that nobody knows, so it is dropped.
        let done = work(&mut connection)?;
        connection.opened_ahead = None;
        state.idle.push(Idle::Known(connection.into()));
        self.read_ahead(state, turn + 1);
        state
            .idle
            .retain_mut(|idle| if let Idle::Known(known) = idle { known.database.settle().is_ok() } else { true });
        Ok(done)
    }

    /// Starts on the tables from `turn` on, up to the first that cannot be read ahead.
    fn read_ahead(&self, state: &mut State, turn: usize) {
        for next in turn..turn + state.size {
            if state.under_way.contains_key(&next) {
                continue;
            }
            let is_full = state.size == 1 || state.under_way.len() >= state.size;
            let Some(reading) =
                state.readings.as_ref().filter(|_| !is_full).and_then(|readings| readings.get(&next).cloned())
            else {
                return;
            };
            let (idle, (sender, receiver)) = (state.idle.pop(), mpsc::channel());
            let (server, shared, is_waiting) = (self.server.clone(), self.shared.clone(), self.is_waiting.clone());
            let thread = thread::spawn(move || {
                let idle = idle.map_or_else(|| server.endpoint.connect(&server, Access::Read).map(Idle::Bare), Ok);
                match idle.and_then(|idle| idle.known(&server, &shared)) {
                    Ok(connection) => read_and_wait(connection, reading, &receiver, &is_waiting),
                    Err(_) => Returned { connection: None, is_one_too_many: true },
                }
            });
            state.under_way.insert(next, Reader { turn: sender, thread });
        }
    }

    /// The connection that has read ahead for a turn. If its table is not small, the others are called back too.
    fn take_back(&self, state: &mut State, turn: usize) -> Option<Connection> {
        let connection = state.under_way.remove(&turn).and_then(|reader| self.join(state, reader));
        if state.size == 1 || connection.as_ref().is_none_or(|connection| connection.opened_ahead.is_none()) {
            for (_, reader) in std::mem::take(&mut state.under_way) {
                let ended =
                    self.join(state, reader).and_then(|mut other| end_view(&mut other).is_ok().then_some(other));
                state.idle.extend(ended.map(|other| Idle::Known(other.into())));
            }
        }
        connection
    }

    fn join(&self, state: &mut State, Reader { turn, thread }: Reader) -> Option<Connection> {
        drop(turn);
        self.is_waiting.store(true, Relaxed);
        // The table's run meets whatever went wrong there again, and reports it.
        let Returned { connection, is_one_too_many } = thread.join().unwrap_or_default();
        self.is_waiting.store(false, Relaxed);
        if is_one_too_many {
            state.size = 1;
        }
        connection
    }

    fn any_connection(&self, state: &mut State) -> Result<Connection> {
        let idle = state.idle.pop().map_or_else(|| self.log_in(state), Ok)?;
        idle.known(&self.server, &self.shared)
            .map_err(Error::out_of_retries)
            .inspect_err(|error| state.fault = Some(error.clone()))
    }

    fn log_in(&self, state: &mut State) -> Result<Idle> {
        state.fault.clone().map_or(Ok(()), Err)?;
        let database = self.server.connect(Access::Read).map_err(Error::out_of_retries);
        database.map(Idle::Bare).inspect_err(|error| state.fault = Some(error.clone()))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Idle {
    fn known(self, server: &Server, shared: &Arc<Mutex<Shared>>) -> Result<Connection> {
        match self {
            Self::Bare(database) => Connection::over(database, server, shared.clone()),
            Self::Known(connection) => Ok(*connection),
        }
    }
}

fn read_and_wait(
    mut connection: Connection,
    reading: Reading,
    turn: &mpsc::Receiver<()>,
    is_waiting: &AtomicBool,
) -> Returned {
    if reading(&mut connection).is_err() {
        return Returned::default();
    }
    if connection.opened_ahead.is_none() || turn.recv_timeout(LONGEST_WAIT) != Err(RecvTimeoutError::Timeout) {
        return Returned { connection: Some(connection), is_one_too_many: false };
    }
    // Its turn may be hours away, so the connection is closed.
    Returned { connection: None, is_one_too_many: is_waiting.load(Relaxed) }
}

fn end_view(connection: &mut Connection) -> Result<()> {
    connection.opened_ahead.take().map_or(Ok(()), |_| connection.database.end())?;
    connection.database.settle()
}
