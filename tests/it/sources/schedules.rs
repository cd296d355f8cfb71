//! Random schedules of all that befalls a source, against each capture mode. After each run the current rows are the
//! source's, or the run was refused and its hint mends that. The application's writes never fail.
//!
//! `SOURCE_SEED` is the first schedule's seed, and `SOURCE_SCHEDULES` their number. A seed also picks the database and
//! the mode, so that consecutive ones try every pair.

mod application;

use std::fs;
use std::thread;

use fastrand::Rng;
use itertools::Itertools;

use self::application::Application;
use crate::database::{Kind, Source};
use crate::project::{Outcome, setting, skips_long_tests};
use crate::server::{FAKETIME, Server};

const KINDS: [Kind; 3] = [Kind::Sqlite, Kind::Postgres, Kind::MariaDb];
/// Each mode's settings.
const MODES: [(&str, &str); 8] = [
    ("snapshot", ""),
    ("timestamp", "updated = 'stamp'"),
    ("sequence", "sequence = 'number'"),
    ("timestamp+sequence", "updated = 'stamp'\nsequence = 'number'"),
    ("flag", "flag = 'dirty'"),
    ("trigger", ""),
    ("statements", ""),
    ("log", ""),
];
const RUNS: usize = 4;

struct Schedule<'a> {
    rng: Rng,
    server: Option<&'a mut Server>,
    source: &'a Source,
    mode: &'static str,
    application: Application<'a>,
    /// Under the default `verify`. Without it, only what annals claims to see at its root is played.
    has_net: bool,
    /// The application's state when the source was backed up.
    backup: Option<Application<'a>>,
}

impl Schedule<'_> {
    fn annals(&self, line: &str) -> Outcome {
        eprintln!("annals {line}");
        // SQLite's clock is that of whoever opens the file.
        let clock =
            format!("LD_PRELOAD={FAKETIME} DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1 FAKETIME={:+}", self.application.clock);
        self.source.run(&format!("{} {line}", if self.server.is_none() { &clock } else { "" }))
    }

    fn step(&mut self) {
        let Self { rng, application, .. } = self;
        match rng.u8(..24) {
            0..10 => application.write(rng),
            10 | 11 => application.shift_keys(rng),
            12..15 => application.alter(rng),
            15 | 16 => application.cascade(rng, self.has_net),
            17 if self.has_net => application.write_unseen(rng),
            18 => application.write_without_triggers(rng, self.has_net),
            19 => self.shift_clock(),
            20 | 21 => self.back_up_or_restore_source(),
            22 => self.back_up_or_restore_warehouse(),
            _ if self.mode == "trigger" => _ = self.annals("capture install").expect(0, ""),
            _ => application.write(rng),
        }
    }

    /// A shift and its reverse between two runs leave no trace, so only the net can find what was written meanwhile.
    fn shift_clock(&mut self) {
        if self.has_net || !self.application.has_shifted {
            self.application.clock += self.rng.choice([-90_000, -3600, -400, 400, 3600, 90_000]).unwrap();
            self.application.has_shifted = true;
            eprintln!("the clock is at {:+} s", self.application.clock);
            self.server.iter().for_each(|server| server.shift_clock(self.application.clock));
        }
    }

    fn back_up_or_restore_source(&mut self) {
        let is_restore = self.backup.is_some();
        eprintln!("the source is {}", if is_restore { "restored" } else { "backed up" });
        match &mut self.server {
            Some(server) if is_restore => server.restore(),
            Some(server) => server.back_up(),
            None if is_restore => _ = fs::copy(self.source.path("backup.db"), self.source.path("source.db")).unwrap(),
            None => _ = fs::copy(self.source.path("source.db"), self.source.path("backup.db")).unwrap(),
        }
        match self.backup.take() {
            Some(backup) => self.application.return_to(backup),
            None => self.backup = Some(self.application.clone()),
        }
    }

    fn back_up_or_restore_warehouse(&self) {
        let [warehouse, backup] = ["warehouse.duckdb", "backup.duckdb"].map(|name| self.source.path(name));
        eprintln!("the warehouse is {}", if backup.exists() { "restored" } else { "backed up" });
        if backup.exists() { fs::rename(backup, warehouse) } else { fs::copy(warehouse, backup).map(drop) }.unwrap();
    }

    /// Returns whether it was refused.
    fn run(&mut self) -> bool {
        let (mut line, mut outcome) = ("run".to_owned(), self.annals("run"));
        let was_refused = outcome.code != Some(0);
        while outcome.code != Some(0) {
            eprint!("{}", outcome.stderr);
            let hint = outcome.stderr.split_once("hint:").unwrap_or_default().1;
            let flag =
                ["--allow-mass-delete", "--full"].into_iter().find(|flag| hint.contains(flag) && !line.contains(flag));
            line += &format!(" {}", flag.unwrap_or_else(|| panic!("no hint mends {outcome:#?}")));
            outcome = self.annals(&line);
        }
        eprint!("{}", outcome.stderr);
        self.source.assert_mirrors("t", &self.application.columns());
        self.application.has_shifted = false;
        was_refused
    }
}

/// Returns how many runs were refused.
fn play(seed: u64, (mode, settings): (&'static str, &str), server: Option<&mut Server>) -> usize {
    let mut rng = Rng::with_seed(seed);
    server.iter().for_each(|server| server.shift_clock(0));
    let source = &server.as_ref().map_or_else(Source::sqlite, |server| server.source());
    // The log of statements is trusted for nothing that it lacks.
    let has_net = rng.u8(..4) > 0 || mode == "statements";
    eprintln!(
        "SOURCE_SEED={seed}: {mode} on {:?}, {} verification",
        source.kind,
        if has_net { "with" } else { "without" }
    );
    let application = Application::install(source, mode, &mut rng);
    source.configure(&format!("[tables.t]\ncapture = '{mode}'\n{settings}\n{}", if has_net { "" } else { super::OFF }));
    if ["trigger", "log"].contains(&mode) {
        source.ok("capture install");
    }
    let mut schedule = Schedule { rng, server, source, mode, application, has_net, backup: None };
    assert!(!schedule.run());
    let mut refused = 0;
    for _ in 0..RUNS {
        (0..schedule.rng.u8(1..7)).for_each(|_| schedule.step());
        refused += usize::from(schedule.run());
    }
    source.ok("check");
    if let Some(server) = schedule.server {
        let force = if source.kind == Kind::Postgres { "(FORCE)" } else { "" };
        server.session().execute(&format!("DROP DATABASE {} {force}", source.name));
    }
    refused
}

#[test]
fn after_any_schedule_a_run_equals_the_source_or_is_refused() {
    if skips_long_tests() {
        return;
    }
    let pairs =
        MODES.into_iter().cartesian_product(KINDS).filter(|((mode, _), kind)| (*mode, *kind) != ("log", Kind::Sqlite));
    let pairs = &pairs.collect_vec();
    let (first, count) = (setting("SOURCE_SEED", 0), setting("SOURCE_SCHEDULES", 2 * pairs.len() as u64));
    let play_on = |kind| {
        let mut server = if kind == Kind::Sqlite { None } else { Some(Server::new(kind)?) };
        for server in server.iter_mut() {
            server.shift_clock(0);
            server.start();
        }
        let seeds = (first..first + count).map(|seed| (seed, pairs[seed as usize % pairs.len()]));
        let own = seeds.filter(|(_, (_, own))| *own == kind);
        Some(own.map(|(seed, (mode, _))| play(seed, mode, server.as_mut())).sum::<usize>())
    };
    if !super::verification::has_faketime() {
        return;
    }
    let refused: usize = thread::scope(|scope| {
        KINDS
            .map(|kind| scope.spawn(move || play_on(kind)))
            .into_iter()
            .filter_map(|thread| thread.join().unwrap())
            .sum()
    });
    eprintln!("{refused} of {} runs were refused", count as usize * RUNS);
    assert!(count < 20 || refused * 5 < count as usize * RUNS, "refusing is no way to pass");
}
