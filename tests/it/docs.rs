//! The manual's queries and the help's examples, run as they are written.

use std::fs;
use std::process::Command;

use crate::logs::{Follower, eventually};
use crate::project::{Outcome, Project, in_repository};

/// The text of each fenced block in a language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn each_query_in_the_manual_gives_the_result_beneath_it() {
    let (page, project) = (fs::read_to_string(in_repository("docs/queries.md")).unwrap(), Project::new());
    let mut shell = Command::new("bash");
    shell.args(["-ec", &format!("annals() {{ \"$ANNALS\" \"$@\"; }}\n{}", blocks(&page, "sh")[0])]);
    Outcome::of(shell.env("ANNALS", env!("CARGO_BIN_EXE_annals")).current_dir(project.path(""))).expect(0, "");
    let (queries, results) = (blocks(&page, "sql"), blocks(&page, "csv"));
    assert!(queries.len() >= 6 && queries.len() == results.len());
    for (query, result) in queries.into_iter().zip(results) {
        assert_eq!(project.csv(&format!("sql {}", shlex::try_quote(query).unwrap())), result, "{query}");
    }
}

#[test]
fn every_command_has_examples_that_work_in_the_demo() {
    let project = Project::new();
    project.ok("demo .");
    let help = project.ok("--help").stdout;
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands = listed.filter(|line| !line.starts_with("   ")).map(|line| line.split_whitespace().next().unwrap());
    for command in commands.filter(|command| *command != "help") {
        let help = project.ok(&format!("{command} --help")).stdout;
        for example in help.split("Examples:\n").nth(1).unwrap().lines() {
            let line = example.strip_prefix("  annals ").unwrap().split(" > ").next().unwrap().replace('~', "home");
            // These need what the demo lacks, so they can only get past their flags.
            let (code, said) = match command {
                "init" if !line.contains("--update") => (2, "exists already"),
                "import" => (2, "cannot read"),
                "capture" => (2, "has no table"),
                _ if line.contains("events.json") => (2, "cannot read"),
                _ if line.contains("--follow") => {
                    let runs = || project.query("SELECT count(*) FROM _annals.runs");
                    let before = runs();
                    let follower = Follower::start(&project, &line["run --follow".len()..]);
                    eventually("it has read the shop", || runs() != before);
                    follower.stop().expect(0, "");
                    continue;
                }
                _ => (0, ""),
            };
            project.run(&line).expect(code, said);
        }
    }
    assert!(fs::read_to_string(project.path("home/.local/share/man/man1/annals-forget.1")).unwrap().contains("lift"));
    assert!(project.ok("man").stdout.contains(".TH annals 1"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::new();
    project.write("completions", project.ok("completions bash").stdout);
    let ask = "source completions; COMP_WORDS=(annals changes --mo); COMP_CWORD=2; _annals annals --mo changes; echo ${COMPREPLY[*]}";
    assert_eq!(Outcome::of(Command::new("bash").args(["-c", ask]).current_dir(project.path(""))).stdout, "--mode\n");
}
