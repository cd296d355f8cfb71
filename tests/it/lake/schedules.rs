//! Seeded schedules of loads, late loads, schema changes, undos and erasures, under every strategy.
//!
//! `LAKE_SEED` is the schedule's seed, and `LAKE_STEPS` its length.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;

use super::{Bucket, FORMATS, Readers, assert_up_to_date, catalog_url, has_trace, local_sink};
use crate::project::{Project, setting, skips_long_tests};

pub(crate) const TABLES: &str = "
    [tables.versions]\nkey = ['id']\non_new_column = 'fill'
    [tables.latest]\nkey = ['id']\nstrategy = 'overwrite'
    [tables.wide]\nkey = ['id']\nstrategy = 'new-column'\nlayout = 'append'\nmax_values = 3
    [tables.log]\nkey = ['id']\nstrategy = 'change-table'\noverwrite = ['seen']
    [tables.split]\nkey = ['id']\nstrategy = 'history-table'\npunch_through = ['seen']
";
pub(crate) const NAMES: [&str; 5] = ["versions", "latest", "wide", "log", "split"];
pub(crate) const VIEWS: [&str; 7] = ["versions", "latest", "wide", "log", "log_changes", "split", "split_history"];

pub(crate) struct Schedule<'a> {
    project: &'a Project,
    rng: Rng,
    /// Each key's number of changes.
    rows: BTreeMap<u32, u32>,
    /// Loads in order are on even days, and late ones on odd days.
    day: u32,
    added_columns: usize,
    has_fractions: bool,
    pub(crate) forgotten: Vec<u32>,
}

impl<'a> Schedule<'a> {
    pub(crate) fn new(project: &'a Project) -> Self {
        let (rng, rows) = (Rng::with_seed(setting("LAKE_SEED", 1)), (1..=60).map(|id| (id, 0)).collect());
        Self { project, rng, rows, day: 0, added_columns: 0, has_fractions: false, forgotten: vec![] }
    }

    /// Writes the table as it is after a few more changes, and returns the file's name.
    fn export(&mut self, day: u32) -> String {
        for _ in 0..3 {
            *self.rows.entry(self.rng.u32(1..70)).or_default() += 1;
        }
        self.rows.remove(&self.rng.u32(1..70));
        let added = || 0..self.added_columns;
        let row = |(id, changes): (&u32, &u32)| {
            let more = added().map(|at| if (*id as usize + at).is_multiple_of(9) { ",x" } else { "," }).join("");
            let fraction = if self.has_fractions && *id == 7 { ".25" } else { "" };
            format!("{id},owner{id}x{},{}{fraction},{}{more}\n", changes / 2, changes.div_ceil(2) / 2, changes % 3)
        };
        let name =
            format!("{}.csv", chrono::NaiveDate::from_ymd_opt(2024, 1, 20).unwrap() + chrono::Days::new(day.into()));
        let header = added().map(|at| format!(",added {at}")).join("");
        self.project.write(&name, format!("id,name,due,seen{header}\n{}", self.rows.iter().map(row).join("")));
        name
    }

    fn next_file(&mut self) -> String {
        self.day += 2;
        self.export(self.day)
    }

    /// A command may be refused, as an undo under `overwrite` is, and must not fail otherwise.
    fn on_each(&self, line: impl Fn(&str) -> String) {
        for line in NAMES.map(line) {
            let outcome = self.project.run(&line);
            eprintln!("annals {line}: {:?}", outcome.code);
            assert!(matches!(outcome.code, Some(0 | 3)) || outcome.stderr.contains("no old versions"), "{outcome:?}");
        }
    }

    /// The first steps are one of each kind.
    pub(crate) fn step(&mut self, number: u64) {
        let kind = if number < 11 { number } else { self.rng.u64(..16) };
        self.added_columns += usize::from(kind == 3);
        self.has_fractions |= kind == 6;
        let load = |files: String| move |table: &str| format!("load {table} {files} --as-is --replace");
        match kind {
            2 => {
                let files = [self.next_file(), self.next_file()];
                self.on_each(load(files.join(" ")));
            }
            4 => {
                let day = self.rng.u32(..self.day) | 1;
                let file = self.export(day);
                self.on_each(load(file));
            }
            5 | 7 => self.on_each(|table| {
                let runs = format!("FROM _annals.runs WHERE table_name = '{table}' AND status = 'loaded' AND kind IN ('snapshot', 'delta')");
                format!("undo {} --yes", self.project.query(&format!("SELECT max(run) {runs}")))
            }),
            8 => {
                let id = self.rng.u32(1..60);
                self.forgotten.push(id);
                self.on_each(|table| format!("forget {table} {id} --yes"));
            }
            9 => {
                let file = self.next_file();
                self.on_each(load(format!("{file} --delta")));
            }
            10 => self.on_each(|table| format!("prune {table} --before 2024-01-24 --yes")),
            _ => {
                let file = self.next_file();
                self.on_each(load(file));
            }
        }
    }

    fn assert_forgotten_in(&self, folder: &str) {
        assert!(has_trace(self.project, folder, "owner"));
        for id in &self.forgotten {
            assert!(!has_trace(self.project, folder, &format!("owner{id}x")), "{folder} has key {id}");
        }
    }
}

#[test]
fn four_readers_find_the_warehouses_rows_in_a_bucket_after_each_step() {
    let Some((bucket, readers)) = Bucket::new().and_then(|bucket| Some((bucket, Readers::start()?))) else { return };
    let (project, (in_catalog, catalog)) = (&Project::new(), bucket.catalog_sink(&catalog_url(), "sigv4 = 's3'"));
    project.write("annals.toml", format!("{TABLES}{}{in_catalog}", FORMATS.map(|format| bucket.sink(format)).join("")));
    let mut schedule = Schedule::new(project);
    for number in 0..setting("LAKE_STEPS", 16) {
        schedule.step(number);
        FORMATS.iter().for_each(|format| readers.compare(project, format, &bucket.url(format), &VIEWS));
        readers.compare(project, "iceberg", &catalog, &VIEWS[..2]);
    }
    for format in FORMATS {
        bucket.download(project, format);
        schedule.assert_forgotten_in(format);
    }
}

#[test]
fn following_the_changes_leaves_what_copying_everything_would() {
    if skips_long_tests() {
        return;
    }
    let project = &Project::new();
    project.write("annals.toml", format!("publish = 'out'\n{TABLES}{}", local_sink("delta")));
    let (mut schedule, db) = (Schedule::new(project), duckdb::Connection::open_in_memory().unwrap());
    for number in 0..setting("LAKE_STEPS", 24) {
        schedule.step(number);
        assert_up_to_date(project);

        let attach = |file, name| format!("ATTACH '{}' AS {name} (READ_ONLY);", project.path(file).display());
        db.execute_batch(&(attach("warehouse.duckdb", "held") + &attach("out/history.duckdb", "published"))).unwrap();
        for view in VIEWS.into_iter().chain(["wide_current", "split_current"]) {
            let [held, published] = ["held", "published"].map(|catalog| format!("FROM {catalog}.{view}"));
            let sql = format!(
                "SELECT count(*) FROM (({held} EXCEPT ALL {published}) UNION ALL ({published} EXCEPT ALL {held}))"
            );
            assert_eq!(db.query_row(&sql, [], |row| row.get::<_, u64>(0)).unwrap(), 0, "{view}");
        }
        db.execute_batch("DETACH held; DETACH published").unwrap();
    }
    ["delta", "out"].into_iter().for_each(|folder| schedule.assert_forgotten_in(folder));
}
