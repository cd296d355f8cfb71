//! Plants markers in keys and columns, takes them through all that annals does, erases some, and searches for those.
//!
//! `ERASE_SEED` is the first story's seed, and `ERASE_STORIES` their number.

use std::io::Write;
use std::net::TcpListener;
use std::process::Stdio;

use fastrand::Rng;
use flate2::write::GzEncoder;
use itertools::Itertools;

use super::search::{dead_rows, traces};
use crate::project::{Outcome, Project, setting, skips_long_tests};

const STRATEGIES: [&str; 5] = ["new-row", "overwrite", "new-column", "change-table", "history-table"];
const COLUMNS: [&str; 5] = ["name", "email", "secret", "region", "n"];
const PEOPLE: u8 = 8;
/// How many values a person has in a column, over time.
const VALUES: u8 = 3;
const LOADING: [&str; 8] = [
    "staged",
    "recorded",
    "stored",
    "before-commit",
    "after-commit",
    "file-published",
    "manifest-written",
    "generation-switched",
];
const ERASING: [&str; 7] = [
    "before-commit",
    "after-commit",
    "file-published",
    "generation-switched",
    "purge-copied",
    "logs-removed",
    "replaced",
];

/// Eight characters, which is all that DuckDB's statistics keep of a text.
fn marker(person: u8, column: &str, value: u8) -> String {
    format!("q{:07x}", xxhash_rust::xxh3::xxh3_64(format!("{person}{column}{value}").as_bytes()) >> 36)
}

fn markers(people: impl IntoIterator<Item = u8>, columns: &[&str]) -> Vec<String> {
    let values = columns.iter().cartesian_product(0..VALUES);
    people
        .into_iter()
        .cartesian_product(values)
        .map(|(person, (column, value))| marker(person, column, value))
        .collect()
}

struct Story {
    rng: Rng,
    project: Project,
    /// TMPDIR, and where files are saved.
    elsewhere: Project,
    /// The source's exports, which annals does not keep.
    exports: Project,
    is_compound: bool,
    has_sink: bool,
    erased: Vec<String>,
}

impl Story {
    fn run(&self, line: &str, stdin: Stdio) -> Outcome {
        eprintln!("{line}");
        let outcome = Outcome::of(self.project.command(line).env("TMPDIR", self.elsewhere.path("")).stdin(stdin));
        let said = format!("{}{}", outcome.stdout, outcome.stderr);
        assert!(!self.erased.iter().any(|marker| said.contains(marker)) && !said.contains("bug"), "{outcome:#?}");
        assert!(outcome.code != Some(1) || (self.has_sink && said.contains("stored and not sent")), "{outcome:#?}");
        outcome
    }

    fn key(&self, person: u8) -> Vec<String> {
        [marker(person, "email", 0)].into_iter().chain(self.is_compound.then(|| marker(person, "region", 0))).collect()
    }

    fn row(&mut self, person: u8, is_json: bool, is_flawed: bool) -> String {
        let value = |column: &str| match column {
            "n" => "1".into(),
            "email" | "region" => marker(person, column, 0),
            _ => marker(person, column, self.rng.u8(..VALUES)),
        };
        let (mut fields, flaw) = (COLUMNS.map(value), self.rng.u8(..if is_flawed { 10 } else { 1 }));
        let spelt = |fields: &[String]| match is_json {
            true => format!(
                "{{{}}}",
                COLUMNS.iter().zip(fields).map(|(name, value)| format!("{name:?}:{value:?}")).join(",")
            ),
            false => fields.join(","),
        };
        let whole = spelt(&fields);
        match (flaw, is_json) {
            (1, _) => {
                fields[4] = marker(person, "name", 0);
                spelt(&fields)
            }
            (2, _) => format!("{whole}\n{}", whole.replacen(&fields[0], "other", 1)),
            (3, false) => format!("{},{whole}", marker(person, "secret", 1)),
            (4, false) => format!("\"{}\"x,{}", fields[0], fields[1..].join(",")),
            (3, true) => whole[..self.rng.usize(1..whole.len())].into(),
            (4, true) => whole.replacen(':', "", 1),
            _ => whole,
        }
    }

    /// At any of some days, so that it may be late, or restate another.
    fn load(&mut self, is_flawed: bool, killed_at: &str) {
        let (is_json, day) = (self.rng.bool(), self.rng.u8(1..20));
        let people = (0..PEOPLE).filter(|_| !is_flawed || self.rng.u8(..5) > 0).collect_vec();
        let rows = people.into_iter().map(|person| self.row(person, is_json, is_flawed) + "\n").join("");
        let (format, text) = if is_json { ("jsonl", rows) } else { ("csv", format!("{}\n{rows}", COLUMNS.join(","))) };
        let mut packed = GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(text.as_bytes()).unwrap();
        self.exports.write("t", text).write("t.gz", packed.finish().unwrap());
        let input = self.rng.choice([self.exports.path("t"), self.exports.path("t.gz"), "-".into()]).unwrap();
        let flags = ["--on-bad-row quarantine", "--on-bad-row quarantine", "--replace", "--delta"];
        let mut flags = flags.into_iter().filter(|_| self.rng.bool()).unique().join(" ");
        if !flags.contains("delta") && self.rng.u8(..4) == 0 {
            flags += " --scope region";
        }
        let line = format!(
            "ANNALS_FAILPOINT={killed_at} load t {} --format {format} --as-of 2024-01-{day:02} {flags}",
            input.display()
        );
        self.run(&line, std::fs::File::open(self.exports.path("t")).unwrap().into());
    }

    fn step(&mut self) {
        let point = self.rng.choice(LOADING).unwrap();
        let line = match self.rng.u8(..14) {
            0..6 => return self.load(true, ""),
            6 | 7 => return self.load(true, point),
            8 => format!("undo {} --yes", self.rng.u8(2..6)),
            9 => format!("ANNALS_FAILPOINT={point} undo {} --yes", self.rng.u8(2..6)),
            10 => "publish second".into(),
            11 => format!("ANNALS_FAILPOINT={point} publish {}", self.elsewhere.path("third").display()),
            12 => format!(
                "ANNALS_FAILPOINT=written-aside backup {}",
                self.elsewhere.path("backups/copy.duckdb").display()
            ),
            _ => "ANNALS_FAILPOINT=written-aside show t --to-file results/t.parquet".into(),
        };
        self.run(&line, Stdio::null());
    }

    fn traces(&self) -> Vec<String> {
        traces(&[&self.project, &self.elsewhere], &self.erased)
    }

    /// It may be killed first. Later loads bring the same values again, in good rows and bad.
    fn erase(&mut self, line: &str, markers: Vec<String>) {
        assert!(!traces(&[&self.project], &markers).is_empty());
        self.step();
        if self.rng.bool() {
            let point = self.rng.choice(ERASING).unwrap();
            assert_eq!(self.run(&format!("ANNALS_FAILPOINT={point} {line} --yes"), Stdio::null()).code, None);
        }
        self.run(&format!("{line} --yes"), Stdio::null()).expect(self.has_sink.into(), "");
        self.erased.extend(markers);
        assert_eq!((self.traces(), dead_rows(&self.project)), (vec![], 0));
        (0..3).for_each(|_| self.load(true, ""));
        assert_eq!(self.traces(), [""; 0]);
    }
}

fn play(seed: u64) {
    let (mut rng, strategy) = (Rng::with_seed(seed), STRATEGIES[seed as usize % STRATEGIES.len()]);
    eprintln!("ERASE_SEED={seed}");
    let (is_compound, has_sink) = (rng.bool(), cfg!(feature = "kafka") && seed % 3 == 1);
    // A broker that never answers, so that the changes stay in the queue.
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let sink = format!(
        "sink = 'bus'\nmode = 'retract'\n[sinks.bus]\nurl = 'kafka://{}'\ntimeout = '100ms'",
        broker.local_addr().unwrap()
    );
    let config = format!(
        "publish = 'published'\n[tables.t]\nkey = {}\nstrategy = '{strategy}'\ntypes = {{ n = 'int' }}\n{}\n{}",
        if is_compound { "['email', 'region']" } else { "['email']" },
        rng.choice(["", "overwrite = ['secret']", "punch_through = ['name']"]).unwrap(),
        if has_sink { &sink } else { "" }
    );
    let [project, elsewhere, exports] = [(); 3].map(|()| Project::new());
    project.write("annals.toml", config);
    let mut story = Story { rng, project, elsewhere, exports, is_compound, has_sink, erased: vec![] };
    story.load(false, "");
    (0..7).for_each(|_| story.step());

    // Whatever has happened, the two are stored now.
    let everyone = (0..PEOPLE).map(|person| story.row(person, false, false) + "\n").join("");
    story.exports.write("last.csv", format!("{}\n{everyone}", COLUMNS.join(",")));
    story.run(&format!("load t {} --as-of 2024-01-20", story.exports.path("last.csv").display()), Stdio::null());
    story.exports.write("keys.txt", [2, 5].map(|person| story.key(person).join(",") + "\n").concat());
    let (line, people) = match story.rng.u8(..3) {
        0 => (format!("forget t {}", story.key(2).join(" ")), vec![2]),
        1 => (format!("forget t --where \"email IN ('{}', '{}')\"", story.key(2)[0], story.key(5)[0]), vec![2, 5]),
        _ => (format!("forget t --keys-from {}", story.exports.path("keys.txt").display()), vec![2, 5]),
    };
    story.erase(&line, markers(people, &COLUMNS));
    story.erase("alter t --drop-column secret", markers(0..PEOPLE, &["secret"]));
    story.project.ok("check");
    assert_ne!(story.project.query("SELECT count(*) FROM t_current"), "0");
}

#[test]
fn no_file_has_a_marker_once_it_is_erased() {
    if skips_long_tests() {
        return;
    }
    let first = setting("ERASE_SEED", 0);
    (first..first + setting("ERASE_STORIES", 5)).for_each(play);
}

#[test]
fn without_the_purge_the_search_finds_the_values_and_the_next_load_purges() {
    let project = Project::new();
    project.write("t.csv", "id,v\n1,Hidden\n2,b\n").ok("load t t.csv --key id --as-of 2024-01-01");
    assert_eq!(project.run("ANNALS_FAILPOINT=purge-copied forget t 1 --yes").code, None);
    assert_eq!(project.query("SELECT v FROM t"), "b");
    assert!(!traces(&[&project], &["Hidden"]).is_empty() && dead_rows(&project) > 0);
    project.ok("load t t.csv --as-of 2024-01-02");
    assert_eq!(traces(&[&project], &["Hidden"]), [""; 0]);
}
