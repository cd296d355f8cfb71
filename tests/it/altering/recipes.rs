//! The recipes of docs/source-changes.md, run as they are written.

use std::fs;
use std::process::Command;

use crate::database::Source;
use crate::project::{Outcome, in_repository};

/// The language and the text of each fenced block.
fn blocks(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

/// A script in which SQL goes to the source, TOML is the config's tables, and CSV is the last command's output.
fn script(recipe: &str, capture: &str) -> String {
    let head = format!("[defaults]\ncapture = '{capture}'\n[sources.db]\nurl = '${{URL}}'\ntimezone = 'UTC'");
    let mut lines = vec!["annals() { \"$ANNALS\" \"$@\" --output csv > output; }".to_owned()];
    let mut is_changed = false;
    for (language, text) in blocks(recipe) {
        if language == "sh" && is_changed && capture != "snapshot" && text.starts_with("annals run\n") {
            lines.push("annals capture install".into());
        }
        lines.push(match language {
            "sql" => format!("psql --quiet --set ON_ERROR_STOP=1 \"$URL\" <<'END'\n{text}END"),
            "toml" => format!("cat > annals.toml <<'END'\n{head}\n{text}END"),
            "csv" => format!("diff output - >&2 <<'END'\n{text}END"),
            _ => text.into(),
        });
        let changes_config = language == "toml" || text.contains("init --update") || text.contains("export URL");
        is_changed = changes_config || (language == "sql" && capture == "trigger");
    }
    lines.join("\n") + "\nannals check"
}

fn follow_each(capture: &str) {
    let page = fs::read_to_string(in_repository("docs/source-changes.md")).unwrap();
    let (start, recipes) = page.split_once("\n## ").unwrap();
    assert_eq!(recipes.split("\n## ").filter(|recipe| recipe.contains("```csv")).count(), 11);
    for recipe in recipes.split("\n## ") {
        // The installed pg_dump cannot read a newer server.
        let new_database = || Source::on_postgres().find(|source| !source.is_postgres_18());
        let Some((old, new)) = new_database().zip(new_database()) else { return };
        let mut shell = Command::new("bash");
        shell.args(["-exc", &script(&format!("{start}{recipe}"), capture)]).current_dir(old.path(""));
        shell.envs([("ANNALS", env!("CARGO_BIN_EXE_annals")), ("URL", &old.url), ("NEW_URL", &new.url)]);
        let outcome = Outcome::of(&mut shell);
        assert_eq!(outcome.code, Some(0), "{}\n{}", recipe.lines().next().unwrap(), outcome.stderr);
    }
}

#[test]
fn under_snapshots() {
    follow_each("snapshot");
}

#[test]
fn under_triggers() {
    follow_each("trigger");
}

#[test]
fn under_the_log() {
    follow_each("log");
}
