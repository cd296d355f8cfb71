//! Compares every strategy with a naive model, after each step of random schedules of loads, repeats, undos and changes of strategy.
//!
//! A case is one key's story under one schedule. `MODEL_SCHEDULES`, `MODEL_KEYS` and `MODEL_SEED` (the first) set the size.

mod altering;
mod known;
pub(crate) mod naive;
pub(crate) mod random;
mod settings;
mod shapes;

use std::collections::{BTreeMap, BTreeSet};

use annals::{
    AlterOptions, Annals, Layout, LoadOptions, OnBadRow, OnNewColumn, Options, RunReport, Status, Strategy, UndoOptions,
};
use duckdb::{AccessMode, Config, Connection};
use itertools::Itertools;

use self::naive::{COLUMNS, Load, Model, Policy, X};
use self::random::World;
use self::shapes::Row;
use crate::project::{Project, rounds, setting};

const STEPS: usize = 12;
const SHAPES: [(Strategy, Option<Layout>); 6] = [
    (Strategy::NewRow, None),
    (Strategy::Overwrite, None),
    (Strategy::HistoryTable, None),
    (Strategy::NewColumn, Some(Layout::Previous)),
    (Strategy::NewColumn, Some(Layout::Append)),
    (Strategy::ChangeTable, None),
];

#[test]
fn every_strategy_agrees_with_the_model() {
    let first = setting("MODEL_SEED", 0);
    for seed in first..first + rounds("MODEL_SCHEDULES", 3, 12) {
        Trial::new(seed, setting("MODEL_KEYS", 100) as u32).play();
    }
}

struct Trial {
    seed: u64,
    keys: u32,
    shape: (Strategy, Option<Layout>),
    world: World,
    model: Model,
    project: Project,
    annals: Annals,
    /// Every `version_id` seen so far, with its key, and whether it still exists.
    ids: BTreeMap<String, (String, bool)>,
    log: Vec<String>,
    shown: Vec<known::Shown>,
}

impl Trial {
    fn new(seed: u64, keys: u32) -> Self {
        let days = 4 + (seed % 7) as u8;
        let mut world = World::new(seed, keys, days);
        let w = world.rng.choice([Policy::Tracked, Policy::Overwrite, Policy::PunchThrough]).unwrap();
        let model = Model { loads: vec![], days, w, fill: world.rng.bool() };
        let (project, mut options) = (Project::new(), Options::default());
        options.config = Some(project.write("annals.toml", "threads = 1").path("annals.toml"));
        let (annals, shape) = (Annals::open(&options).unwrap(), SHAPES[seed as usize % SHAPES.len()]);
        Self { seed, keys, shape, world, model, project, annals, ids: BTreeMap::new(), log: vec![], shown: vec![] }
    }

    fn play(mut self) {
        let mut tried: Vec<Load> = Vec::new();
        for _ in 0..STEPS {
            match self.world.rng.u8(..11) {
                10 if !self.model.loads.is_empty() && self.shape.0 != Strategy::Overwrite => self.change_strategy(),
                0 | 1 if !self.model.loads.is_empty() => self.undo(),
                2 if !tried.is_empty() => self.load(&self.world.rng.clone().choice(&tried).unwrap().clone()),
                _ => {
                    tried.push(self.world.load());
                    self.load(tried.last().unwrap());
                }
            }
            self.compare();
            self.remember_what_is_shown();
        }
        self.compare_with_what_was_shown();
        self.project.ok("check");
    }

    fn submit(&self, load: &Load, replace: bool) -> RunReport {
        let mut options = LoadOptions::default();
        (options.replace, options.allow_mass_delete, options.as_is) = (replace, true, true);
        let settings = &mut options.settings;
        (settings.key, settings.on_bad_row) = (vec!["id".into()], Some(OnBadRow::Quarantine));
        (settings.strategy, settings.layout, settings.max_values) =
            (Some(self.shape.0), self.shape.1, Some(shapes::MAX_VALUES as u16));
        settings.on_new_column = self.model.fill.then_some(OnNewColumn::Fill);
        settings.overwrite.extend((self.model.w == Policy::Overwrite).then(|| "w".into()));
        settings.punch_through.extend((self.model.w == Policy::PunchThrough).then(|| "w".into()));
        load.describe(&mut options);
        let file = self.project.write("input.csv", &load.csv).path("input.csv");
        self.annals.load("t", &[file], &options).unwrap().remove(0)
    }

    fn load(&mut self, load: &Load) {
        let contradiction = (0..self.keys).any(|key| self.model.contradicts(load, key));
        let mut report = self.submit(load, false);
        // What `overwrite` has forgotten cannot be contradicted.
        let may_pass = self.shape.0 == Strategy::Overwrite && report.status != Status::Refused;
        assert!(
            may_pass || contradiction == (report.status == Status::Refused),
            "{}\n{report:?}\n{}",
            self.story(None),
            load.csv
        );
        if report.status == Status::Refused {
            report = self.submit(load, true);
        }
        assert!(report.error.is_none(), "{}\n{report:?}\n{}", self.story(None), load.csv);
        self.log.push(format!("run {} {}: {:?}", report.run, report.status, load.snapshot));
        let before = self.model.clone();
        self.model.loads.push((report.run, load.clone()));
        if report.status == Status::Skipped {
            let present = |model: &Model, key| {
                model.versions(key).pop().filter(|version| version.to.is_none()).map(|version| version.values)
            };
            assert!(
                (0..self.keys).all(|key| present(&before, key) == present(&self.model, key)),
                "{}",
                self.story(None)
            );
            self.model = before;
        }
    }

    /// To any that keeps the past.
    fn change_strategy(&mut self) {
        let others = SHAPES.into_iter().filter(|(strategy, _)| ![Strategy::Overwrite, self.shape.0].contains(strategy));
        self.shape =
            self.world.rng.choice(others.filter(|(_, layout)| *layout != Some(Layout::Append)).collect_vec()).unwrap();
        let mut options = AlterOptions::default();
        options.strategy = Some(self.shape.0);
        self.annals.alter("t", &options).unwrap();
        self.log.push(format!("alter to {}", self.shape.0));
    }

    fn undo(&mut self) {
        let last = self.model.loads.len() - 1;
        let overwrite = self.shape.0 == Strategy::Overwrite;
        let index = if overwrite { last } else { self.world.rng.usize(..=last) };
        let run = self.model.loads[index].0;
        let after_undo =
            self.log.iter().rfind(|step| !step.contains("skipped")).is_some_and(|step| step.starts_with("undo"));
        let outcome = self.annals.undo(run, &UndoOptions::default());
        assert_eq!(outcome.is_err(), overwrite && after_undo, "{}\n{outcome:?}", self.story(None));
        if outcome.is_ok() {
            self.log.push(format!("undo {run}"));
            self.model.loads.remove(index);
        }
    }

    fn compare(&mut self) {
        let warehouse = open(&self.project);
        let probe = self.world.rng.u8(..self.model.days);
        let mut found = BTreeMap::new();
        for key in 0..self.keys {
            for (view, mut expected) in shapes::expected(&self.model, self.shape, key, probe) {
                let by_key = found
                    .entry(view.clone())
                    .or_insert_with(|| read(&warehouse, &view).into_iter().into_group_map_by(|row| row["id"].clone()));
                let mut rows = by_key.remove(&key.to_string()).unwrap_or_default();
                rows.iter_mut().for_each(|row| drop(row.remove("version_id")));
                rows.sort();
                expected.sort();
                assert_eq!(rows, expected, "{view}: {}", self.story(Some(key)));
            }
        }
        assert!(found.values().all(|unclaimed| unclaimed.is_empty()));
        self.compare_columns(&warehouse);
        match self.shape.0 {
            Strategy::NewRow => self.follow_ids(&warehouse, "t"),
            Strategy::HistoryTable => self.follow_ids(&warehouse, "t_history"),
            _ => {}
        }
    }

    /// Undo takes away the columns and the widenings that only its run needed.
    fn compare_columns(&self, warehouse: &Connection) {
        let types: BTreeMap<_, _> = read(warehouse, "(DESCRIBE t_current)")
            .into_iter()
            .map(|row| (row["column_name"].clone(), row["column_type"].clone()))
            .collect();
        if self.model.loads.is_empty() {
            return;
        }
        let expected =
            self.model.columns().into_iter().map(|column| COLUMNS[column]).chain(["id"]).sorted().collect_vec();
        assert_eq!(types.keys().collect_vec(), expected, "{}", self.story(None));
        let rows = || self.model.loads.iter().flat_map(|(_, load)| &load.rows);
        let has_values = rows().any(|row| row.values.as_ref().is_some_and(|values| values[X].is_some()));
        if has_values && self.model.loads.iter().all(|(_, load)| !load.csv.contains("text")) {
            assert_ne!(types["x"], "VARCHAR", "{}", self.story(None));
        }
    }

    /// An id stays with its key, never comes back, and is listed as retired when it goes.
    fn follow_ids(&mut self, warehouse: &Connection, view: &str) {
        let now: BTreeMap<_, _> =
            read(warehouse, view).into_iter().map(|row| (row["version_id"].clone(), row["id"].clone())).collect();
        for (id, key) in &now {
            assert_eq!(
                self.ids.entry(id.clone()).or_insert((key.clone(), true)),
                &(key.clone(), true),
                "seed {}",
                self.seed
            );
        }
        self.ids.iter_mut().for_each(|(id, (_, exists))| *exists = now.contains_key(id));
        let retired = read(warehouse, "_annals.retired");
        let vanished: BTreeSet<_> = self.ids.iter().filter(|(_, (_, exists))| !exists).map(|(id, _)| id).collect();
        assert!(vanished.is_subset(&retired.iter().map(|row| &row["version_id"]).collect()), "seed {}", self.seed);
        assert!(
            retired.iter().all(|row| !now.contains_key(&row["version_id"])
                && row.get("successor").is_none_or(|id| now.contains_key(id)))
        );
    }

    fn story(&self, key: Option<u32>) -> String {
        let rows = self.model.loads.iter().flat_map(|(run, load)| load.rows.iter().map(move |row| (run, row)));
        let own = rows.filter(|(_, row)| Some(row.key) == key).map(|(run, row)| format!("run {run}: {row:?}"));
        let Model { w, fill, .. } = self.model;
        format!(
            "seed {}, key {key:?}, {:?}, w {w:?}, fill {fill}\n{}",
            self.seed,
            self.shape,
            self.log.iter().cloned().chain(own).join("\n")
        )
    }
}

fn open(project: &Project) -> Connection {
    let config = Config::default().access_mode(AccessMode::ReadOnly).unwrap();
    let warehouse = Connection::open_with_flags(project.path("warehouse.duckdb"), config).unwrap();
    warehouse.execute_batch("SET TimeZone = 'UTC'; SET disabled_optimizers = 'join_filter_pushdown'").unwrap();
    warehouse
}

fn read(warehouse: &Connection, relation: &str) -> Vec<Row> {
    let mut statement = warehouse.prepare(&format!("SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {relation}")).unwrap();
    let rows = statement.query_map([], |row| {
        let cells = row.as_ref().column_names().into_iter().enumerate().filter_map(|(at, name)| {
            let text: String = row.get_unwrap::<_, Option<String>>(at)?;
            Some((name, text.trim_end_matches(" 00:00:00+00").trim_end_matches(".0").to_owned()))
        });
        Ok(cells.collect())
    });
    rows.unwrap().map(Result::unwrap).collect()
}
