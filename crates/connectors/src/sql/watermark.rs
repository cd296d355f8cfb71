//! How far back the next window must reach, so that no commit is missed.
//!
//! A row timestamped at 10 and committed at 25 is invisible to a run at 20. So before a run reads any data, it looks at
//! the open transactions, and the next window starts no later than the oldest could have timestamped a row.

use std::collections::BTreeMap;
use std::time::Duration;

use annals_core::error::Result;
use annals_core::value::time::Time;
use serde::{Deserialize, Serialize};

use super::Database;

/// Longer than the 0.1 s for which MySQL caches its list of transactions.
pub(crate) const SECOND_LOOK: Duration = Duration::from_millis(120);

#[derive(Clone, Default)]
pub struct Activity {
    pub clock: Time,
    /// The oldest open work whose start is known, and who is doing it.
    pub(crate) oldest: Option<(Time, String)>,
    /// Open transactions whose start is not known, by an id that lasts, each with who holds it.
    pub(crate) undated: BTreeMap<String, String>,
    /// None of those began before this.
    pub(crate) server_start: Time,
    /// Why the watermark cannot move at all.
    pub(crate) frozen: Option<String>,
    /// What this user cannot see, and the way out.
    pub hidden: Option<String>,
    /// Why a row may yet arrive whose timestamp is before the watermark.
    pub late_timestamps: Option<&'static str>,
    /// Why a row may yet arrive whose number is below the highest.
    pub late_numbers: Option<&'static str>,
}

impl Activity {
    /// For a user who sees no open transactions. `why` has the way out.
    pub(crate) fn unseen(self, why: &str) -> Self {
        Self { hidden: Some(why.into()), late_timestamps: Some("open transactions cannot be seen"), ..self }
    }

    /// Most transactions are short. One that ends before the data is read holds nothing back.
    pub fn sample(database: &mut dyn Database) -> Result<Self> {
        let mut first = database.dialect().activity(database)?;
        for _ in 0..2 {
            if first.undated.is_empty() {
                break;
            }
            std::thread::sleep(SECOND_LOOK);
            let later = database.dialect().activity(database)?;
            first.undated.retain(|id, _| later.frozen.is_some() || later.undated.contains_key(id));
        }
        Ok(first)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Watermark {
    /// Whatever was not among `holds` timestamps its rows from here on.
    bound: Time,
    /// Each undated transaction, held at the bound of the last look that did not find it.
    holds: BTreeMap<String, Time>,
}

impl Watermark {
    /// Also returns what holds it behind the clock.
    pub(crate) fn after(previous: Option<&Self>, activity: &Activity) -> (Self, Option<String>) {
        if let Some(reason) = &activity.frozen {
            return (
                Self { bound: previous.map(Self::safe).unwrap_or_default(), holds: BTreeMap::new() },
                Some(reason.clone()),
            );
        }
        let since = |id| previous.map_or(activity.server_start, |last| *last.holds.get(id).unwrap_or(&last.bound));
        let holds: BTreeMap<_, _> = activity.undated.keys().map(|id| (id.clone(), since(id))).collect();
        let oldest =
            activity.oldest.as_ref().map(|(start, who)| (*start, who)).filter(|(start, _)| *start < activity.clock);
        let holder =
            holds.values().copied().zip(activity.undated.values()).chain(oldest).min().map(|(_, who)| who.clone());
        (Self { bound: oldest.map_or(activity.clock, |(start, _)| start), holds }, holder)
    }

    /// Every row timestamped before this had been committed.
    pub(crate) fn safe(&self) -> Time {
        self.holds.values().copied().fold(self.bound, Time::min)
    }
}
