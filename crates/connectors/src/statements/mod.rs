//! What a logged statement may have written. It never gives values: a plan cache also has work that was rolled back.

mod keys;
mod name;

use std::ops::ControlFlow;

use annals_core::config::same_name;
use annals_core::input::log_position::LogPosition;
use annals_core::value::time::Time;
use itertools::Itertools;
use sqlparser::ast::{
    AssignmentTarget, FromTable, ObjectName, OnConflictAction, OnInsert, SetExpr, Statement, TableFactor, TableObject,
    TableWithJoins, visit_relations, visit_statements,
};
use sqlparser::dialect::Dialect;
use sqlparser::parser::Parser;

use self::keys::Choices;
use crate::listed::Listed;

pub use self::keys::KeyLiteral;
pub use self::name::{TableName, all_named, first_named};

/// A longer statement is not parsed, since the parser's tree can be as deep as the text is long.
const LONGEST: usize = 32 << 10;
/// They run statements that the text does not show.
const CALLS: [&str; 6] = ["call", "exec", "execute", "do", "begin", "declare"];

/// One entry of the audit trail.
#[derive(Clone)]
pub struct Logged {
    /// Its number in a statement log, or its place in a binlog.
    pub id: Option<i64>,
    pub log_position: Option<LogPosition>,
    pub at: Option<Time>,
    pub command: Option<String>,
    pub text: String,
    pub effect: Effect,
}

#[derive(Clone)]
pub enum Effect {
    Writes(Vec<Write>),
    /// It may have changed any row of a table that its text mentions.
    Unclear,
    /// It may have changed any table.
    Hidden,
}

#[derive(Clone)]
pub struct Write {
    pub name: TableName,
    rows: AffectedRows,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Verb {
    Insert,
    Update,
    Delete,
    Any,
}

impl Write {
    pub fn verb(&self) -> Verb {
        match self.rows {
            AffectedRows::Inserted { .. } => Verb::Insert,
            AffectedRows::Updated { .. } => Verb::Update,
            AffectedRows::Deleted(_) => Verb::Delete,
            AffectedRows::Any => Verb::Any,
        }
    }
}

#[derive(Clone)]
enum AffectedRows {
    Any,
    /// Without a list of columns, each row has them all.
    Inserted {
        columns: Vec<String>,
        values: Vec<Vec<Option<KeyLiteral>>>,
    },
    Updated {
        assigned: Vec<String>,
        choices: Choices,
    },
    Deleted(Choices),
}

/// The rows of one table that a statement may have written.
pub enum Reach {
    Keys { keys: Vec<Vec<KeyLiteral>>, deleted: bool },
    Any,
}

/// Whether the text has the name as a word, or in quotes.
pub fn mentions(text: &str, name: &str) -> bool {
    let (text, name, in_word) = (text.to_lowercase(), name.to_lowercase(), |c: char| c.is_alphanumeric() || c == '_');
    // A quote in a name is doubled in a statement.
    let name = name.split(['"', '`', ']']).max_by_key(|part| part.len()).unwrap_or_default();
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(in_word) && !text[at + name.len()..].starts_with(in_word))
}

/// The statement's first word, past any comment, in upper case.
pub fn command_of(text: &str) -> String {
    without_comments(text).chars().take_while(char::is_ascii_alphabetic).collect::<String>().to_uppercase()
}

/// Without those at its start.
fn without_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '{');
        let comment = [("/*", "*/"), ("--", "\n"), ("#", "\n")]
            .iter()
            .find_map(|(start, end)| text.strip_prefix(start)?.split_once(end));
        match comment {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}

impl Effect {
    pub fn of(text: &str, grammar: &dyn Dialect) -> Self {
        let Some(statements) = parsed(text, grammar) else {
            let is_call = text.trim().is_empty() || CALLS.contains(&&*command_of(text).to_lowercase());
            return if is_call { Self::Hidden } else { Self::Unclear };
        };
        let mut writes = Vec::new();
        for statement in &statements {
            if visit_statements(statement, |inner| {
                stop_if(matches!(inner, Statement::Call(_) | Statement::Execute { .. }))
            })
            .is_break()
            {
                return Self::Hidden;
            }
            match writes_of(statement) {
                Some(own) => writes.extend(own),
                None => return Self::Unclear,
            }
        }
        Self::Writes(writes)
    }

    /// Of a statement whose table is known from its rows.
    pub fn on(table: &Listed) -> Self {
        Self::Writes(vec![Write {
            name: TableName(vec![table.schema.clone(), table.name.clone()]),
            rows: AffectedRows::Any,
        }])
    }
}

impl Logged {
    pub fn writes(&self) -> &[Write] {
        if let Effect::Writes(writes) = &self.effect { writes } else { &[] }
    }

    /// Whether it is not understood, and has the table's name.
    pub fn may_write_unclearly(&self, table: &Listed) -> bool {
        matches!(self.effect, Effect::Unclear) && mentions(&self.text, &table.name)
    }

    /// `columns` are all of the table's, and `key` the positions of its key among them.
    pub fn reach(&self, table: &Listed, columns: &[&str], key: &[usize]) -> Vec<Reach> {
        match &self.effect {
            Effect::Hidden => vec![Reach::Any],
            Effect::Unclear => self.may_write_unclearly(table).then_some(Reach::Any).into_iter().collect(),
            Effect::Writes(writes) => {
                let is_own = |write: &&Write| write.name.may_mean(table);
                writes.iter().filter(is_own).map(|write| write.rows.reach(columns, key).unwrap_or(Reach::Any)).collect()
            }
        }
    }
}

impl AffectedRows {
    fn reach(&self, all: &[&str], key: &[usize]) -> Option<Reach> {
        let names = key.iter().map(|position| all[*position]).collect_vec();
        let keys = match self {
            Self::Any => return None,
            Self::Inserted { columns, values } => {
                let log_position = |name: &&str| columns.iter().position(|column| same_name(column, name));
                let (places, width) = match columns.len() {
                    0 => (key.to_vec(), all.len()),
                    width => (names.iter().map(log_position).collect::<Option<_>>()?, width),
                };
                // MySQL takes 0 for the next free number.
                let part = |value: &Option<KeyLiteral>| value.clone().filter(|literal| literal.text != "0");
                let key_of = |row: &Vec<Option<KeyLiteral>>| {
                    places
                        .iter()
                        .map(|log_position| part(row.get(*log_position).filter(|_| row.len() == width)?))
                        .collect()
                };
                values.iter().map(key_of).collect::<Option<_>>()?
            }
            Self::Updated { assigned, .. }
                if assigned.iter().any(|column| names.iter().any(|name| same_name(column, name))) =>
            {
                return None;
            }
            Self::Updated { choices, .. } | Self::Deleted(choices) => choices.keys(&names)?,
        };
        Some(Reach::Keys { keys, deleted: matches!(self, Self::Deleted(_)) })
    }
}

fn parsed(text: &str, grammar: &dyn Dialect) -> Option<Vec<Statement>> {
    let statements =
        (text.len() <= LONGEST).then(|| Parser::parse_sql(grammar, without_parameters(text)).ok()).flatten();
    statements.filter(|statements| !statements.is_empty())
}

/// SQL Server's cache puts a statement's parameters before it, as `(@1 int)`.
fn without_parameters(text: &str) -> &str {
    let mut depth = 0;
    let closes = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    };
    text.starts_with("(@").then(|| text.split_once(closes)).flatten().map_or(text, |(_, rest)| rest)
}

fn stop_if(found: bool) -> ControlFlow<()> {
    if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

fn parts(name: &ObjectName) -> impl DoubleEndedIterator<Item = String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone()))
}

fn write(name: &ObjectName, rows: AffectedRows) -> Write {
    Write { name: TableName(parts(name).collect()), rows }
}

fn only_table(from: &TableWithJoins) -> Option<&ObjectName> {
    if let (TableFactor::Table { name, .. }, []) = (&from.relation, &from.joins[..]) { Some(name) } else { None }
}

/// `None` for a statement that is not understood.
fn writes_of(statement: &Statement) -> Option<Vec<Write>> {
    let is_write = |statement: &Statement| {
        matches!(
            statement,
            Statement::Insert(_)
                | Statement::Update(_)
                | Statement::Delete(_)
                | Statement::Merge(_)
                | Statement::Truncate(_)
        )
    };
    if let Some(write) = plain_write(statement) {
        return Some(vec![write]);
    }
    match statement {
        Statement::Commit { .. }
        | Statement::Rollback { .. }
        | Statement::Savepoint { .. }
        | Statement::Set(_)
        | Statement::Grant(_) => return Some(vec![]),
        Statement::StartTransaction { statements, .. } if statements.is_empty() => return Some(vec![]),
        Statement::Query(_) if visit_statements(statement, |inner| stop_if(is_write(inner))).is_continue() => {
            return Some(vec![]);
        }
        Statement::Insert(insert) if insert.multi_table_insert_type.is_some() => return None,
        Statement::Update(update) if update.output.is_some() => return None,
        Statement::Delete(delete) if delete.output.is_some() => return None,
        Statement::Query(_) => {}
        other if is_write(other) => {}
        _ => return None,
    }
    // A join, an alias or a common table expression can stand for any of its tables.
    let mut writes = Vec::new();
    let _ = visit_relations(statement, |name| {
        writes.push(write(name, AffectedRows::Any));
        stop_if(false)
    });
    Some(writes)
}

/// The write of a statement that has one table to write, and names it itself.
fn plain_write(statement: &Statement) -> Option<Write> {
    let last = |name: &ObjectName| parts(name).next_back().unwrap_or_default();
    Some(match statement {
        Statement::Insert(insert) if insert.multi_table_insert_type.is_none() && insert.output.is_none() => {
            let TableObject::TableName(name) = &insert.table else { return None };
            // A conflict on another unique key changes a row that is not named.
            let harmless = |on: &OnInsert| matches!(on, OnInsert::OnConflict(conflict) if conflict.action == OnConflictAction::DoNothing);
            let is_plain = insert.on.as_ref().is_none_or(harmless)
                && insert.or.is_none()
                && !insert.replace_into
                && !insert.overwrite;
            let rows = match insert.source.as_ref().map(|query| &*query.body) {
                Some(SetExpr::Values(values)) if is_plain => AffectedRows::Inserted {
                    columns: insert.columns.iter().map(last).collect(),
                    values: values.rows.iter().map(|row| row.content.iter().map(KeyLiteral::of).collect()).collect(),
                },
                _ => AffectedRows::Any,
            };
            write(name, rows)
        }
        Statement::Update(update) if update.from.is_none() && update.output.is_none() => {
            let targets = update.assignments.iter().flat_map(|assignment| match &assignment.target {
                AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
                AssignmentTarget::Tuple(names) => names,
            });
            let rows = AffectedRows::Updated {
                assigned: targets.map(last).collect(),
                choices: Choices::of(update.selection.as_ref()),
            };
            write(only_table(&update.table)?, if update.or.is_some() { AffectedRows::Any } else { rows })
        }
        Statement::Delete(delete) if delete.tables.is_empty() && delete.using.is_none() && delete.output.is_none() => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            write(
                only_table(from.iter().exactly_one().ok()?)?,
                AffectedRows::Deleted(Choices::of(delete.selection.as_ref())),
            )
        }
        Statement::Merge(merge) if merge.output.is_none() => {
            let TableFactor::Table { name, .. } = &merge.table else { return None };
            write(name, AffectedRows::Any)
        }
        _ => return None,
    })
}
