//! The rows of Oracle's `V$LOGMNR_CONTENTS`, from a server or a file, gathered into transactions.

pub(crate) mod file;
mod rows;
mod statement;
mod transaction;

use annals_core::change::Change;
use annals_core::spool::Spooled;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(crate) use self::rows::RedoDecoder;
pub(crate) use self::transaction::Transaction;

/// Operations by their codes. Any other changes no row.
const OPERATIONS: [(u8, &str); 19] = [
    (1, "INSERT"),
    (2, "DELETE"),
    (3, "UPDATE"),
    (DDL, "DDL"),
    (START, "START"),
    (COMMIT, "COMMIT"),
    (9, "SEL_LOB_LOCATOR"),
    (10, "LOB_WRITE"),
    (11, "LOB_TRIM"),
    (29, "LOB_ERASE"),
    (MISSING_SCN, "MISSING_SCN"),
    (ROLLBACK, "ROLLBACK"),
    (68, "XML DOC BEGIN"),
    (70, "XML DOC WRITE"),
    (71, "XML DOC END"),
    (91, "EXTENDED_STRING_BEGIN"),
    (92, "EXTENDED_STRING_WRITE"),
    (93, "EXTENDED_STRING_END"),
    (255, "UNSUPPORTED"),
];
pub(crate) const DDL: u8 = 5;
const START: u8 = 6;
const COMMIT: u8 = 7;
pub(crate) const MISSING_SCN: u8 = 34;
const ROLLBACK: u8 = 36;
/// What a server is asked for. A large object's pieces are left out, since its column must be ignored.
pub(crate) const MINED: [u8; 6] = [1, 2, 3, DDL, 91, 255];

/// From OPERATION_CODE or OPERATION.
fn operation_code(text: &str) -> u8 {
    let named = || OPERATIONS.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim())).map(|(code, _)| *code);
    text.trim().parse().ok().or_else(named).unwrap_or(0)
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    schema: String,
    table: String,
    pub operation: u8,
    row_id: String,
    /// It takes back an earlier record of its transaction.
    undoes: bool,
    /// The next record has the rest of its text.
    continued: bool,
    /// LogMiner could not make a statement of it.
    invalid: bool,
    text: String,
    /// In a file: its line, and what tells it from its transaction's other records.
    line: u64,
    address: String,
}

impl Spooled for Record {
    type Shared = ();

    fn heap_bytes(&self) -> usize {
        [&self.schema, &self.table, &self.row_id, &self.text, &self.address].into_iter().map(String::len).sum()
    }
}

impl Record {
    /// From SEG_OWNER, TABLE_NAME, OPERATION_CODE or OPERATION, ROW_ID, ROLLBACK, CSF, STATUS and SQL_REDO.
    pub(crate) fn new([schema, table, operation, row_id, rollback, csf, status, text]: [&str; 8]) -> Self {
        let is = |flag: &str, value| flag.trim() == value;
        Self {
            schema: schema.into(),
            table: table.into(),
            operation: operation_code(operation),
            row_id: row_id.into(),
            undoes: is(rollback, "1"),
            continued: is(csf, "1"),
            invalid: is(status, "2"),
            text: text.into(),
            line: 0,
            address: String::new(),
        }
    }

    fn is_of(&self, other: &Self) -> bool {
        (&self.schema, &self.table) == (&other.schema, &other.table)
    }

    fn change(&self, rows: &mut RedoDecoder) -> Option<Change> {
        let (_, name) = OPERATIONS.iter().find(|(code, _)| *code == self.operation)?;
        let words = self.text.split([' ', '\n', '\t', ';']).filter(|word| !word.is_empty()).map(str::to_lowercase);
        Some(match self.operation {
            _ if self.continued => {
                Change::bad("a statement is continued (CSF = 1), and its rest is missing", "export whole transactions")
            }
            1..=3 => match statement::parse(&self.text) {
                Some(statement) if !self.invalid => rows.change(&statement, &self.row_id),
                Some(_) => without_dictionary("a column"),
                None => Change::bad(
                    format!("the SQL_REDO of this {name} is not a statement: a quote may be out of place"),
                    "load a snapshot of the table",
                ),
            },
            DDL => match words.take(3).collect_vec().iter().map(String::as_str).collect_vec()[..] {
                ["truncate", "table", _] => Change::Truncate,
                ["grant" | "revoke" | "comment" | "analyze", ..] | [_, "index", ..] | [_, _, "index"] => return None,
                ref words => {
                    let why = format!("the redo log has a statement that names it ({})", words.first()?.to_uppercase());
                    Change::NeedsSnapshot { why, wrote_rows: false }
                }
            },
            // The first piece of a large value names its column, as `select "NOTES" into`.
            9 | 68 | 91 => {
                let column = self.text.split('"').nth(1).unwrap_or_default();
                if rows.plan.ignores(column) {
                    return None;
                }
                Change::bad(
                    format!("the column {column} is written in pieces ({name})"),
                    "list that column under ignore, or load a snapshot",
                )
            }
            255 => Change::bad("LogMiner cannot show this change (UNSUPPORTED)", "load a snapshot of the table"),
            _ => return None,
        })
    }
}

fn without_dictionary(column: &str) -> Change {
    Change::bad(
        format!("LogMiner's dictionary does not match the redo, so {column} has no name or value"),
        "mine it with a dictionary from before the table was altered, or load a snapshot",
    )
}
