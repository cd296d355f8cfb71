//! Each flag and setting that a message names exists, on the command that printed it.
//!
//! `Project::run` checks every hint and warning that any test brings about. The tests here cover those that none does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::erasing::search::files_under;
use crate::project::{Outcome, Project, in_repository};

static FLAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:^|[ (\[])--([a-z][a-z-]*)").unwrap());
static SETTING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"\b([a-z_]+) = (?:["'\[{]|true|false)"#).unwrap());
/// SQL that a hint shows as an example, or for a server.
static SQL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"such as "\w+ = '|SET GLOBAL \w+"#).unwrap());
static QUOTED_COMMAND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"`(?:annals )?([^` ]*)([^`]*)`").unwrap());

/// Each command's flags, from its help.
static FLAGS: LazyLock<BTreeMap<String, BTreeSet<String>>> = LazyLock::new(|| {
    let help =
        |words: &[&str]| Outcome::of(Command::new(env!("CARGO_BIN_EXE_annals")).args(words).arg("--help")).stdout;
    let (commands, flags) =
        (Regex::new(r"(?m)^  ([a-z]+)  ").unwrap(), Regex::new(r"(?m)^ +(?:-., )?--([a-z-]+)").unwrap());
    let of = |command: String| {
        let own = found(&flags, &help(&[&command])).collect();
        (command, own)
    };
    found(&commands, &help(&[])).map(of).collect()
});

/// Every key of the config.
static SETTINGS: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
    let schema = fs::read_to_string(in_repository("schemas/config.schema.json")).unwrap();
    found(&Regex::new(r#""(\w+)": \{"#).unwrap(), &schema).collect()
});

fn found(pattern: &Regex, text: &str) -> impl Iterator<Item = String> + use<> {
    pattern.captures_iter(text).map(|found| found[1].to_owned()).collect_vec().into_iter()
}

/// What a text names that does not exist. A command in backticks has its own flags, and the rest must be one of `commands`'.
fn unknown_names(text: &str, commands: &[&String]) -> Vec<String> {
    let mut unknown = Vec::new();
    for quoted in QUOTED_COMMAND.captures_iter(text) {
        match FLAGS.get(&quoted[1]) {
            Some(flags) => unknown.extend(found(&FLAG, &quoted[2]).filter(|flag| !flags.contains(flag))),
            None if quoted[0].starts_with("`annals ") && !quoted[1].contains('{') => unknown.push(quoted[0].into()),
            None => {}
        }
    }
    let prose = SQL.replace_all(&QUOTED_COMMAND.replace_all(text, ""), "").into_owned();
    unknown.extend(found(&FLAG, &prose).filter(|flag| !commands.iter().any(|command| FLAGS[*command].contains(flag))));
    unknown.extend(found(&SETTING, &prose).filter(|setting| !SETTINGS.contains(setting)));
    unknown
}

#[track_caller]
pub(crate) fn assert_hints_fit(command: &Command, stderr: &str) {
    let advice = stderr.lines().filter(|line| line.trim_start().starts_with("hint: ") || line.starts_with("warning: "));
    for line in advice.filter(|line| line.contains("--") || line.contains(" = ") || line.contains('`')) {
        let Some((name, _)) = command.get_args().find_map(|word| FLAGS.get_key_value(word.to_str()?)) else { return };
        assert_eq!(unknown_names(line, &[name]), [""; 0], "`annals {name}` said: {line}");
    }
}

#[test]
fn every_hint_in_the_source_names_only_what_exists() {
    let hint = Regex::new(r#"(?s)(?:with_hint|warnings\s*\.push)\(\s*(?:format!\(\s*)?"((?:[^"\\]|\\.)*)""#).unwrap();
    let files = ["src", "crates"].into_iter().flat_map(|folder| files_under(&in_repository(folder)));
    let texts = files
        .filter(|path| path.extension().is_some_and(|ending| ending == "rs"))
        .map(|path| fs::read_to_string(path).unwrap());
    let hints = texts.flat_map(|text| found(&hint, &text)).collect_vec();
    assert!(hints.len() > 200, "{}", hints.len());
    let commands = FLAGS.keys().collect_vec();
    let unescaped = hints.iter().map(|hint| hint.replace("\\\"", "\"").replace("\\\n", "").replace("{{", "["));
    let wrong = unescaped.map(|hint| (unknown_names(&hint.replace("= {", "is {"), &commands), hint));
    assert_eq!(wrong.filter(|(unknown, _)| !unknown.is_empty()).collect_vec(), []);
}

#[test]
fn the_check_tells_one_commands_flags_from_anothers() {
    let hint = "use --latest-by, or `annals load --full`, or set lastest_by = \"at\", or `annals run --full`";
    assert_eq!(unknown_names(hint, &[&"run".into()]), ["full", "latest-by", "lastest_by"]);
}

#[test]
fn a_way_out_is_a_flag_under_load_and_a_setting_under_run() {
    for (file, of_load, of_run) in [
        ("id,v\n1,A\n1,B\n", "--latest-by", "latest_by"),
        ("id,v\n1,A\n2,B,C\n", "--on-bad-row quarantine", "on_bad_row = \"quarantine\""),
        ("id,valid_from\n1,A\n", "--rename", "rename"),
        ("code,v\n1,A\n", "key", "key"),
    ] {
        let project = Project::new();
        project
            .write("in/t_2024-01-01.csv", file)
            .write("annals.toml", "[sources.in]\npath = 'in'\n[tables.t]\nkey = ['id']");
        for (line, expected) in [("load t in/t_2024-01-01.csv", of_load), ("run", of_run)] {
            let said = project.run(line).stderr;
            assert!(
                said.contains(expected) && !said.contains("t: t:") && !said.contains("t: t "),
                "{expected} in {said}"
            );
        }
    }
}

#[test]
fn a_suggestion_is_near_to_what_was_typed() {
    let project = Project::new();
    let said = |setting: &str| {
        project.write("annals.toml", format!("[tables.t]\n{setting} = []")).run("status").expect(2, setting).stderr
    };
    assert!(!said("mask").contains("did you mean"));
    assert!(said("ingore").contains("did you mean ignore?"));
}
