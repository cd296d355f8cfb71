//! A connection to a database, with what it has found out about that.

use annals_core::value::time::Time;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::source::identity::Incarnation;

use super::dialect::Zone;
use super::history_log::Extent;
use super::server::Server;
use super::watermark::Activity;
use super::{Database, catalog};
use crate::listed::Listed;
use crate::statements::Logged;

/// An earlier look at the open transactions is as safe as a new one, and on MySQL a new one costs 0.1 s.
const ACTIVITY_KEEPS: Duration = Duration::from_secs(5);

/// What the connections to one source share.
#[derive(Default)]
pub(super) struct Shared {
    /// The last look at the open transactions, and the server's instance that gave it. Looks that overlap would keep
    /// MySQL's cache of them from being refreshed.
    activity: Option<(Instant, String, Activity)>,
    /// The warnings about the whole source that have been given.
    said: Vec<String>,
}

/// One source, as its tables share it during a command.
pub struct Connection {
    pub database: Box<dyn Database>,
    pub tables: Vec<Listed>,
    pub zone: Zone,
    pub(crate) incarnation: Incarnation,
    shared: Arc<Mutex<Shared>>,
    /// While it has a view that was opened ahead: the look that came before that, and this machine's time then.
    pub(super) opened_ahead: Option<(Option<Activity>, Time)>,
    /// What was last read of the statement log, which the next table most likely needs too.
    pub(crate) statements: Option<(Extent, Arc<[Logged]>)>,
}

impl Connection {
    pub fn open(server: &Server, access: Access) -> Result<Self> {
        Self::over(server.connect(access)?, server, Arc::default())
    }

    pub(super) fn over(mut database: Box<dyn Database>, server: &Server, shared: Arc<Mutex<Shared>>) -> Result<Self> {
        let (tables, zone) = (catalog::tables(&mut *database)?, database.dialect().zone(&mut *database)?);
        let incarnation = database.incarnation(server)?;
        Ok(Self { database, tables, zone, incarnation, shared, opened_ahead: None, statements: None })
    }

    /// Also returns the source's clock now.
    pub(crate) fn activity(&mut self, fresh: bool) -> Result<(Activity, Time)> {
        let (activity, is_new) = match self.opened_ahead.clone() {
            Some((Some(before), _)) => (before, false),
            _ => self.recent_activity(fresh)?,
        };
        let clock = if is_new { activity.clock } else { self.database.clock()? };
        Ok((activity, clock))
    }

    /// Also returns whether it has just been sampled.
    pub(super) fn recent_activity(&mut self, fresh: bool) -> Result<(Activity, bool)> {
        let (mut shared, instance) =
            (self.shared.lock().unwrap_or_else(PoisonError::into_inner), &self.incarnation.identity.instance);
        match &shared.activity {
            Some((at, of, activity)) if !fresh && at.elapsed() < ACTIVITY_KEEPS && of == instance => {
                Ok((activity.clone(), false))
            }
            _ => {
                let activity = Activity::sample(&mut *self.database)?;
                shared.activity = Some((Instant::now(), instance.clone(), activity.clone()));
                Ok((activity, true))
            }
        }
    }

    pub(crate) fn once(&mut self, warning: Option<String>) -> Option<String> {
        let said = &mut self.shared.lock().unwrap_or_else(PoisonError::into_inner).said;
        warning.filter(|warning| !said.contains(warning)).inspect(|warning| said.push(warning.clone()))
    }
}
