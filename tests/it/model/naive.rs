//! History by its definition: keep every input, and for each key replay them all in time order.

use std::collections::BTreeSet;

use annals::LoadOptions;
use itertools::Itertools;

pub(super) const COLUMNS: [&str; 5] = ["region", "v", "w", "x", "at"];
pub(super) const W: usize = 2;
pub(super) const X: usize = 3;
pub(super) const AT: usize = 4;

pub(super) type Day = u8;
/// One value for each of `COLUMNS`.
pub(super) type Values = [Option<String>; 5];

#[derive(Clone, Debug)]
pub(super) struct Observation {
    pub(super) key: u32,
    pub(super) day: Day,
    /// `None` says that the key is gone.
    pub(super) values: Option<Values>,
}

#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) day: Day,
    pub(crate) regions: Option<BTreeSet<Option<String>>>,
    pub(super) quarantined: BTreeSet<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Load {
    pub(super) rows: Vec<Observation>,
    pub(crate) snapshot: Option<Snapshot>,
    pub(super) has_x: bool,
    pub(crate) csv: String,
}

impl Load {
    /// Says what kind of input it is.
    pub(super) fn describe(&self, options: &mut LoadOptions) {
        let settings = &mut options.settings;
        match &self.snapshot {
            Some(snapshot) => {
                settings.scope.extend(snapshot.regions.as_ref().map(|_| "region".into()));
                options.as_of = Some(format!("2024-01-{:02}T00:00:00Z", snapshot.day + 1).parse().unwrap());
            }
            None => {
                (settings.delta, settings.time, settings.deleted) = (Some(true), Some("at".into()), Some("gone".into()))
            }
        }
    }

    /// Whether it is a snapshot of every region, with no bad row.
    pub(super) fn is_whole(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.regions.is_none() && snapshot.quarantined.is_empty())
    }
    fn as_of(&self) -> Option<Day> {
        self.snapshot.as_ref().map(|snapshot| snapshot.day).or(self.rows.iter().map(|row| row.day).max())
    }

    fn speaks_for(&self, key: u32, day: Day, values: &Option<Values>) -> bool {
        self.snapshot.as_ref().zip(values.as_ref()).is_some_and(|(snapshot, values)| {
            let in_scope = snapshot.regions.as_ref().is_none_or(|regions| regions.contains(&values[0]));
            snapshot.day == day && in_scope && !snapshot.quarantined.contains(&key)
        })
    }

    fn row(&self, key: u32, day: Day) -> Option<&Observation> {
        self.rows.iter().find(|row| row.key == key && row.day == day)
    }

    fn applied_to(&self, key: u32, day: Day, state: Option<Values>) -> Option<Values> {
        match self.row(key, day) {
            Some(row) => row.values.clone(),
            None => state.clone().filter(|_| !self.speaks_for(key, day, &state)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Policy {
    Tracked,
    Overwrite,
    PunchThrough,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Version {
    pub(super) from: Day,
    pub(super) to: Option<Day>,
    pub(super) values: Values,
}

#[derive(Clone)]
pub(super) struct Model {
    /// The loads in force, in the order in which they came, with their run numbers.
    pub(super) loads: Vec<(i64, Load)>,
    pub(super) days: Day,
    pub(super) w: Policy,
    pub(super) fill: bool,
}

impl Model {
    /// The key's state at the end of each day.
    fn states(&self, key: u32) -> Vec<Option<Values>> {
        let day = |state: &mut Option<Values>, day| {
            *state = self.loads.iter().fold(state.take(), |state, (_, load)| load.applied_to(key, day, state));
            Some(state.clone())
        };
        (0..self.days).scan(None, day).collect()
    }

    /// Whether `new` gives the key one state at a time for which a load in force gave it another.
    pub(super) fn contradicts(&self, new: &Load, key: u32) -> bool {
        let unstamped = |values: &Option<Values>| values.as_ref().map(|values| values[..AT].to_vec());
        (0..).zip(self.states(key)).any(|(day, old)| {
            let said = new.applied_to(key, day, old.clone());
            let spoke = |load: &Load| {
                load.row(key, day).is_some() || [&old, &said].iter().any(|state| load.speaks_for(key, day, state))
            };
            unstamped(&said) != unstamped(&old) && self.loads.iter().any(|(_, load)| spoke(load))
        })
    }

    /// Indexes into `COLUMNS`.
    pub(super) fn columns(&self) -> Vec<usize> {
        let has = |column, load: &Load| if column == AT { load.snapshot.is_none() } else { column != X || load.has_x };
        (0..COLUMNS.len()).filter(|column| self.loads.iter().any(|(_, load)| has(*column, load))).collect()
    }

    pub(super) fn is_tracked(&self, column: usize) -> bool {
        column != AT && (column != W || self.w == Policy::Tracked)
    }

    pub(super) fn versions(&self, key: u32) -> Vec<Version> {
        let first = |wanted: fn(&Load) -> bool| {
            self.loads.iter().filter(|(_, load)| wanted(load)).filter_map(|(_, load)| load.as_of()).min()
        };
        let filled_at = first(|load| load.has_x).filter(|day| self.fill && Some(*day) > first(|_| true));
        let mut versions: Vec<Version> = Vec::new();
        for (day, state) in (0..).zip(self.states(key)) {
            let open = versions.last_mut().filter(|version| version.to.is_none());
            let in_place = |old: &Values, new: &Values| {
                let filled = |column| column == X && old[X].is_none() && Some(day) <= filled_at;
                (0..COLUMNS.len())
                    .all(|column| old[column] == new[column] || !self.is_tracked(column) || filled(column))
            };
            match (open, state) {
                (Some(open), Some(values)) if in_place(&open.values, &values) => open.values = values,
                (open, state) => {
                    open.into_iter().for_each(|open| open.to = Some(day));
                    versions.extend(state.map(|values| Version { from: day, to: None, values }));
                }
            }
        }
        if let Some(newest) = versions.last().cloned().filter(|_| self.w == Policy::PunchThrough) {
            versions.iter_mut().for_each(|version| version.values[W].clone_from(&newest.values[W]));
        }
        versions
    }

    /// A column's values in the order in which the key had them, each with the day that it began.
    pub(super) fn values_of(versions: &[Version], column: usize) -> Vec<(Day, Option<String>)> {
        versions
            .iter()
            .map(|version| (version.from, version.values[column].clone()))
            .dedup_by(|a, b| a.1 == b.1)
            .collect()
    }
}
