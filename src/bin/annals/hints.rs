//! Fits a hint to the command that prints it.
//!
//! The library does not know who asks, so it names a setting as `load` takes it, mostly with its form in the config
//! beside that. `run` has no such flags, so there only the config's form stays. A way out that the command lacks in
//! both forms is left out.

use std::sync::OnceLock;

use clap::{Command, CommandFactory};
use itertools::Itertools;
use regex::{Captures, Regex};

use crate::args::Cli;

/// The flags of `load` that are no settings.
const OF_ONE_COMMAND: [&str; 4] = ["as-of", "as-is", "replace", "allow-mass-delete"];
/// What a value is, after a flag: it is in quotes, or is no word of the sentence.
const VALUE: &str = r"'[^']*'|[^\sa-z(]\S*[^\s.,]|[^\sa-z(]";

static COMMAND: OnceLock<String> = OnceLock::new();

pub(crate) fn adapt_to(command: &str) {
    COMMAND.get_or_init(|| command.into());
}

pub(crate) fn adapt(hint: &str) -> String {
    match COMMAND.get() {
        // The demo prints what other commands do.
        Some(command) if hint.contains("--") && command != "demo" => for_command(hint, command),
        _ => hint.into(),
    }
}

fn for_command(hint: &str, name: &str) -> String {
    let mut cli = Cli::command();
    cli.build();
    let (Some(command), Some(load)) = (cli.find_subcommand(name), cli.find_subcommand("load")) else {
        return hint.into();
    };
    let has = |command: &Command, flag: &str| command.get_arguments().any(|argument| argument.get_long() == Some(flag));
    let lacking = load.get_arguments().filter(|argument| argument.get_long().is_some_and(|flag| !has(command, flag)));
    // What stands in backticks is a command of its own.
    let mut commands = Vec::new();
    let mut text = replace(hint, "`[^`]*`", |found| {
        commands.push(found[0].to_owned());
        format!("`{}`", commands.len() - 1)
    });
    for argument in lacking {
        let (flag, setting) = (argument.get_long().unwrap_or_default(), argument.get_id());
        if !text.contains(&format!("--{flag}")) {
            continue;
        }
        let flag_with_value = |value: &str| format!(r"--{flag}(?: ({value})|([^\w-]|$))");
        text = replace(&text, &format!(r" \(--{flag}(?: [^)]*)?\)"), |_| String::new());
        if OF_ONE_COMMAND.contains(&flag) || name == "diff" {
            let clause = format!(
                r"(?:, or |\. |; |^)(?:[^.;,]|\.\S|, [^o]|, o[^r]|,\S)*--{flag}(?:[^\w.;-](?:[^.;]|\.\S)*)?($|\. |; )"
            );
            text = replace(
                &text,
                &clause,
                |found| if text.starts_with(&found[0]) { String::new() } else { found[1].into() },
            );
            continue;
        }
        let in_config = format!(r#"--{flag}(?: (?:'[^']*'|\S+))? \(({setting}(?: = (?:"[^"]*"|'[^']*'|[^)])*)?)\)"#);
        text = replace(&text, &in_config, |found| found[1].into());
        let choices = argument.get_possible_values().iter().map(|value| format!(r"{}\b|", value.get_name())).join("");
        text = replace(&text, &flag_with_value(&format!("{choices}{VALUE}")), |found| {
            match (found.get(1), found.get(2)) {
                (Some(value), _) => format!("{setting} = {:?}", value.as_str().trim_matches('\'')),
                (_, after) => format!("{setting}{}", after.map_or("", |after| after.as_str())),
            }
        });
    }
    replace(&text, r"`(\d+)`", |found| {
        found[1].parse().ok().and_then(|at: usize| commands.get(at).cloned()).unwrap_or_default()
    })
}

fn replace(text: &str, pattern: &str, with: impl FnMut(&Captures) -> String) -> String {
    Regex::new(pattern).map_or_else(|_| text.into(), |pattern| pattern.replace_all(text, with).into())
}
