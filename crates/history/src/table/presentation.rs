//! What a table's views go by, beside its segments.

use std::collections::BTreeSet;

use annals_core::config::same_name;
use annals_core::value::time::{self, Time};
use serde::{Deserialize, Serialize};

use super::{Column, Table};

/// The earliest runs in force, of the table or of each of its shards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FirstLoad {
    pub runs: Vec<i64>,
    /// Those that have had a run. The table as a whole has the empty name.
    pub shards: BTreeSet<String>,
    /// The time of the last of those runs that was a poll. It has dated each row by its last update, so before then,
    /// history has only the rows that were not updated again.
    pub polled_at: Option<Time>,
}

impl Table {
    /// The time before which `T_as_of` would lack rows, and the refusal that says why.
    pub(crate) fn horizon(&self) -> Option<(Time, String)> {
        let pruned = self
            .pruned_to
            .map(|at| (at, format!("the history of {} is pruned up to {}", self.name, time::display(at))));
        let polled = self.incomplete_before().map(|at| {
            let (name, first) = (&self.name, time::display(at));
            (at, format!("{name} was first read at {first}, and has only some of its earlier rows. Its setting first_version says what to assume"))
        });
        pruned.max(polled)
    }

    pub(crate) fn incomplete_before(&self) -> Option<Time> {
        if self.settings.first_version.is_some() { None } else { self.first_load.as_ref()?.polled_at }
    }

    /// Whether a key's new version changes how its earlier ones show.
    pub(crate) fn shows_newest_in_past(&self) -> bool {
        self.punches_through() || !self.settings.current.is_empty()
    }

    /// The column that a setting names, by its own name, a former one or the source's.
    pub(crate) fn shown_as(&self, given: &str) -> Option<&Column> {
        let renamed =
            self.settings.rename.iter().chain(&self.former_names.columns).filter(|(from, _)| same_name(from, given));
        let mut names = [given].into_iter().chain(renamed.map(|(_, to)| to.as_str()));
        names.find_map(|name| self.column(name).filter(|column| column.is_shown()))
    }
}
