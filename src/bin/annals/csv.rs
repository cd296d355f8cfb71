//! Lines of CSV, in which users' text stays text for a spreadsheet and for a terminal.

use annals::ValueKind;
use itertools::Itertools;

use crate::output::printable;

pub(crate) struct Csv {
    pub(crate) escapes_formulas: bool,
    pub(crate) is_for_terminal: bool,
    /// How many values have been given an apostrophe.
    pub(crate) escaped: u64,
}

impl Csv {
    pub(crate) fn line<'a>(&mut self, cells: impl Iterator<Item = (ValueKind, Option<&'a str>)>) -> String {
        cells.map(|(kind, cell)| cell.map(|text| self.field(kind, text)).unwrap_or_default()).join(",") + "\n"
    }

    /// NULL is an empty field and empty text a quoted one, a difference that the csv crate cannot write.
    fn field(&mut self, kind: ValueKind, text: &str) -> String {
        let mut text = if self.is_for_terminal { printable(text) } else { text.into() };
        if self.escapes_formulas && kind == ValueKind::Text {
            // Where a spreadsheet splits lines at semicolons or tabs, a cell starts after each.
            let starts = text.match_indices([';', '\t']).map(|(at, _)| at + 1).filter(|at| is_call(&text[*at..]));
            let starts = is_formula(&text).then_some(0).into_iter().chain(starts).collect_vec();
            self.escaped += u64::from(!starts.is_empty());
            let pieces = [0].into_iter().chain(starts).chain([text.len()]).tuple_windows();
            text = pieces.map(|(start, end)| &text[start..end]).join("'");
        }
        if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
            format!("\"{}\"", text.replace('"', "\"\""))
        } else {
            text
        }
    }
}

/// Whether a spreadsheet would run it. A phone number or a negative number starts as a formula does, and can do nothing.
fn is_formula(text: &str) -> bool {
    let text = text.trim_start();
    let is_number = |digits: &str| {
        digits.chars().all(|c| c.is_ascii_digit() || " ().,/-".contains(c))
            || (digits.starts_with(|c: char| c.is_ascii_digit()) && digits.parse::<f64>().is_ok())
    };
    // What reads a changelog goes by these, and they name no function.
    const FLAGS: [&str; 4] = ["+I", "-U", "+U", "-D"];
    text.starts_with(['=', '@', '＝'])
        || !FLAGS.contains(&text) && text.strip_prefix(['+', '-']).is_some_and(|rest| !is_number(rest))
}

/// The same for what follows a separator within a text, where a dash or an `@` is mostly just prose.
fn is_call(rest: &str) -> bool {
    let cell = rest.split([';', '\t']).next().unwrap_or_default().trim_start_matches('"');
    is_formula(cell) && (cell.trim_start().starts_with('=') || cell.contains(['(', '|']))
}
