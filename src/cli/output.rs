//! Results on stdout, in each `--output` format.

use std::fmt::Write as _;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use comfy_table::{Cell, CellAlignment, ContentArrangement, Table, presets};
use itertools::Itertools;
use serde_json::Value;

use super::args::Output;
use crate::error::{Error, Result};
use crate::query::{Heading, Kind, Rows};
use crate::report::RunReport;

const MOST_ROWS_ON_A_TERMINAL: u64 = 500;
const CLOSED_PIPE: &str = "the reader of stdout has gone";

/// Returns how many rows there were.
pub(super) fn rows(rows: &Rows, format: Output) -> Result<u64> {
    let mut writer = Writer::new(format);
    let written =
        rows.each(|headings, cells| writer.row(headings, cells)).and_then(|headings| writer.finish(&headings));
    unless_closed(written).map(|()| writer.count)
}

pub(super) fn reports(reports: &[RunReport], format: Output) -> Result<()> {
    let text = match format {
        Output::Json => format!("{:#}\n", serde_json::json!({ "runs": reports })),
        Output::Jsonl => reports.iter().map(|report| format!("{}\n", serde_json::json!(report))).join(""),
        Output::Table | Output::Csv => return unless_closed(report_rows(reports, format)),
    };
    say(&text)
}

pub(super) fn say(text: &str) -> Result<()> {
    unless_closed(io::stdout().write_all(text.as_bytes()).map_err(unwritable))
}

fn report_rows(reports: &[RunReport], format: Output) -> Result<()> {
    let names =
        ["run", "table", "status", "input", "as_of", "read", "inserted", "updated", "deleted", "unchanged", "rejected"];
    let kind = |at: usize| if (1..=4).contains(&at) { Kind::Text } else { Kind::Number };
    let headings =
        names.iter().enumerate().map(|(at, name)| Heading { name: (*name).into(), kind: kind(at) }).collect_vec();
    let mut writer = Writer::new(format);
    for report in reports {
        let mut fields = serde_json::json!(report);
        fields["as_of"] = report.as_of.map(|time| time.format("%Y-%m-%d %H:%M:%S%.f+00").to_string()).into();
        let text = |name: &str| match &fields[name] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let cells = names.map(text);
        writer.row(&headings, &cells.each_ref().map(Option::as_deref))?;
    }
    writer.finish(&headings)
}

struct Writer {
    format: Output,
    out: BufWriter<Stdout>,
    table: Table,
    limit: u64,
    count: u64,
}

impl Writer {
    fn new(format: Output) -> Self {
        let limit = if io::stdout().is_terminal() { MOST_ROWS_ON_A_TERMINAL } else { u64::MAX };
        Self { format, out: BufWriter::new(io::stdout()), table: Table::new(), limit, count: 0 }
    }

    fn row(&mut self, headings: &[Heading], cells: &[Option<&str>]) -> Result<()> {
        self.count += 1;
        let first = self.count == 1;
        let text = match self.format {
            Output::Table => {
                if self.count <= self.limit {
                    self.table
                        .add_row(headings.iter().zip(cells).map(|(heading, cell)| table_cell(heading.kind, *cell)));
                }
                return Ok(());
            }
            Output::Csv if first => csv_header(headings) + &csv_line(cells),
            Output::Csv => csv_line(cells),
            Output::Json => format!("{}\n  {}", if first { "[" } else { "," }, json_object(headings, cells)),
            Output::Jsonl => json_object(headings, cells) + "\n",
        };
        self.out.write_all(text.as_bytes()).map_err(unwritable)
    }

    fn finish(&mut self, headings: &[Heading]) -> Result<()> {
        let text = match (self.format, self.count) {
            (Output::Table, count) => {
                self.table
                    .load_style(presets::UTF8_FULL_CONDENSED)
                    .set_content_arrangement(ContentArrangement::Dynamic);
                self.table.set_header(headings.iter().map(|heading| printable(&heading.name)));
                let more = format!("The first {} of {count} rows. --output csv gives them all.\n", self.limit);
                format!("{}\n{}", self.table, if count > self.limit { &more } else { "" })
            }
            (Output::Csv, 0) => csv_header(headings),
            (Output::Json, 0) => "[]\n".into(),
            (Output::Json, _) => "\n]\n".into(),
            _ => String::new(),
        };
        self.out.write_all(text.as_bytes()).and_then(|()| self.out.flush()).map_err(unwritable)
    }
}

fn table_cell(kind: Kind, text: Option<&str>) -> Cell {
    let alignment = if kind == Kind::Number { CellAlignment::Right } else { CellAlignment::Left };
    Cell::new(printable(text.unwrap_or_default())).set_alignment(alignment)
}

/// Keeps users' text from steering the terminal.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(shown, "{}", c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

fn csv_header(headings: &[Heading]) -> String {
    csv_line(&headings.iter().map(|heading| Some(heading.name.as_str())).collect_vec())
}

/// NULL is an empty field and empty text a quoted one, a difference that the csv crate cannot write.
fn csv_line(cells: &[Option<&str>]) -> String {
    let field = |cell: &Option<&str>| match cell {
        None => String::new(),
        Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        Some(text) => (*text).into(),
    };
    cells.iter().map(field).join(",") + "\n"
}

/// Numbers are written digit for digit, never by way of a float.
fn json_object(headings: &[Heading], cells: &[Option<&str>]) -> String {
    let value = |kind: Kind, cell: Option<&str>| match (kind, cell) {
        (_, None) => "null".into(),
        (Kind::Boolean, Some(text)) => text.into(),
        (Kind::Number, Some(text)) if text.ends_with(|last: char| last.is_ascii_digit()) => text.into(),
        (Kind::Timestamp, Some(text)) => Value::from(text.replacen(' ', "T", 1).replace("+00", "Z")).to_string(),
        (_, Some(text)) => Value::from(text).to_string(),
    };
    let fields = headings
        .iter()
        .zip(cells)
        .map(|(heading, cell)| format!("{}:{}", Value::from(heading.name.as_str()), value(heading.kind, *cell)));
    format!("{{{}}}", fields.format(","))
}

fn unwritable(error: io::Error) -> Error {
    Error::failed(if error.kind() == io::ErrorKind::BrokenPipe {
        CLOSED_PIPE.into()
    } else {
        format!("cannot write the result: {error}")
    })
}

/// `annals show t | head` is no failure.
fn unless_closed(written: Result<()>) -> Result<()> {
    written.or_else(|error| if error.to_string() == CLOSED_PIPE { Ok(()) } else { Err(error) })
}
