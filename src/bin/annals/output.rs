//! Results on stdout or in a file, in each format.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use annals::text::counted;
use annals::{Cause, Error, Heading, OrFail, Result, Row, Rows, RunReport, Status, ValueKind};
use itertools::Itertools;
use serde_json::Value;

use crate::args::{Global, Output};
use crate::csv::Csv;
use crate::screen::Screen;
use crate::{hints, ipc, prometheus, terminal, workbook};

/// Returns how many rows there were.
pub(crate) fn rows(rows: &Rows, global: &Global, file: Option<&Path>) -> Result<u64> {
    rows.warnings().iter().for_each(|warning| terminal::warn(warning));
    let write = |mut writer: Writer| {
        let written = rows.each(|row| writer.row(row)).and_then(|headings| writer.finish(&headings));
        unless_closed(written).map(|()| writer.count)
    };
    let Some(path) = file else {
        return match global.output {
            Output::Arrow => ipc::to_stdout(rows).or_else(|error| unless_closed(Err(error)).map(|()| 0)),
            _ => write(Writer::on_stdout(global)),
        };
    };
    let as_text = |format, fresh: &Path| {
        write(Writer { format, ..Writer::new(global, File::create(fresh).or_fail("cannot write the result")?) })
    };
    let write: &dyn Fn(&Path) -> Result<u64> =
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "csv" => &|fresh| as_text(Output::Csv, fresh),
            "json" => &|fresh| as_text(Output::Json, fresh),
            "jsonl" | "ndjson" => &|fresh| as_text(Output::Jsonl, fresh),
            "parquet" => &|fresh| rows.write_parquet(fresh),
            "arrow" | "feather" => &|fresh| ipc::to_file(rows, fresh),
            "xlsx" => &|fresh| workbook::write(rows, fresh),
            _ => {
                return Err(Error::usage(format!(
                    "the name {} does not show a format that annals writes",
                    path.display()
                ))
                .with_hint("end it with .csv, .json, .jsonl, .parquet, .arrow or .xlsx"));
            }
        };
    let count = annals::write_to(path, |local| rows.export(local, write))?;
    terminal::note(&format!("Wrote {} to {}", counted(count, "row"), path.display()));
    Ok(count)
}

/// A table has only the columns that apply. A program gets them all.
pub(crate) fn status(status: Rows, global: &Global) -> Result<()> {
    match global.output {
        Output::Prometheus => {
            status.warnings().iter().for_each(|warning| terminal::warn(warning));
            say(&prometheus::metrics(&status)?)
        }
        Output::Table => rows(&status.without_empty_columns()?, global, None).map(drop),
        _ => rows(&status, global, None).map(drop),
    }
}

pub(crate) fn reports(reports: &[RunReport], global: &Global) -> Result<()> {
    amendments(reports, "loaded", global)
}

/// A table says `done` of a job that has loaded nothing. The ledger and programs know every success as `loaded`.
pub(crate) fn amendments(reports: &[RunReport], done: &str, global: &Global) -> Result<()> {
    let adapted = |report: &RunReport| RunReport {
        warnings: report.warnings.iter().map(|warning| hints::adapt(warning)).collect(),
        error: report.error.clone().map(|error| match error.hint().map(hints::adapt) {
            Some(hint) => error.with_hint(hint),
            None => error,
        }),
        ..report.clone()
    };
    let reports = &reports.iter().map(adapted).collect_vec();
    let text = match global.output {
        Output::Json => format!("{:#}\n", serde_json::json!({ "runs": reports })),
        Output::Jsonl => reports.iter().map(|report| format!("{}\n", serde_json::json!(report))).join(""),
        Output::Table | Output::Csv | Output::Arrow | Output::Prometheus => {
            let record = |report: &RunReport| {
                let mut fields = serde_json::json!(report);
                fields["as_of"] = report.as_of.map(|time| time.format("%Y-%m-%d %H:%M:%S%.f+00").to_string()).into();
                if report.status == Status::Loaded && global.output == Output::Table {
                    fields["status"] = done.into();
                }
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
            let shard = reports.iter().any(|report| report.shard.is_some()).then_some("shard");
            let names = names.into_iter().chain(shard).collect_vec();
            return records(&names, &reports.iter().map(record).collect_vec(), global);
        }
    };
    say(&inert_json(&text))
}

/// The named fields of JSON objects, as rows.
pub(crate) fn records(names: &[&str], records: &[Value], global: &Global) -> Result<()> {
    if global.output == Output::Arrow {
        return unless_closed(ipc::records(names, records));
    }
    let kind = |name: &str| {
        if records.iter().any(|record| record[name].is_number()) { ValueKind::Number } else { ValueKind::Text }
    };
    let headings = &names.iter().map(|name| Heading { name: (*name).into(), kind: kind(name) }).collect_vec();
    let mut writer = Writer::on_stdout(global);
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

pub(crate) fn say(text: &str) -> Result<()> {
    unless_closed(io::stdout().write_all(text.as_bytes()).map_err(unwritable))
}

struct Writer {
    format: Output,
    csv: Csv,
    out: BufWriter<Box<dyn Write>>,
    screen: Screen,
    count: u64,
}

impl Writer {
    fn new(global: &Global, out: impl Write + 'static) -> Self {
        Self {
            format: global.output,
            csv: Csv { escapes_formulas: global.escape_formulas, is_for_terminal: false, escaped: 0 },
            out: BufWriter::new(Box::new(out)),
            screen: Screen::new(),
            count: 0,
        }
    }

    fn on_stdout(global: &Global) -> Self {
        let mut writer = Self::new(global, io::stdout());
        writer.csv.is_for_terminal = io::stdout().is_terminal();
        writer
    }

    fn row(&mut self, row: Row) -> Result<()> {
        self.count += 1;
        let first = self.count == 1;
        let cells = row.headings.iter().map(|heading| heading.kind).zip(row.cells.iter().copied());
        let text = match self.format {
            Output::Table | Output::Arrow | Output::Prometheus => {
                self.screen.add(row);
                return Ok(());
            }
            Output::Csv if first => self.csv_header(row.headings) + &self.csv.line(cells),
            Output::Csv => self.csv.line(cells),
            Output::Json => format!("{}\n  {}", if first { "[" } else { "," }, inert_json(&row.json())),
            Output::Jsonl => inert_json(&row.json()) + "\n",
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
        self.out.write_all(text.as_bytes()).and_then(|()| self.out.flush()).map_err(unwritable)?;
        if self.csv.escaped > 0 {
            terminal::warn(&format!(
                "put ' before {} that a spreadsheet would run. --escape-formulas=false gives the exact text",
                counted(self.csv.escaped, "value")
            ));
        }
        Ok(())
    }

    fn csv_header(&mut self, headings: &[Heading]) -> String {
        self.csv.line(headings.iter().map(|heading| (ValueKind::Text, Some(heading.name.as_str()))))
    }
}

fn steers_terminal(c: char) -> bool {
    (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same JSON, with escapes for the control codes that JSON lets stand.
fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for c in json.chars() {
        if steers_terminal(c) { _ = write!(inert, "\\u{:04x}", u32::from(c)) } else { inert.push(c) }
    }
    inert
}

/// Keeps users' text from steering the terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_terminal(c) {
            let _ = write!(shown, "{}", c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub(crate) fn unwritable(error: io::Error) -> Error {
    let cause = if error.kind() == io::ErrorKind::BrokenPipe { Cause::BrokenPipe } else { Cause::Other };
    Error::failed(format!("cannot write the result: {error}")).with_cause(cause).with_source(error)
}

/// `annals show t | head` is no failure.
fn unless_closed(written: Result<()>) -> Result<()> {
    written.or_else(|error| if error.cause() == Cause::BrokenPipe { Ok(()) } else { Err(error) })
}
