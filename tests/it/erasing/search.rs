//! Looks for values in every file under some folders, as raw bytes and decoded.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;

use crate::project::{Outcome, Project, listed};

/// The endings of the files that a test has written as input.
const INPUTS: [&str; 5] = ["csv", "jsonl", "txt", "toml", "db"];

pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = listed(folder).into_iter().filter(|path| !path.is_symlink());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Where any of the `markers` is. The first of the `folders` has the warehouse.
pub(crate) fn traces(folders: &[&Project], markers: &[impl AsRef<str>]) -> Vec<String> {
    let markers = markers.iter().map(AsRef::as_ref).collect_vec();
    let files = folders.iter().flat_map(|folder| files_under(&folder.path("")));
    let is_input = |path: &PathBuf| INPUTS.iter().any(|ending| path.extension().is_some_and(|own| own == *ending));
    let files = files.filter(|path| !is_input(path)).collect_vec();
    let raw = Outcome::of(Command::new("grep").env("LC_ALL", "C").args(["-laF", &markers.join("\n")]).args(&files));
    assert_eq!(raw.stderr, "");
    let mut found = raw.stdout.lines().map(String::from).collect_vec();

    let is_parquet = |path: &&PathBuf| fs::read(path).unwrap().ends_with(b"PAR1");
    let parquet = files.iter().filter(is_parquet).collect_vec();
    let tables = "SELECT concat('_annals.', table_name) FROM duckdb_tables() WHERE schema_name = '_annals'";
    let of_table = |table: &str| {
        format!(
            "SELECT 'the warehouse''s {table}' AS place, CAST(r AS VARCHAR) AS text FROM {table} r
             UNION ALL SELECT 'the warehouse''s statistics', CAST(stats AS VARCHAR) FROM pragma_storage_info('{table}')"
        )
    };
    // Only now, since a command clears what a killed one has left.
    let mut decoded = folders[0].query(tables).lines().map(of_table).collect_vec();
    for file in parquet.iter().filter(|path| path.exists()).map(|path| format!("'{}'", path.display())) {
        decoded.push(format!("SELECT {file}, CAST(r AS VARCHAR) FROM read_parquet({file}) r"));
    }
    let (decoded, pattern) = (decoded.join(" UNION ALL "), markers.join("|"));
    let places =
        folders[0].query(&format!("SELECT DISTINCT place FROM ({decoded}) WHERE regexp_matches(text, '{pattern}')"));
    found.extend(places.lines().map(String::from));
    found
}

/// The rows that are deleted and still in the warehouse's blocks. No query decodes those, so there must be none.
pub(crate) fn dead_rows(project: &Project) -> u64 {
    let tables = project
        .query("SELECT table_name FROM duckdb_tables() WHERE schema_name = '_annals' AND table_name <> 'format'");
    let dead = |table: &str| {
        format!(
            "(SELECT coalesce(sum(count), 0) FROM pragma_storage_info('_annals.{table}') WHERE column_path = '[0]')
             - (SELECT count(*) FROM _annals.{table})"
        )
    };
    project.query(&format!("SELECT {}", tables.lines().map(dead).join(" + "))).parse().unwrap()
}
