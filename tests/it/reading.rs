//! Filters, changelogs, files and the terminal: the ways in which results come out.

use std::fs;
use std::process::Command;

use crate::project::{Outcome, Project, left_out};

fn shop() -> Project {
    let project = Project::new();
    project
        .write("2024-01-01.csv", "id,city,due\n1,Oslo,-1\n2,Lima,2\n")
        .write("2024-02-01.csv", "id,city,due\n1,Bergen,-1\n3,=1+1,3\n");
    project.ok("load t 2024-01-01.csv 2024-02-01.csv --key id");
    project
}

#[test]
fn show_takes_a_condition_on_the_users_columns() {
    let project = shop();
    assert_eq!(
        project.csv("show t --as-of 2024-01-02 --where \"t.city = 'Lima' -- a remark\""),
        "id,city,due\n2,Lima,2\n"
    );
    project.run("show t --where 'town = 1'").expect(2, "--where takes a condition");
}

#[test]
fn a_changelog_has_the_row_kinds_of_its_mode() {
    let project = shop();
    let log = |mode: &str| project.flagged(&format!("t --from 2023-01-01 --mode {mode}"))[1..].join(" ");
    assert_eq!(log("append"), "+I,1,Oslo +I,2,Lima +I,3,=1+1");
    assert_eq!(log("upsert"), "+I,1,Oslo +I,2,Lima +U,1,Bergen -D,2,Lima +I,3,=1+1");
    assert_eq!(log("retract"), "+I,1,Oslo +I,2,Lima -U,1,Oslo +U,1,Bergen -D,2,Lima +I,3,=1+1");
}

#[test]
fn to_file_goes_by_the_extension_and_a_failure_leaves_the_old_file() {
    let project = shop();
    let read = |name: &str| fs::read_to_string(project.path(name)).unwrap();
    for format in ["csv", "json", "jsonl"] {
        assert_eq!(project.run(&format!("changes t --to-file out/c.{format}")).expect(0, "Wrote 3 rows").stdout, "");
        assert_eq!(read(&format!("out/c.{format}")), project.ok(&format!("changes t --output {format}")).stdout);
    }
    project.ok("history t 1 --to-file h.parquet");
    assert_eq!(project.csv("sql \"FROM 'h.parquet'\""), project.csv("history t 1"));
    project.ok("sql 'SELECT 2::HUGEINT << 100 AS n, [-INTERVAL 1 MICROSECOND] AS i;' --to-file x.parquet");
    assert_eq!(project.query("SELECT n, i[1] FROM 'x.parquet'"), "2535301200456458802993406410752,-00:00:00.000001");

    project.run("sql 'SELECT error(1)' --to-file out/c.csv").expect(2, "");
    project.run("sql 'FROM nowhere' --to-file x.parquet").expect(2, "nowhere");
    assert_eq!(read("out/c.csv"), project.ok("changes t --output csv").stdout);
    project.run("show t --to-file warehouse.duckdb").expect(2, "end it with .csv");
}

#[test]
fn csv_keeps_a_spreadsheet_from_running_text() {
    let texts = ["=1+1", " @A1", "-1+2", "+cmd|x", "a;=1", "+47 (22) 12-34", "-1.5e-3", "-", "a; -b", "a=1"];
    let query = format!("sql \"SELECT unnest(['{}']) AS \\\"=h\\\"\" --output csv", texts.join("', '"));
    let project = shop();
    let escaped = project.run(&query).expect(0, "before 6 values").stdout;
    assert_eq!(escaped, "'=h\n'=1+1\n' @A1\n'-1+2\n'+cmd|x\na;'=1\n+47 (22) 12-34\n-1.5e-3\n-\na; -b\na=1\n");
    assert_eq!(project.ok(&format!("{query} --escape-formulas")).stdout, escaped);
    let exact = project.ok(&format!("{query} --escape-formulas=false"));
    assert_eq!((exact.stdout, exact.stderr), (format!("=h\n{}\n", texts.join("\n")), String::new()));
}

#[test]
fn no_format_passes_control_codes_to_a_terminal() {
    let project = Project::new();
    project.write("t.csv", "id,v\n1,\x1b[2J\u{9b}31m\u{202e}x\n").ok("load t t.csv --key id");
    for format in ["csv", "json", "jsonl"] {
        let Some(screen) = on_a_terminal(&project, &format!("show t --output {format}"), "") else { return };
        assert!(screen.contains("31m") && !screen.contains(['\x1b', '\u{9b}', '\u{202e}']), "{screen:?}");
    }
    assert_eq!(project.csv("show t"), "id,v\n1,\x1b[2J\u{9b}31m\u{202e}x\n");
    assert_eq!(project.json("show t")[0]["v"], "\x1b[2J\u{9b}31m\u{202e}x");
}

#[test]
fn status_raises_the_alarm_for_a_table_that_is_old_or_was_never_loaded() {
    let project = shop();
    project.ok("status --max-age 26h");
    assert!(project.run("status --max-age 0s").expect(3, "t was last loaded at").stdout.contains("new-row"));
    project
        .write("annals.toml", "[tables.waiting]")
        .run("status --max-age 26h")
        .expect(3, "waiting has never been loaded");
    project.ok("status T --max-age 26h");
    project.run("status tt --max-age 26h").expect(2, "did you mean t?");
}

/// What a command writes to a terminal of 60 columns.
fn on_a_terminal(project: &Project, line: &str, no_color: &str) -> Option<String> {
    let mut script = Command::new("script");
    if !Command::new("script").arg("--version").output().is_ok_and(|output| output.status.success()) {
        left_out("a terminal, since util-linux's script is not installed");
        return None;
    }
    script
        .args(["-qec", &format!("stty cols 60 rows 24; \"$ANNALS\" {line}"), "/dev/null"])
        .current_dir(project.path(""));
    Some(Outcome::of(script.env("ANNALS", env!("CARGO_BIN_EXE_annals")).env("NO_COLOR", no_color)).expect(0, "").stdout)
}

#[test]
fn a_terminal_gets_what_changed_in_colour_and_no_line_too_long() {
    let project = shop();
    let Some(coloured) = on_a_terminal(&project, "changes t", "") else { return };
    let painted = coloured.split("\x1b[38;5;").skip(1).map(|rest| rest.split('\x1b').next().unwrap().replace(' ', ""));
    assert_eq!(painted.collect::<Vec<_>>(), ["3mchanged", "3mBergen", "1mdeleted", "2mnew"]);
    for line in ["changes t", "history t 1", "runs"] {
        let plain = on_a_terminal(&project, line, "1").unwrap();
        assert!(!plain.contains('\x1b') && plain.lines().all(|line| line.chars().count() <= 60), "{plain}");
        assert_eq!(plain.contains("of 19 columns"), line == "runs");
    }
}

#[test]
fn a_narrow_terminal_keeps_the_column_that_changed() {
    let project = Project::new();
    let file = |city| {
        format!("id,first_name,last_name,street,city,country,segment,note\n1,Ada,Byron,Strand,{city},UK,home,\n")
    };
    project.write("2024-01-01.csv", file("Leeds")).write("2024-01-02.csv", file("York"));
    project.ok("load t 2024-01-01.csv 2024-01-02.csv --key id");
    let Some(screen) = on_a_terminal(&project, "changes t", "1") else { return };
    assert!(screen.contains("York") && screen.contains("of 10 columns") && !screen.contains("note"), "{screen}");
}
