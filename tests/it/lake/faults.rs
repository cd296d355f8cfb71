//! Kills, failing requests and rival writers, while a reader watches. It must find whole runs only, and no row twice.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use itertools::Itertools;
use serde_json::json;

use super::relay::{self, Treatment};
use super::{Bucket, FORMATS, Readers, catalog_url, has_trace, local_sink};
use crate::project::{Outcome, Project, rounds};

/// A table in a bucket as Delta, as Iceberg and in the catalog, and its readers.
struct Watched {
    project: Project,
    bucket: Bucket,
    readers: Readers,
    /// Each table's format, and the URL of its sink.
    tables: [(&'static str, String); 3],
}

/// Writes a night's file, in which a tenth of the rows change, and returns the command that loads it.
fn night(project: &Project, number: u64) -> String {
    let rows = (number..number + 100).map(|id| format!("{id},v{}\n", (id + number) / 10)).join("");
    let day = chrono::NaiveDate::from_ymd_opt(2024, 1, 1).unwrap() + chrono::Days::new(number);
    project.write(&format!("{day}.csv"), format!("id,v\n{rows}"));
    format!("load t {day}.csv --key id")
}

impl Watched {
    /// `through` gives the URL by which annals is to reach a server.
    fn start(through: impl Fn(&str) -> String) -> Option<Self> {
        let (bucket, readers, project) = (Bucket::new()?, Readers::start()?, Project::new());
        let relayed = Bucket { endpoint: through(&bucket.endpoint), name: bucket.name.clone() };
        let (in_catalog, catalog) = relayed.catalog_sink(&through(&catalog_url()), "");
        project.write("annals.toml", FORMATS.map(|format| relayed.sink(format)).join("") + &in_catalog);
        project.ok(&night(&project, 0));
        let tables = [("delta", bucket.url("delta")), ("iceberg", bucket.url("iceberg")), ("iceberg", catalog)];
        readers.call(json!(["watch", tables.iter().map(|(format, url)| (format, format!("{url}/t"))).collect_vec()]));
        Some(Self { project, bucket, readers, tables })
    }

    fn spawn(&self, line: &str) -> Child {
        self.project.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Every reader now finds all of the history, and the watcher has seen at least so many nights, each whole.
    fn finish(self, nights: u64) {
        let seen = self.readers.call(json!(["stop", self.project.path("warehouse.duckdb")]));
        assert!(seen.as_u64().unwrap() >= nights, "{seen}");
        self.tables.iter().for_each(|(format, url)| self.readers.compare(&self.project, format, url, &["t"]));
        // Whatever was left behind, an erasure reaches.
        self.project.ok("forget t --where \"v = 'v1'\" --yes");
        for format in FORMATS {
            self.bucket.download(&self.project, format);
            assert_eq!(
                self.project.query(&format!("SELECT count(*) FROM '{format}/t/data/*[0-9a-f].parquet' WHERE v = 'v1'")),
                "0"
            );
        }
    }
}

#[test]
fn a_kill_during_a_commit_leaves_whole_runs() {
    let Some(watched) = Watched::start(str::to_owned) else { return };
    let (wanted, mut kills, mut delivery) = (rounds("LAKE_KILLS", 10, 100), 0, None);
    for number in 1.. {
        let mut load =
            watched.spawn(&format!("ANNALS_FAILPOINT=after-commit:wait {}", night(&watched.project, number)));
        BufReader::new(load.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        drop(load.stdin.take());
        let started = Instant::now();
        // Every tenth night is left alone, to learn how long the commits take.
        if let Some(delivery) = delivery.filter(|_| number % 10 != 0 && kills < wanted) {
            std::thread::sleep(std::time::Duration::mul_f64(delivery, fastrand::f64()));
            load.kill().unwrap();
            kills += u64::from(load.wait().unwrap().code().is_none());
            watched.readers.call(json!(["look"]));
        } else {
            Outcome::from(load.wait_with_output().unwrap()).expect(0, "");
            delivery = Some(started.elapsed());
            if kills >= wanted {
                break;
            }
        }
    }
    watched.finish(wanted / 5);
}

#[test]
fn a_server_that_fails_requests_loses_no_run_and_repeats_none() {
    let is_failing = Arc::new(AtomicBool::new(false));
    let unreliable = |server: &str| {
        let is_failing = is_failing.clone();
        relay::start(server, move |request| {
            let is_commit = request.contains("if-none-match") || request.contains("add-snapshot");
            match fastrand::u8(..if is_commit { 8 } else { 40 }) {
                _ if !is_failing.load(Relaxed) => Treatment::Forward,
                0 => Treatment::Answer(503, ""),
                1 => Treatment::Answer(500, ""),
                2 => Treatment::LoseAnswer(Some(500)),
                3 => Treatment::LoseAnswer(None),
                4 if is_commit => Treatment::Answer(403, ""),
                _ => Treatment::Forward,
            }
        })
    };
    let Some(watched) = Watched::start(unreliable) else { return };
    is_failing.store(true, Relaxed);
    for number in 1..=15 {
        let outcome = watched.project.run(&night(&watched.project, number));
        assert!(outcome.code == Some(0) || outcome.stderr.contains("the next run catches it up"), "{outcome:?}");
        watched.readers.call(json!(["look"]));
    }
    is_failing.store(false, Relaxed);
    watched.project.ok(&night(&watched.project, 15));
    watched.finish(5);
}

#[test]
fn of_two_writers_at_once_each_commit_has_one() {
    let Some(watched) = Watched::start(str::to_owned) else { return };
    let project = &watched.project;
    project.write("alone.toml", "");
    let race = |lines: [String; 2]| {
        lines.map(|line| watched.spawn(&line)).map(|it| Outcome::from(it.wait_with_output().unwrap()))
    };
    for number in (1..12).step_by(2) {
        project.ok(&format!("{} --config alone.toml", night(project, number)));
        for outcome in race(["publish".into(), "publish".into()]) {
            outcome.expect(0, "is up to date");
        }

        // Two copies of the warehouse load the same night.
        fs::copy(project.path("warehouse.duckdb"), project.path("copy.duckdb")).unwrap();
        let load = night(project, number + 1);
        let outcomes = race([load.clone(), format!("{load} --warehouse copy.duckdb")]);
        assert!(outcomes.iter().any(|outcome| outcome.code != Some(0)));
        for outcome in outcomes.into_iter().filter(|outcome| outcome.code != Some(0)) {
            outcome.expect(2, "annals publish --replace");
        }
        project.ok("publish --replace");
    }
    watched.finish(3);
}

#[test]
fn an_erasure_that_is_killed_at_any_step_is_finished_by_the_next_command() {
    let steps = ["lake-written", "lake-committed", "lake-checkpointed"];
    for (format, step) in FORMATS.into_iter().cartesian_product(steps).take(5) {
        let project = &Project::new();
        project.write("annals.toml", local_sink(format)).write("2024-01-01.csv", "id,v\n1,zz-secret\n2,a\n3,b\n");
        project.ok("load t 2024-01-01.csv --key id");
        // A put that was cut short.
        project.write(&format!("{format}/t/data/x.parquet#1"), "zz-secret");
        assert_eq!(project.run(&format!("ANNALS_FAILPOINT={step} forget t 1 --yes")).code, None);
        assert!(has_trace(project, format, "zz-secret"));
        project.ok("load t 2024-01-01.csv");
        assert!(!has_trace(project, format, "zz-secret"), "{format} at {step}");
    }
}

#[test]
fn a_catalog_gets_a_token_and_no_message_has_it() {
    let Some((bucket, readers)) = Bucket::new().and_then(|bucket| Some((bucket, Readers::start()?))) else { return };
    let guarded = relay::start(&catalog_url(), |request| match request.contains("/v1/oauth/tokens") {
        true if request.contains("client_id=me&client_secret=s%263cret") => {
            Treatment::Answer(200, r#"{"access_token": "t0ken"}"#)
        }
        false if request.contains("authorization: Bearer t0ken") => Treatment::Forward,
        _ => Treatment::Answer(401, r#"{"error": {"message": "wr0ng is not known"}}"#),
    });
    let project = &Project::new();
    let load = |number, settings| {
        project
            .write("annals.toml", bucket.catalog_sink(&guarded, settings).0)
            .run(&format!("SECRET=s&3cret {}", night(project, number)))
    };
    for settings in ["token = 'wr0ng'", "credential = 'me:wr0ng'"] {
        assert!(!load(0, settings).expect(1, "check the catalog's token").stderr.contains("wr0ng"));
    }
    load(1, "credential = 'me:${SECRET}'").expect(0, "");
    load(2, "token = 't0ken'").expect(0, "");
    readers.compare(project, "iceberg", &bucket.catalog_sink("", "").1, &["t"]);
}
