//! The tables that a statement names.

use annals_core::config::same_name;
use sqlparser::ast::visit_relations;
use sqlparser::dialect::Dialect;

use super::{parsed, parts, stop_if, without_comments, without_parameters};
use crate::listed::Listed;

/// The words between a statement's command and its table.
const FILLER: [&str; 10] =
    ["into", "from", "table", "only", "ignore", "if", "exists", "low_priority", "high_priority", "quick"];
const COMMANDS: [&str; 8] = ["insert", "replace", "update", "delete", "merge", "truncate", "alter", "drop"];

/// Its parts: the table's own name, after any schema and database.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TableName(pub(super) Vec<String>);

impl TableName {
    /// Counted from the table's own name.
    fn part(&self, from_end: usize) -> Option<&str> {
        self.0.iter().rev().nth(from_end).map(String::as_str).filter(|part| !part.is_empty())
    }

    pub fn table(&self) -> &str {
        self.part(0).unwrap_or_default()
    }

    /// A name without a schema may be of any.
    pub fn may_mean(&self, table: &Listed) -> bool {
        same_name(self.table(), &table.name) && self.part(1).is_none_or(|schema| same_name(schema, &table.schema))
    }

    /// The same, unless it names another database than this one.
    pub fn means(&self, table: &Listed, database: &str) -> bool {
        self.may_mean(table) && self.part(2).is_none_or(|own| same_name(own, database))
    }
}

/// The table that follows the command of a lone statement. It takes no parser, and so no limit on the text's length.
pub fn first_named(text: &str) -> Option<TableName> {
    let text = without_comments(without_parameters(text));
    let mut words = text.split(|c: char| c.is_whitespace() || c == '(').filter(|word| !word.is_empty());
    let is_among = |word: &str, all: &[&str]| all.iter().any(|own| own.eq_ignore_ascii_case(word));
    words
        .next()
        .filter(|command| is_among(command, &COMMANDS) && !text.trim_end().trim_end_matches(';').contains(';'))?;
    let name = words.find(|word| !is_among(word, &FILLER))?.trim_end_matches(';');
    Some(TableName(name.split('.').map(|part| part.trim_matches(['"', '`', '[', ']']).into()).collect()))
}

/// Every table that the text reads or writes. It is empty if the text cannot be parsed.
pub fn all_named(text: &str, grammar: &dyn Dialect) -> Vec<TableName> {
    let mut names = Vec::new();
    for statement in parsed(text, grammar).unwrap_or_default() {
        let before = names.len();
        let _ = visit_relations(&statement, |name| {
            names.push(TableName(parts(name).collect()));
            stop_if(false)
        });
        // Such as a statement that sets a password.
        if names.len() == before {
            return vec![];
        }
    }
    names
}
