//! What delimited text and a sheet have in common: a header somewhere near the top, and lines that are no rows.

use itertools::Itertools;

use crate::config::{Plan, heading};
use crate::error::{Error, Result};
use crate::input::{FileDescription, KeyOfRow, Malformed, SourceColumn};
use crate::value::{ColumnType, ValueFormat, parse_datetime};

/// How far down a header is looked for.
const TITLE_ROWS: usize = 50;
/// The rows after the header that show whether they are numbered, and whether they end in a delimiter.
const SAMPLE_ROWS: usize = 16;
/// As many rows as finding the header can take.
pub(crate) const PROBED_ROWS: usize = TITLE_ROWS + 1 + SAMPLE_ROWS;
pub const TOTALS: [&str; 9] = ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "合计", "总计"];

#[derive(Clone)]
pub struct Header {
    /// As they are written, but for byte-order marks.
    pub fields: Vec<String>,
    /// How many records come before the first row, and the line of the last of them.
    pub(crate) records: usize,
    pub line: i64,
    /// How many columns there are, without the empty ones that spreadsheets leave at the right.
    pub(crate) width: usize,
    /// How many fields a row may have, if those past `width` are empty.
    pub most_fields: usize,
    /// Those of the key's columns that it names.
    pub(crate) key_positions: Vec<usize>,
    pub(crate) names_the_key: bool,
    has_row_numbers: bool,
    /// The first column is known to be text, so that words in it are no sign of a footer.
    starts_with_text: bool,
}

/// Why a row is bad, and the way out.
pub struct Fault {
    pub reason: String,
    pub hint: &'static str,
    pub key: KeyOfRow,
}

impl Fault {
    pub fn footer(label: &str) -> Self {
        let kind = if is_total(label) { "a total" } else { "a footer" };
        Self {
            reason: format!("{label:?} looks like {kind}, and not a row"),
            hint: "leave the last lines out, as with --skip-footer 1 (skip_footer = 1). If it is a row, give its first \
                   column the type text with --types",
            key: KeyOfRow::Absent,
        }
    }

    pub fn misshapen(found: usize, width: usize) -> Self {
        let (hint, key) = match found {
            1 => ("if it is a footer, leave it out, as with --skip-footer 1 (skip_footer = 1)", KeyOfRow::Unreadable),
            _ if found < width => ("look for a stray quote in that row", KeyOfRow::InFields),
            _ => ("put quotes around a value that holds the delimiter, or name the file's --quote", KeyOfRow::InFields),
        };
        let found = crate::error::counted(found as u64, "field");
        Self { reason: format!("the row has {found} and the header has {width}"), hint, key }
    }

    pub fn of_row<'a>(self, line: i64, fields: impl Iterator<Item = &'a str>) -> Malformed {
        let fields = fields.map(|field| Some(field.to_owned()).filter(|field| !field.is_empty())).collect();
        Malformed { line, reason: self.reason, hint: self.hint, fields, key: self.key }
    }
}

pub(crate) enum Verdict {
    Row,
    Skipped,
    Bad(Fault),
}

impl Header {
    /// The `header` setting, or the first of `rows` that names the key. Failing that, the widest, so that the error
    /// can list the columns. Each row comes with its line.
    pub(crate) fn among(rows: &[(i64, Vec<String>)], plan: &Plan) -> Option<Self> {
        let key_positions =
            |fields: &[String]| fields.iter().positions(|name| plan.is_key(&heading(name))).collect_vec();
        let names_the_key = |fields: &[String]| {
            let is_named = |key: &String| fields.iter().any(|name| plan.means(key, plan.stored_name(&heading(name))));
            !plan.settings.key.is_empty() && plan.settings.key.iter().all(is_named)
        };
        let (fields, mut records) = if plan.settings.header.is_empty() {
            let titles = || rows.iter().take(TITLE_ROWS).map(|(_, fields)| fields).zip(1..);
            let widest = || titles().max_by_key(|(fields, records)| (width(fields), std::cmp::Reverse(*records)));
            titles()
                .find(|(fields, _)| names_the_key(fields))
                .or_else(widest)
                .filter(|(fields, _)| width(fields) > 0)?
        } else {
            (&plan.settings.header, 0)
        };
        records += usize::from(records > 0 && rows.get(records).is_some_and(|(_, fields)| is_rule(fields)));
        let sample = || rows[records..].iter().map(|(_, row)| row).filter(|row| width(row) > 0).take(SAMPLE_ROWS);
        let is_number = |text: &String| !text.is_empty() && text.trim().bytes().all(|byte| byte.is_ascii_digit());
        Some(Self {
            fields: fields.iter().map(|name| name.replace('\u{feff}', "")).collect(),
            records,
            line: records.checked_sub(1).map_or(0, |last| rows[last].0),
            width: width(fields),
            // One row that has a further, empty field may have a stray delimiter. If all have, their writer adds it.
            most_fields: sample().map(Vec::len).filter(|found| *found > 1).min().unwrap_or(0).max(fields.len()),
            key_positions: key_positions(fields),
            names_the_key: names_the_key(fields),
            has_row_numbers: heading(&fields[0]).is_empty() && sample().all(|row| is_number(&row[0])),
            starts_with_text: plan.known_type(&heading(&fields[0])) == Some(ColumnType::Text),
        })
    }

    /// Each is untyped text.
    pub(crate) fn columns(&self) -> Vec<SourceColumn> {
        let column =
            |position| SourceColumn { name: self.name(position), column_type: ColumnType::Unknown, untyped: true };
        (0..self.width).map(column).collect()
    }

    fn name(&self, position: usize) -> String {
        let name = heading(&self.fields[position]);
        if name.is_empty() { format!("column{}", position + 1) } else { name }
    }

    pub(crate) fn describe(&self, delimiter: Option<char>) -> FileDescription {
        let row_numbers = self.has_row_numbers.then(|| self.name(0)).into_iter().collect();
        FileDescription { delimiter, row_numbers, parts: vec![] }
    }

    /// Refuses a header that lacks the key and has a number or a date in it, since it is more likely a row.
    pub(crate) fn refuse_row(&self, label: &str, plan: &Plan) -> Result<()> {
        let is_value = |field: &&String| {
            let text = field.trim();
            let is_number = text.contains(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok();
            is_number || parse_datetime(text, &ValueFormat::default()).is_some()
        };
        let lacks_key = self.key_positions.is_empty() && !plan.settings.key.is_empty() && self.records > 0;
        let is_unnamed_key = || (0..self.width).any(|position| plan.is_key(&self.name(position)));
        let Some(value) = self.fields.iter().find(is_value).filter(|_| lacks_key && !is_unnamed_key()) else {
            return Ok(());
        };
        let names = match plan.stored_columns.len() == self.width {
            true => plan.stored_columns.iter().map(|(name, _)| name).join(","),
            false => {
                let others = (plan.settings.key.len() + 1..=self.width).map(|number| format!("column{number}"));
                plan.settings.key.iter().cloned().chain(others).join(",")
            }
        };
        Err(Error::refused(format!(
            "{label} seems to have no header: no row names the key {}, and the first has {}",
            plan.settings.key.join(", "),
            if plan.has_erased { "a number or a date".into() } else { format!("the value {value:?}") }
        ))
        .with_hint(format!("name its columns in their order, as with --header {names} (header = [...])")))
    }

    /// `above` is the first field of the row before. A short row is left to the caller.
    #[inline]
    pub(crate) fn judge<'a>(
        &self,
        fields: impl ExactSizeIterator<Item = &'a str> + Clone,
        above: &str,
    ) -> Result<Verdict, Reordered> {
        let (found, first) = (fields.len(), fields.clone().next().unwrap_or_default());
        let is_blank = |field: &str| field.trim().is_empty();
        // Nearly every row of nearly every file ends here.
        let starts_as_header = || self.fields[0].starts_with(|c: char| c.is_ascii_digit());
        if found == self.width && first.starts_with(|c: char| c.is_ascii_digit()) && !starts_as_header() {
            return Ok(Verdict::Row);
        }
        // A second header is what joining files with `cat` leaves, and a fence what copying from Markdown does.
        let is_fence = found == 1 && self.width > 1 && first.trim() == "```";
        let is_same = |a: &str, b: &str| a.trim().eq_ignore_ascii_case(b.trim().trim_matches('\u{feff}'));
        let headings = || self.fields[..self.width].iter();
        let is_header = found >= self.width && headings().zip(fields.clone()).all(|(name, field)| is_same(name, field));
        if is_fence || is_header || fields.clone().all(is_blank) {
            return Ok(Verdict::Skipped);
        }
        if self.width > 1 && found >= self.width && headings().all(|name| fields.clone().any(|own| own == name)) {
            return Err(Reordered);
        }
        let is_prose =
            || self.key_positions.contains(&0) && first.trim().contains(' ') && fields.clone().skip(1).all(is_blank);
        let is_below_number = || !self.starts_with_text && above.trim().parse::<f64>().is_ok();
        Ok(if (is_total(first) || is_prose()) && is_below_number() {
            Verdict::Bad(Fault::footer(first))
        } else if found > self.most_fields || !fields.skip(self.width).all(is_blank) {
            Verdict::Bad(Fault::misshapen(found, self.width))
        } else {
            Verdict::Row
        })
    }
}

/// A second header that has the columns in another order.
pub(crate) struct Reordered;

impl Reordered {
    pub(crate) fn refusal(self, place: &str) -> Error {
        Error::refused(format!("{place} is a second header, with the columns in another order"))
            .with_hint("keep the files that were joined apart, and load their folder")
    }
}

fn width(fields: &[String]) -> usize {
    fields.iter().rposition(|field| !field.trim().is_empty()).map_or(0, |last| last + 1)
}

/// A line of dashes, as database clients draw under the header.
fn is_rule(fields: &[String]) -> bool {
    let dashes = fields.iter().flat_map(|field| field.matches('-')).count();
    dashes > 1 && fields.iter().all(|field| field.chars().all(|c| "-+: ".contains(c)))
}

fn is_total(first: &str) -> bool {
    first.len() < 16 && TOTALS.iter().any(|label| first.trim().trim_end_matches(':').eq_ignore_ascii_case(label))
}
