//! What a polled table's position holds beside its times.

use annals_core::config::Plan;
use annals_core::source::verification::VerifyProgress;
use annals_core::value::time::Time;
use serde::{Deserialize, Serialize};

use crate::sql::change_log::Entries;
use crate::sql::continuity::Continuity;
use crate::sql::watermark::Watermark;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cursor {
    pub(super) watermark: Option<Watermark>,
    /// The highest sequence number at each of some times, oldest first. Work that starts later draws a higher one.
    samples: Vec<(Time, i128)>,
    /// Open transactions could not all be seen, so the overlap stands in for them.
    blind: bool,
    /// When every row was last read.
    pub(super) last_full: Option<Time>,
    /// Which change log `consumed` is of, or which statement log `last_entry` is.
    pub(super) installation: String,
    /// The log's entries that are stored.
    pub(super) consumed: Entries,
    /// The time of the newest of them, in microseconds.
    pub(super) newest_consumed: Option<i64>,
    /// The token of the receipt that the source is given after this run.
    pub(super) receipt: Option<String>,
    pub(super) continuity: Option<Continuity>,
    pub(super) verification: VerifyProgress,
    /// The number of the statement log's last entry, and a digest of it.
    pub(super) last_entry: Option<(i128, u64)>,
}

impl Cursor {
    pub(super) fn new(watermark: Watermark, at: Time, highest: Option<i128>, blind: bool) -> Self {
        Self {
            watermark: Some(watermark),
            samples: highest.map(|highest| (at, highest)).into_iter().collect(),
            blind,
            ..Self::default()
        }
    }

    /// `full` is the time of this run, if it reads everything.
    pub(super) fn carry_on(&mut self, previous: Option<&Self>, full: Option<Time>) {
        self.last_full = full.or(previous.and_then(|previous| previous.last_full));
        // A sequence that has gone down was reset, and its earlier numbers mean nothing.
        let still_holds = |(_, number): &&(Time, i128)| self.samples.first().is_some_and(|(_, now)| number <= now);
        let earlier: Vec<_> =
            previous.iter().flat_map(|previous| &previous.samples).filter(still_holds).copied().collect();
        self.samples.splice(..0, earlier);
    }

    pub(super) fn full_is_due(&self, plan: &Plan, now: Time) -> bool {
        plan.full_every.is_some_and(|every| self.last_full.is_none_or(|last| now - last >= every))
    }

    /// Whether the highest number is below an earlier one, as after a restore.
    pub(super) fn has_counted_down_since(&self, previous: &Self) -> bool {
        previous.samples.last().is_some_and(|(_, then)| self.samples.last().is_none_or(|(_, now)| now < then))
    }

    /// A number up to which every row had been committed by `safe`.
    pub(super) fn settled_number(&self, safe: Time, plan: &Plan) -> Option<i128> {
        self.settled(safe, plan).map(|at| self.samples[at].1)
    }

    pub(super) fn forget_samples_before(&mut self, safe: Time, plan: &Plan) {
        self.samples.drain(..self.settled(safe, plan).unwrap_or(0));
    }

    fn settled(&self, safe: Time, plan: &Plan) -> Option<usize> {
        let safe = if self.blind { safe - plan.overlap } else { safe };
        self.samples.iter().rposition(|(at, _)| *at <= safe)
    }
}
