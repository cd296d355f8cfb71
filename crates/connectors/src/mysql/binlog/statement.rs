//! The statements in a row binlog: those that frame a transaction, and those that may change a table with no row event.

use std::sync::LazyLock;

use annals_core::change::Change;
use annals_core::error::Result;
use itertools::Itertools;
use regex::Regex;

use super::Wanted;

/// A comment, a string, or a name or a dot. A comment that starts with `!` or `M!` is code.
const TOKEN: &str = r#"(?xs)
    /\*M?![0-9]* | /\*.*?\*/ | (?:--\s|\#)[^\n]* | '(?:[^'\\]|\\.)*'
    | `(?<quoted>(?:[^`]|``)*)` | "(?<ansi>[^"]*)" | (?<bare>[0-9A-Za-z_$[^\x00-\x7f]]+|\.)"#;

/// They change no row, whatever they name.
const HARMLESS: [&str; 8] = ["grant", "revoke", "analyze", "optimize", "flush", "view", "trigger", "index"];
const WRITES: [&str; 8] = ["insert", "update", "delete", "replace", "load", "with", "select", "do"];

pub(super) enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    Other(Words),
}

/// In lower case.
pub(super) struct Words(Vec<String>);

impl Statement {
    pub(super) fn of(text: &str) -> Self {
        let after = |start| text.strip_prefix(start).map(|rest: &str| rest.trim().to_lowercase());
        let framing = match text {
            "BEGIN" => Some(Self::Begin),
            "COMMIT" => Some(Self::Commit),
            "ROLLBACK" => Some(Self::Rollback),
            _ => after("XA START ").map(|_| Self::Begin),
        };
        framing
            .or_else(|| after("SAVEPOINT ").map(Self::Savepoint))
            .or_else(|| after("ROLLBACK TO ").map(Self::RollbackTo))
            .or_else(|| after("XA END ").map(Self::XaEnd))
            .or_else(|| after("XA COMMIT ").map(Self::XaCommit))
            .or_else(|| after("XA ROLLBACK ").map(Self::XaRollback))
            .unwrap_or_else(|| Self::Other(Words::of(text)))
    }
}

impl Words {
    fn of(text: &str) -> Self {
        static PATTERN: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| Regex::new(TOKEN));
        let tokens = PATTERN.iter().flat_map(|pattern| pattern.captures_iter(text));
        let names = tokens.filter_map(|token| ["quoted", "ansi", "bare"].iter().find_map(|group| token.name(group)));
        Self(names.map(|name| name.as_str().replace("``", "`").to_lowercase()).collect())
    }

    /// `schema` is the session's. To take a mere mention for a change costs only a snapshot.
    pub(super) fn effect(&self, table: &Wanted, schema: &str) -> Option<Change> {
        let words = self.0.iter().map(String::as_str).collect_vec();
        let is_own_schema = |schema: &str| table.schema.is_none_or(|own| own.to_lowercase() == schema.to_lowercase());
        let is_named = |at: usize| match words[..at] {
            [.., qualifier, "."] => is_own_schema(qualifier),
            _ => is_own_schema(schema),
        };
        let name = table.name.to_lowercase();
        let named = words.iter().positions(|word| *word == name).any(is_named);
        match words[..] {
            ["drop", "database" | "schema", .., dropped] if table.schema.is_some() && is_own_schema(dropped) => {}
            [verb, ..] if !named && WRITES.contains(&verb) => {
                let is_near = |near: &String| {
                    let near = near.to_lowercase();
                    near == schema.to_lowercase() || words.windows(2).any(|pair| pair == [near.as_str(), "."])
                };
                let why =
                    "the binlog has a write in statement format, which may reach it by a view or a trigger".into();
                return table
                    .written_from
                    .iter()
                    .any(is_near)
                    .then_some(Change::NeedsSnapshot { why, wrote_rows: true });
            }
            _ if !named => return None,
            ["truncate", "table", only] | ["truncate", only] if only == name => return Some(Change::Truncate),
            ["truncate", "table", _, ".", only] | ["truncate", _, ".", only] if only == name => {
                return Some(Change::Truncate);
            }
            ["create" | "drop", kind, ..] | [kind, ..] if HARMLESS.contains(&kind) => return None,
            _ => {}
        }
        let verb = words.first()?;
        let why = format!("the binlog has a statement that names it ({}), and no rows for that", verb.to_uppercase());
        Some(Change::NeedsSnapshot { why, wrote_rows: WRITES.contains(verb) || *verb == "truncate" })
    }
}
