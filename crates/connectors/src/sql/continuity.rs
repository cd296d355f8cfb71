//! Whether a source has gone on from where a position was taken, or may have been restored, rebuilt or set back.

use annals_core::change::event::text_digest;
use annals_core::config::{Plan, Settings};
use annals_core::source::identity::Incarnation;
use annals_core::source::verification::Clocks;
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

/// Clocks are set back by this much in the ordinary way of things.
const SLIP: TimeDelta = TimeDelta::seconds(1);

/// What must be as it was for a position to hold. It is stored with the position.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Continuity {
    instance: String,
    timeline: String,
    counter: Option<u64>,
    replayed: String,
    /// Digests of the table's storage, and of the settings that decide which rows are bad.
    storage: u64,
    settings: u64,
    /// Changes when a trigger is turned off or made anew.
    pub(crate) triggers: String,
    /// The source's and this machine's, where the capture mode goes by time.
    clocks: Option<Clocks>,
}

/// Why a position cannot be relied on.
pub(crate) enum Lapse {
    /// The table is read as if it had no position.
    Certain(String),
    /// The position is used, and then the whole table is verified.
    Possible(String),
}

impl Lapse {
    pub(crate) fn cause(self) -> String {
        match self {
            Self::Certain(cause) | Self::Possible(cause) => cause,
        }
    }
}

impl Continuity {
    pub(crate) fn new(incarnation: &Incarnation, storage_version: &str, plan: &Plan, clocks: Option<Clocks>) -> Self {
        let Settings { types, rename, on_bad_row, latest_by, decimal, date_format, deletes, .. } = &plan.settings;
        let Settings { hash, normalize, .. } = &plan.settings;
        let settings =
            serde_json::json!([types, rename, on_bad_row, latest_by, decimal, date_format, deletes, hash, normalize]);
        Self {
            instance: incarnation.identity.instance.clone(),
            timeline: incarnation.timeline.clone(),
            counter: incarnation.counter,
            replayed: incarnation.replayed.clone(),
            storage: text_digest(storage_version),
            settings: text_digest(&settings.to_string()),
            triggers: String::new(),
            clocks,
        }
    }

    /// `before` is `None` for a position of format 1.
    pub(crate) fn lapse_since(&self, before: Option<&Self>) -> Option<Lapse> {
        let Some(before) = before else {
            return Some(Lapse::Possible("an earlier version of annals missed them".into()));
        };
        let has_counted_down = self.counter.zip(before.counter).is_some_and(|(now, then)| now < then);
        let is_set_back = self.clocks.zip(before.clocks).is_some_and(|(now, then)| now.source < then.source - SLIP);
        let certain = [
            (self.timeline != before.timeline || has_counted_down, "the source has been restored, or has failed over"),
            (is_set_back, "the source's clock has been set back"),
        ];
        // No server is restored from a copy of its disk without starting anew.
        let possible = [
            (self.instance != before.instance, "the source has been restarted or replaced, and so perhaps restored"),
            (self.storage != before.storage, "the table has been restored, rewritten or altered"),
            (self.triggers != before.triggers, "its triggers have been off for a while"),
            (self.settings != before.settings, "its settings have changed"),
        ];
        let first = |causes: &[(bool, &str)]| causes.iter().find(|(holds, _)| *holds).map(|(_, cause)| (*cause).into());
        first(&certain).map(Lapse::Certain).or_else(|| first(&possible).map(Lapse::Possible))
    }

    /// Whether the source has applied another server's changes in between.
    pub(crate) fn has_replayed_since(&self, before: &Self) -> bool {
        self.replayed != before.replayed
    }

    /// How much time the source's clock has lost against this machine's. It may have been set back by that much, and
    /// have passed its old reading since.
    pub(crate) fn time_lost_since(&self, before: &Self) -> TimeDelta {
        let lost = |(now, then): (Clocks, Clocks)| (now.own - then.own) - (now.source - then.source);
        self.clocks.zip(before.clocks).map(lost).filter(|lost| *lost > SLIP).unwrap_or_default()
    }
}
