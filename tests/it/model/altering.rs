//! A table that is altered between its loads has the history of one that had its last shape from the start.

use std::collections::{BTreeMap, BTreeSet};

use annals::{AlterOptions, Annals, LoadOptions, Options, Strategy, UndoOptions};
use itertools::Itertools;

use super::naive::Load;
use super::random::{World, date};
use super::shapes::Row;
use super::{open, read};
use crate::project::{Project, rounds, setting};

const STEPS: usize = 9;
const DAYS: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    RenameTable,
    RenameColumn,
    DropColumn,
    Strategy(Strategy),
    /// No columns means no key.
    Key(&'static [&'static str]),
    Hash(&'static str),
    Normalize,
}

/// Each is played with the inputs that say the same under both shapes.
const STORIES: [(Inputs, &[Change]); 12] = [
    (Inputs::Any, &[Change::RenameColumn, Change::Strategy(Strategy::ChangeTable), Change::RenameTable]),
    (Inputs::Any, &[Change::Key(&["code"]), Change::Normalize]),
    (Inputs::Whole, &[Change::Key(&[]), Change::DropColumn, Change::Normalize]),
    // Under a hashed key, a malformed row has no key that can be read, so its snapshot ends none.
    (Inputs::Whole, &[Change::Hash("v"), Change::Key(&["tenant", "id"]), Change::Hash("id")]),
    (Inputs::Whole, &[Change::Key(&["id", "region"]), Change::Strategy(Strategy::NewColumn)]),
    (Inputs::Any, &[Change::DropColumn, Change::Strategy(Strategy::HistoryTable), Change::Hash("x")]),
    (Inputs::Whole, &[Change::Key(&["id", "v"]), Change::Key(&["code"])]),
    (Inputs::Whole, &[Change::Key(&[]), Change::RenameColumn, Change::Key(&["id"])]),
    (Inputs::Any, &[Change::Strategy(Strategy::Overwrite), Change::Key(&["code"]), Change::RenameTable]),
    (Inputs::Any, &[Change::Normalize, Change::Hash("v"), Change::Strategy(Strategy::NewColumn)]),
    (Inputs::Whole, &[Change::Key(&[]), Change::Hash("v")]),
    (Inputs::Any, &[Change::Strategy(Strategy::NewColumn), Change::Strategy(Strategy::NewRow), Change::DropColumn]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Inputs {
    Any,
    /// Snapshots of the whole table, one a day, with no bad row. A delta cannot say that a row has left its key.
    Whole,
}

#[test]
fn an_altered_table_has_the_history_of_one_that_was_loaded_in_its_new_shape() {
    let first = setting("MODEL_SEED", 0);
    for seed in first..first + rounds("MODEL_SCHEDULES", 3, 12) {
        play(seed);
    }
}

fn play(seed: u64) {
    let (inputs, changes) = STORIES[seed as usize % STORIES.len()];
    let mut world = World::new(seed, setting("MODEL_KEYS", 60) as u32, DAYS);
    let (mut altered, mut from_the_start) = (Twin::new(&[]), Twin::new(changes));
    let mut due = changes.iter().map(|_| world.rng.usize(1..STEPS - 1)).sorted().zip(changes).peekable();
    let (mut runs, mut days, mut log) = (Vec::new(), BTreeSet::new(), Vec::new());
    for step in 0..STEPS {
        while let Some((_, change)) = due.next_if(|(at, _)| *at == step) {
            log.push(format!("{change:?}"));
            altered.alter(*change);
        }
        if runs.len() > 1 && world.rng.u8(..5) == 0 {
            let at = world.rng.usize(..runs.len());
            let [one, other]: [i64; 2] = runs[at];
            // `overwrite` can undo only its last run, and a table without a key none whose rows it has counted anew.
            if !changes.contains(&Change::Strategy(Strategy::Overwrite)) && altered.undo(one) {
                assert!(from_the_start.undo(other));
                log.push(format!("undo {}", runs.remove(at)[0]));
            }
        }
        // The key of a malformed row is a guess among its fields, so erasing a column erases the guesses that match no key.
        let erases = changes.iter().any(|change| matches!(change, Change::DropColumn | Change::Hash(_)));
        let fits = |load: &Load| match inputs {
            Inputs::Any => !erases || load.snapshot.as_ref().is_none_or(|snapshot| snapshot.quarantined.is_empty()),
            Inputs::Whole => load.is_whole(),
        };
        let load = std::iter::repeat_with(|| world.load()).find(fits).unwrap();
        if inputs == Inputs::Any || days.insert(load.snapshot.as_ref().unwrap().day) {
            runs.push([altered.load(&load), from_the_start.load(&load)]);
            log.push(format!("run {}: {:?}", runs.last().unwrap()[0], load.snapshot));
        }
        if due.peek().is_none() && from_the_start.changes == altered.loaded_with {
            let [found, expected] = [&altered, &from_the_start].map(Twin::views);
            assert_eq!(found.keys().collect_vec(), expected.keys().collect_vec(), "seed {seed}");
            for (view, rows) in &found {
                let [surplus, missing] = [(rows, &expected[view]), (&expected[view], rows)].map(|(one, other)| {
                    one.iter().filter(|(row, times)| other.get(row) != Some(times)).take(3).collect_vec()
                });
                assert_eq!(surplus, missing, "{view}, seed {seed}\n{}", log.join("\n"));
            }
        }
    }
    altered.project.ok("check");
}

/// A warehouse, and the changes that its table has had.
struct Twin {
    project: Project,
    changes: Vec<Change>,
    /// Those that its last load went by. A setting reaches the past with a load.
    loaded_with: Vec<Change>,
}

impl Twin {
    fn new(changes: &[Change]) -> Self {
        Self { project: Project::new(), changes: changes.to_vec(), loaded_with: vec![] }
    }

    fn table(&self) -> &'static str {
        if self.changes.contains(&Change::RenameTable) { "u" } else { "t" }
    }

    fn open(&self) -> Annals {
        let mut settings = BTreeMap::from([("key", "['id']".to_owned()), ("on_bad_row", "'quarantine'".into())]);
        let mut hashed = Vec::new();
        for change in &self.changes {
            settings.extend(match *change {
                Change::RenameTable => vec![],
                Change::RenameColumn => vec![("rename", "{ v = 'value' }".into())],
                Change::DropColumn => vec![("ignore", "['w']".into())],
                Change::Strategy(strategy) => vec![("strategy", format!("'{strategy}'"))],
                Change::Key(key) => vec![("key", format!("{key:?}")), ("keyless", key.is_empty().to_string())],
                Change::Hash(column) => {
                    hashed.push(column);
                    vec![("hash", format!("{hashed:?}"))]
                }
                Change::Normalize => vec![("normalize", "{ v = 'lower', x = 'round(0)' }".into())],
            });
        }
        let section = settings.iter().map(|(name, value)| format!("{name} = {value}\n")).join("");
        let config = format!("threads = 1\nhash_key = 'secret'\n[defaults]\n{section}[tables.{}]\n", self.table());
        let mut options = Options::default();
        options.config = Some(self.project.write("annals.toml", config).path("annals.toml"));
        Annals::open(&options).unwrap()
    }

    fn alter(&mut self, change: Change) {
        let mut options = AlterOptions::default();
        match change {
            Change::RenameTable => options.rename_to = Some("u".into()),
            Change::RenameColumn => options.rename_columns = vec![("v".into(), "value".into())],
            Change::DropColumn => options.drop_columns = vec!["w".into()],
            Change::Strategy(strategy) => options.strategy = Some(strategy),
            Change::Key(key) => {
                (options.key, options.keyless) = (key.iter().map(|&name| name.into()).collect(), key.is_empty())
            }
            Change::Hash(_) | Change::Normalize => return self.changes.push(change),
        }
        self.open().alter(self.table(), &options).unwrap();
        self.changes.push(change);
    }

    fn load(&mut self, load: &Load) -> i64 {
        let mut options = LoadOptions::default();
        (options.replace, options.allow_mass_delete, options.as_is) = (true, true, true);
        load.describe(&mut options);
        // `code` and `tenant` follow from the id, and one value of v in four is a small letter.
        let widened =
            load.csv.lines().map(|line| match line.split_once(',').map(|(id, rest)| (id.parse::<u32>(), rest)) {
                Some((Ok(id), rest)) if id % 4 == 0 => format!("{id},k{id},{},{}\n", id % 3, rest.replace('B', "a")),
                Some((Ok(id), rest)) => format!("{id},k{id},{},{rest}\n", id % 3),
                _ => line.replacen("id", "id,code,tenant", 1) + "\n",
            });
        let file = self.project.write("input.csv", widened.collect::<String>()).path("input.csv");
        let report = self.open().load(self.table(), &[file], &options).unwrap().remove(0);
        assert!(report.error.is_none(), "{:?}\n{report:?}", self.changes);
        self.loaded_with.clone_from(&self.changes);
        report.run
    }

    fn undo(&self, run: i64) -> bool {
        self.open().undo(run, &UndoOptions::default()).is_ok()
    }

    /// How often each view has each row, `version_id` aside.
    fn views(&self) -> BTreeMap<String, BTreeMap<Row, usize>> {
        let warehouse = open(&self.project);
        let views = read(&warehouse, "duckdb_views() WHERE NOT internal AND schema_name = 'main'");
        let keeps_past = !self.changes.contains(&Change::Strategy(Strategy::Overwrite));
        let pasts = (0..DAYS).filter(|_| keeps_past).map(|day| format!("{}_as_of('{}')", self.table(), date(day)));
        let rows_of = |view: String| {
            let mut rows = read(&warehouse, &view);
            rows.iter_mut().for_each(|row| drop(row.remove("version_id")));
            (view, rows.into_iter().counts().into_iter().collect())
        };
        views.iter().map(|view| view["view_name"].clone()).chain(pasts).map(rows_of).collect()
    }
}
