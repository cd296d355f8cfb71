//! Results on stdout or in a file, in each format.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use super::args::{Global, Output};
use super::screen::Screen;
use super::terminal;
use crate::aside;
use crate::error::{Error, OrFail, Result, counted};
use crate::query::{Heading, Kind, Row, Rows};
use crate::report::RunReport;

const CLOSED_PIPE: &str = "the reader of stdout has gone";

/// Returns how many rows there were.
pub(super) fn rows(rows: &Rows, global: &Global, file: Option<&Path>) -> Result<u64> {
    let write = |mut writer: Writer| {
        let written = rows.each(|row| writer.row(row)).and_then(|headings| writer.finish(&headings));
        unless_closed(written).map(|()| writer.count)
    };
    let Some(path) = file else { return write(Writer::new(global, io::stdout())) };
    let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "csv" => Some(Output::Csv),
        "json" => Some(Output::Json),
        "jsonl" | "ndjson" => Some(Output::Jsonl),
        "parquet" => None,
        _ => {
            return Err(Error::usage(format!("the name {} does not show a format that annals writes", path.display()))
                .with_hint("end it with .csv, .json, .jsonl or .parquet"));
        }
    };
    let count = aside::replace(path, |fresh| match format {
        Some(format) => {
            write(Writer { format, ..Writer::new(global, File::create(fresh).or_fail("cannot write the result")?) })
        }
        None => rows.write_parquet(fresh),
    })?;
    terminal::note(&format!("Wrote {} to {}", counted(count, "row"), path.display()));
    Ok(count)
}

pub(super) fn reports(reports: &[RunReport], global: &Global) -> Result<()> {
    let text = match global.output {
        Output::Json => format!("{:#}\n", serde_json::json!({ "runs": reports })),
        Output::Jsonl => reports.iter().map(|report| format!("{}\n", serde_json::json!(report))).join(""),
        Output::Table | Output::Csv => {
            let record = |report: &RunReport| {
                let mut fields = serde_json::json!(report);
                fields["as_of"] = report.as_of.map(|time| time.format("%Y-%m-%d %H:%M:%S%.f+00").to_string()).into();
                fields
            };
            let names = [
                "run",
                "table",
                "status",
                "input",
                "as_of",
                "read",
                "inserted",
                "updated",
                "deleted",
                "unchanged",
                "rejected",
                "verified",
                "repaired",
            ];
            return records(&names, &reports.iter().map(record).collect_vec(), global);
        }
    };
    say(&text)
}

/// The named fields of JSON objects, as rows.
pub(super) fn records(names: &[&str], records: &[Value], global: &Global) -> Result<()> {
    let kind =
        |name: &str| if records.iter().any(|record| record[name].is_number()) { Kind::Number } else { Kind::Text };
    let headings = &names.iter().map(|name| Heading { name: (*name).into(), kind: kind(name) }).collect_vec();
    let mut writer = Writer::new(global, io::stdout());
    let written = records.iter().try_for_each(|record| {
        let text = |name: &&str| match &record[name] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let cells = names.iter().map(text).collect_vec();
        writer.row(Row { headings, cells: &cells.iter().map(Option::as_deref).collect_vec(), marks: "" })
    });
    unless_closed(written.and_then(|()| writer.finish(headings)))
}

pub(super) fn say(text: &str) -> Result<()> {
    unless_closed(io::stdout().write_all(text.as_bytes()).map_err(unwritable))
}

struct Writer {
    format: Output,
    escape_formulas: bool,
    out: BufWriter<Box<dyn Write>>,
    screen: Screen,
    count: u64,
}

impl Writer {
    fn new(global: &Global, out: impl Write + 'static) -> Self {
        Self {
            format: global.output,
            escape_formulas: global.escape_formulas,
            out: BufWriter::new(Box::new(out)),
            screen: Screen::new(),
            count: 0,
        }
    }

    fn row(&mut self, row: Row) -> Result<()> {
        self.count += 1;
        let first = self.count == 1;
        let cells = row.headings.iter().map(|heading| heading.kind).zip(row.cells.iter().copied());
        let text = match self.format {
            Output::Table => {
                self.screen.add(row);
                return Ok(());
            }
            Output::Csv if first => self.csv_header(row.headings) + &self.csv_line(cells),
            Output::Csv => self.csv_line(cells),
            Output::Json => format!("{}\n  {}", if first { "[" } else { "," }, row.json()),
            Output::Jsonl => row.json() + "\n",
        };
        self.out.write_all(text.as_bytes()).map_err(unwritable)
    }

    fn finish(&mut self, headings: &[Heading]) -> Result<()> {
        let text = match (self.format, self.count) {
            (Output::Table, count) => self.screen.render(headings, count),
            (Output::Csv, 0) => self.csv_header(headings),
            (Output::Json, 0) => "[]\n".into(),
            (Output::Json, _) => "\n]\n".into(),
            _ => String::new(),
        };
        self.out.write_all(text.as_bytes()).and_then(|()| self.out.flush()).map_err(unwritable)
    }

    fn csv_header(&self, headings: &[Heading]) -> String {
        self.csv_line(headings.iter().map(|heading| (Kind::Text, Some(heading.name.as_str()))))
    }

    /// NULL is an empty field and empty text a quoted one, a difference that the csv crate cannot write.
    fn csv_line<'a>(&self, cells: impl Iterator<Item = (Kind, Option<&'a str>)>) -> String {
        let field = |(kind, cell): (Kind, Option<&str>)| {
            let Some(text) = cell else { return String::new() };
            let escaped = self.escape_formulas && kind == Kind::Text;
            let is_formula =
                escaped && (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']));
            // Where a spreadsheet splits at semicolons or tabs, a formula could start after one.
            if escaped || text.is_empty() || text.contains([',', '"', '\n', '\r']) {
                format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
            } else {
                text.into()
            }
        };
        cells.map(field).join(",") + "\n"
    }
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
