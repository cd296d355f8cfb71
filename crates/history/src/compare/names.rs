//! The columns of an input that settings name, and the refusal of a name that it lacks.

use annals_core::config::{Plan, same_name};
use annals_core::error::{Error, Result, did_you_mean};
use annals_core::input::Description;
use itertools::Itertools;

use crate::catalog::columns::History;
use crate::table::Table;

/// Looks up the names that settings give.
pub(super) struct Names<'a> {
    pub(super) plan: &'a Plan,
    pub(super) input: &'a Description,
}

impl Names<'_> {
    pub(super) fn stored(&self, position: usize) -> &str {
        self.plan.stored_name(&self.input.columns[position].name)
    }

    pub(super) fn position(&self, given: &str) -> Option<usize> {
        (0..self.input.columns.len()).find(|position| self.plan.means(given, self.stored(*position)))
    }

    pub(super) fn find(&self, setting: &str, given: &str) -> Result<usize> {
        self.position(given).ok_or_else(|| self.unknown(setting, given))
    }

    fn listed(&self) -> String {
        let names = || self.input.columns.iter().map(|column| &column.name);
        // What was taken for a header may be a row.
        if self.plan.has_erased && !names().any(|name| self.plan.expects(name)) {
            return "withheld".into();
        }
        names().join(", ")
    }

    fn unknown(&self, setting: &str, given: &str) -> Error {
        let near = did_you_mean(given, self.input.columns.iter().map(|column| column.name.as_str()));
        Error::usage(format!("{setting} names the column {given:?}, and {} has none", self.input.label))
            .with_hint(format!("{near}Its columns are: {}{}", self.listed(), self.header_advice()))
    }

    fn header_advice(&self) -> &'static str {
        let lacks_key = !self.input.columns.iter().any(|column| self.plan.is_key(&column.name));
        if lacks_key && self.input.delimiter().is_some() {
            ". If that is a row, name the columns with --header"
        } else {
            ""
        }
    }

    pub(super) fn refuse_twins(&self) -> Result<()> {
        let kept = self.input.columns.iter().filter(|column| !self.plan.ignores(&column.name));
        match kept.map(|column| self.plan.stored_name(&column.name)).duplicates_by(|name| name.to_lowercase()).next() {
            Some(name) if self.plan.shard.as_ref().is_some_and(|shard| same_name(&shard.column, name)) => {
                Err(Error::usage(format!(
                    "{} has a column {name:?} of its own, which source_column names",
                    self.input.label
                ))
                .with_hint("give source_column another name"))
            }
            Some(name) => Err(Error::refused(format!("{} has two columns named {name:?}", self.input.label))
                .with_hint("give each its own name there, or leave both out with ignore")),
            None => Ok(()),
        }
    }

    /// The key's positions in the input.
    pub(super) fn key(&self, table: &Table, history: &History) -> Result<Vec<usize>> {
        let (given, built) = (&self.plan.settings.key, &table.settings.key);
        if self.plan.settings.is_keyless() {
            return Ok(vec![]);
        }
        if history.is_empty() {
            let key = if given.is_empty() { &self.input.primary_key } else { given };
            if key.is_empty() {
                return Err(Error::usage(format!("no key is set, and {} declares none", self.input.label)).with_hint(
                    format!("name the columns that identify a row with key = [...] (--key), from: {}. If none do, set keyless = true (--keyless)", self.listed()),
                ));
            }
            return key.iter().map(|name| self.find("the key", name)).collect();
        }
        let is_built =
            |name: &String| built.iter().any(|stored| self.plan.means(name, stored) || same_name(name, stored));
        if given.len() != built.len() || !given.iter().all(is_built) {
            return Err(Error::usage(format!(
                "it was built with the key {}, not {}",
                built.join(","),
                given.join(",")
            ))
            .with_hint(format!(
                "use that key, or carry its history over with `annals alter {}`",
                self.alteration(table)
            )));
        }
        let missing = |name: &String| {
            if self.plan.settings.source_column.as_ref().is_some_and(|column| same_name(column, name)) {
                return Error::usage(format!(
                    "it has several sources, and nothing says which one {} is of",
                    self.input.label
                ))
                .with_hint("name that with --source");
            }
            Error::refused(format!("{} has no column {name:?}, which is in the key", self.input.label)).with_hint(
                format!(
                    "its columns are: {}. If one is the key under a new name, say so with rename = {{ NEW = {name:?} }} (--rename NEW={name}){}",
                    self.listed(),
                    self.header_advice()
                ),
            )
        };
        built.iter().map(|name| self.position(name).ok_or_else(|| missing(name))).collect()
    }

    /// The arguments of the `alter` that gives the table the plan's key.
    fn alteration(&self, table: &Table) -> String {
        let quoted = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let key = self.plan.settings.key.iter().map(|name| self.plan.stored_name(name)).collect_vec();
        let new = key.iter().filter(|name| table.column(name).is_none());
        let fill = new.map(|name| format!(" --fill {}", quoted(&format!("{name}=VALUE")))).join("");
        format!("{} --key {}{fill}", quoted(&table.name), quoted(&key.join(",")))
    }

    /// A column that the source once had may be named still. One that it never had is a misspelling.
    pub(super) fn refuse_unknown(&self, table: &Table, elsewhere: &[String]) -> Result<()> {
        let sources = table.source_columns.iter().chain(elsewhere);
        let is_known = |given: &String| {
            sources.clone().any(|source| self.plan.means(given, self.plan.stored_name(source)))
                || table.left_out.erased.contains(given)
                || table.former_names.columns.contains_key(given)
                || self.plan.is_optional(given)
        };
        let unknown = self.plan.settings.policy_columns().find(|(_, given)| !is_known(given));
        unknown.map_or(Ok(()), |(setting, given)| Err(self.unknown(setting, given)))
    }
}
