//! The command line with its examples, and what is generated from it.

use std::path::Path;

use annals::{OrFail, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use itertools::Itertools;

use crate::args::Cli;

/// The tests run these in the demo's project.
const EXAMPLES: &str = include_str!("examples.txt");

pub(crate) fn command() -> Command {
    Cli::command().mut_subcommands(|command| {
        let own = EXAMPLES.lines().filter(|line| line.split(' ').nth(1) == Some(command.get_name())).join("\n  ");
        command.after_help(format!("Examples:\n  {own}"))
    })
}

pub(crate) fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "annals", &mut script);
    String::from_utf8_lossy(&script).into()
}

pub(crate) fn man_page() -> Result<String> {
    let mut page = Vec::new();
    clap_mangen::Man::new(command()).render(&mut page).or_fail("cannot write the man page")?;
    Ok(String::from_utf8_lossy(&page).into())
}

pub(crate) fn write_man_pages(dir: &Path) -> Result<()> {
    annals::require_local(dir, "the man pages")?;
    std::fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(command(), dir))
        .or_fail(format_args!("cannot write in {}", dir.display()))
}
