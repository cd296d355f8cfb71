//! At the end of a schedule, `t_known_at` of each step's time gives what the warehouse showed after that step.

use std::collections::{BTreeMap, BTreeSet};

use annals::{EraseOptions, Keys, PruneOptions, Strategy};
use chrono::{DateTime, Utc};
use itertools::Itertools;

use super::shapes::{self, Row};
use super::{Trial, open, read};

const HORIZON: &str = "2024-01-02";

pub(super) struct Shown {
    at: DateTime<Utc>,
    versions: Vec<Row>,
}

impl Trial {
    pub(super) fn remember_what_is_shown(&mut self) {
        let versions = match self.shape.0 {
            Strategy::Overwrite => return,
            Strategy::NewRow => read(&open(&self.project), "t"),
            Strategy::HistoryTable => read(&open(&self.project), "t_history"),
            // No view has them, and the model has been found to agree with those that there are.
            _ => {
                let views =
                    (0..self.keys).flat_map(|key| shapes::expected(&self.model, (Strategy::NewRow, None), key, 0));
                views.filter(|(view, _)| view == "t").flat_map(|(_, rows)| rows).collect()
            }
        };
        self.shown.push(Shown { at: Utc::now(), versions });
    }

    pub(super) fn compare_with_what_was_shown(&self) {
        if self.shape.0 == Strategy::Overwrite {
            return;
        }
        self.compare_known(|_| true);
        self.annals.forget("t", &Keys::Where("id % 7 = 3"), &EraseOptions::default()).unwrap();
        let is_kept = |row: &Row| row["id"].parse::<u32>().unwrap() % 7 != 3;
        self.compare_known(is_kept);
        let is_prunable = [Strategy::NewRow, Strategy::HistoryTable].contains(&self.shape.0);
        if is_prunable && self.shown.iter().flat_map(|shown| &shown.versions).all(|row| row.contains_key("version_id"))
        {
            let ids = |relation: &str| -> BTreeSet<String> {
                read(&open(&self.project), relation).into_iter().map(|row| row["version_id"].clone()).collect()
            };
            let before = ids("t_known_at(now())");
            self.annals.prune(format!("{HORIZON}T00:00:00Z").parse().unwrap(), &PruneOptions::default()).unwrap();
            let after = ids("t_known_at(now())");
            let last: BTreeMap<_, _> =
                self.shown.iter().flat_map(|shown| &shown.versions).map(|row| (&row["version_id"], row)).collect();
            // A version that is no longer in the history is pruned if it had ended by the horizon when it was last shown.
            let reached_past = |id: &String| last[id].get("valid_to").is_none_or(|end| **end > *HORIZON);
            let stays = |id: &String| if before.contains(id) { after.contains(id) } else { reached_past(id) };
            self.compare_known(|row| is_kept(row) && stays(&row["version_id"]));
        }
    }

    fn compare_known(&self, is_kept: impl Fn(&Row) -> bool) {
        let warehouse = open(&self.project);
        let columns = read(&warehouse, "(DESCRIBE FROM t_known_at(now()))")
            .into_iter()
            .map(|row| row["column_name"].clone())
            .collect_vec();
        for (step, Shown { at, versions }) in self.shown.iter().enumerate() {
            let has_ids = versions.iter().all(|row| row.contains_key("version_id"));
            let in_shape = |mut row: Row| {
                row.retain(|name, _| columns.contains(name) && (has_ids || name != "version_id"));
                row
            };
            let expected: BTreeSet<_> = versions.iter().filter(|row| is_kept(row)).cloned().map(in_shape).collect();
            let found = read(&warehouse, &format!("t_known_at('{}')", at.to_rfc3339()));
            let found = found.into_iter().map(in_shape).collect_vec();
            let odd =
                found.iter().find(|row| !expected.contains(*row)).or(expected.iter().find(|row| !found.contains(row)));
            let key = odd.map(|row| row["id"].parse().unwrap());
            let own = |rows: &mut dyn Iterator<Item = &Row>| {
                rows.filter(|row| row["id"].parse().ok() == key).cloned().sorted().collect_vec()
            };
            assert_eq!(own(&mut found.iter()), own(&mut expected.iter()), "step {step}: {}", self.story(key));
            assert_eq!(found.len(), expected.len(), "step {step}: {}", self.story(None));
        }
    }
}
