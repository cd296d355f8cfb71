//! Public data sets, which are not in the repository. `ANNALS_DATA` names their folder; the default is ../shared/data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::project::{Project, in_repository, left_out, listed, skips_long_tests};

pub(crate) fn data(name: &str) -> Option<PathBuf> {
    let path =
        std::env::var_os("ANNALS_DATA").map_or_else(|| in_repository("../shared/data"), PathBuf::from).join(name);
    path.canonicalize().inspect_err(|_| left_out(&format!("the data set {name}, which is not under ANNALS_DATA"))).ok()
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
}

fn dated_files(folder: &Path) -> Vec<PathBuf> {
    listed(folder).into_iter().filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with('2')).collect()
}

/// Each row's fields that are not empty, by column. Rows with too many fields are left out.
fn rows(text: &str) -> BTreeSet<BTreeMap<String, String>> {
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    let records = reader.records().map(Result::unwrap).filter(|record| record.len() <= header.len());
    let named = |record: csv::StringRecord| {
        header
            .iter()
            .zip(&record)
            .filter(|(_, field)| !field.is_empty())
            .map(|(name, field)| (name.into(), field.into()))
            .collect()
    };
    records.map(named).collect()
}

#[test]
fn sp500_as_of_each_date_is_that_file_in_any_order() {
    if skips_long_tests() {
        return;
    }
    let Some(mut files) = data("sp500").map(|folder| dated_files(&folder)) else { return };
    let (project, flags) = (Project::new(), "--key Symbol --on-bad-row quarantine");
    project.ok(&format!("load sp500 {} {flags}", files.iter().map(|file| quoted(file)).join(" ")));
    assert_eq!(files.len(), 150);
    for file in &files {
        let date = file.file_stem().unwrap().to_str().unwrap();
        let stored = project.csv(&format!("sql \"FROM sp500_as_of('{date}')\""));
        assert_eq!(rows(&stored), rows(&std::fs::read_to_string(file).unwrap()), "{date}");
    }

    let shuffled = Project::new();
    fastrand::Rng::with_seed(1).shuffle(&mut files);
    for file in &files {
        shuffled.ok(&format!("load sp500 {} {flags}", quoted(file)));
    }
    for query in [
        "SELECT * EXCLUDE (version_id) FROM sp500 ORDER BY Symbol, valid_from",
        "DESCRIBE sp500",
        "FROM _annals.columns ORDER BY ALL",
    ] {
        assert!(shuffled.query(query) == project.query(query), "{query}");
    }
    shuffled.ok("check");
}

#[test]
fn of_the_currency_codes_only_the_empty_file_is_refused() {
    let Some(files) = data("currency-codes").map(|folder| dated_files(&folder)) else { return };
    let project = Project::new();
    let load = format!(
        "load codes {} --key Entity,AlphabeticCode,WithdrawalDate",
        files.iter().map(|file| quoted(file)).join(" ")
    );
    project.run(&load).expect(3, "2024-10-21.csv has no live rows");
    assert_eq!(
        project.query("SELECT status, count(*) FROM _annals.runs GROUP BY ALL ORDER BY ALL"),
        "loaded,12\nrefused,1"
    );
    assert_eq!(rows(&project.csv("show codes")), rows(&std::fs::read_to_string(files.last().unwrap()).unwrap()));
}

#[test]
fn dlts_published_examples_give_their_tables() {
    for (example, flag, steps) in [("dlt-full", "", 3), ("dlt-incremental", "--delta", 2)] {
        let Some(folder) = data(&format!("published-examples/{example}")) else { return };
        let project = Project::new();
        for step in 1..=steps {
            let expected = std::fs::read_to_string(folder.join(format!("expected-{step}.csv"))).unwrap();
            let time = expected.lines().skip(1).flat_map(|line| line.split(',').take(2)).max().unwrap();
            project.ok(&format!(
                "load t {} --key customer_key --as-of '{time}' {flag}",
                quoted(&folder.join(format!("input-{step}.csv")))
            ));
            let found = project
                .query("SELECT valid_from, valid_to, customer_key, c1, c2 FROM t ORDER BY valid_from, customer_key");
            assert_eq!(found.replace("+00", ""), expected.lines().skip(1).join("\n"));
        }
    }
}

#[test]
fn flinks_change_events_give_its_changelogs_and_final_tables() {
    let Some(folder) = data("change-events") else { return };
    for (file, format) in [
        ("debezium-data-schema-include", "debezium"),
        ("debezium-data-schema-exclude", "debezium"),
        ("canal-data", "canal"),
        ("maxwell-data", "maxwell"),
    ] {
        let project = Project::new();
        let file = quoted(&folder.join(format!("{file}.txt")));
        project.ok(&format!("load t {file} --format {format} --key id --types weight=float"));
        let expected = |kind| {
            let text = std::fs::read_to_string(folder.join(format!("expected-{format}-{kind}.csv"))).unwrap();
            text.lines().skip(1).map(|line| line.trim_end_matches(".0").to_owned()).collect_vec()
        };
        assert_eq!(project.query("FROM t_current ORDER BY id").lines().collect_vec(), expected("final"));
        let changes = project.csv("changes t --mode retract");
        let undated = changes.lines().skip(1).map(|line| line.rsplit_once(',').unwrap().0);
        assert_eq!(undated.collect_vec(), expected("changelog"));
    }
    let keyless = quoted(&folder.join("debezium-postgres-data-replica-identity.txt"));
    Project::new()
        .run(&format!("load t {keyless} --format debezium --key id"))
        .expect(3, "line 16: a delete does not give the key");
}

#[test]
fn parquet_files_with_a_faulty_footer_give_all_their_rows() {
    let Some(folder) = data("parquet-testing") else { return };
    for (file, key, rows) in [("repeated_no_annotation", "id", 6), ("dict-page-offset-zero", "l_partkey", 39)] {
        let file = quoted(&folder.join(format!("{file}.parquet")));
        assert_eq!(Project::new().json(&format!("load t {file} --key {key}"))["runs"][0]["read"], rows);
    }
}
