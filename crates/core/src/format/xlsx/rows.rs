//! A sheet's rows that have any cell, with each cell in its canonical form.

use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, Xlsx};

use super::package::{LARGEST_UNPACKED, damaged};
use crate::error::Result;
use crate::file::Plain;
use crate::file::cells::Cell;
use crate::input::{MOST_COLUMNS, too_wide};
use crate::panics::decoding;
use crate::value::float_text;

/// Excel's own.
const MOST_ROWS: u32 = 1 << 20;

pub(super) type Workbook = Xlsx<BufReader<File>>;

#[derive(Default)]
pub(crate) struct Row {
    /// As a spreadsheet shows it.
    pub(super) number: i64,
    /// From column A up to the last that has a value.
    pub(super) cells: Vec<Option<Cell>>,
    /// The columns that have a formula, and whether it has a result, if only empty text.
    pub(super) formulas: Vec<(usize, bool)>,
}

impl Row {
    pub(super) fn texts(&self, from: usize) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.cells.iter().skip(from).map(|cell| cell.as_ref().map_or("", |cell| &cell.text))
    }
}

pub(super) fn of_sheet<'a>(
    file: &'a Plain,
    workbook: &'a mut Workbook,
    sheet: &str,
) -> Result<impl Iterator<Item = Result<Row>> + Send + use<'a>> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(|error| damaged(file, error))?;
    let (mut row, mut last, mut bytes, mut is_done) = (Row::default(), None, 0, false);
    let mut next_row = move || {
        while !is_done
            && let Some(found) = decoding(|| cells.next_cell_with_formula()).map_err(|error| damaged(file, error))?
        {
            let (cell, (at, column)) = (cell(&found.value), found.pos);
            if cell.is_none() && found.formula.is_none() {
                continue;
            }
            let is_next_row = i64::from(at) + 1 != row.number;
            // One shared text can fill any number of cells.
            bytes += cell.as_ref().map_or(0, |cell| cell.text.len() as u64) + 1;
            match last.replace(found.pos) {
                _ if at >= MOST_ROWS => return Err(damaged(file, "a cell is past the last row")),
                last if last >= Some(found.pos) => return Err(damaged(file, "its cells are out of order")),
                _ if column as usize >= MOST_COLUMNS => return Err(too_wide(&file.label)),
                _ if bytes > LARGEST_UNPACKED => return Err(damaged(file, "its cells hold more than 2 GiB")),
                _ => {}
            }
            let next = Row { number: i64::from(at) + 1, ..Row::default() };
            let before = is_next_row.then(|| std::mem::replace(&mut row, next));
            if found.formula.is_some() {
                row.formulas.push((column as usize, found.value != DataRef::Empty));
            }
            if cell.is_some() {
                bytes += (column as usize - row.cells.len()) as u64;
                row.cells.resize(column as usize, None);
                row.cells.push(cell);
            }
            if let Some(before) = before.filter(|before| before.number > 0) {
                return Ok(Some(before));
            }
        }
        is_done = true;
        Ok(Some(std::mem::take(&mut row)).filter(|row| row.number > 0))
    };
    Ok(std::iter::from_fn(move || next_row().transpose()))
}

fn cell(value: &DataRef) -> Option<Cell> {
    let (text, is_typed) = match value {
        DataRef::Empty => return None,
        DataRef::Int(number) => (number.to_string(), true),
        DataRef::Float(number) => (float_text(*number), true),
        DataRef::Bool(truth) => (truth.to_string(), true),
        DataRef::DateTime(time) => (moment(time), true),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => (text.clone(), true),
        DataRef::Error(error) => (error.to_string(), false),
        DataRef::SharedString(text) => ((*text).into(), false),
        DataRef::String(text) => (text.clone(), false),
    };
    (!text.is_empty()).then_some(Cell { text, is_typed })
}

/// A date, a time of day, both, or a length of time.
fn moment(time: &ExcelDateTime) -> String {
    let clock = |millis: u64| {
        let (seconds, fraction) = (millis / 1000, format!(".{:03}", millis % 1000));
        format!(
            "{:02}:{:02}:{:02}{}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            fraction.trim_end_matches('0').trim_end_matches('.')
        )
    };
    let days = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&days) {
        return format!("{}{}", if days < 0.0 { "-" } else { "" }, clock((days.abs() * 86_400_000.0).round() as u64));
    }
    // Excel shows no date outside these.
    if !(1.0..2_958_466.0).contains(&days) {
        return float_text(days);
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    match ((u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second)) * 1000 + u64::from(milli) {
        0 => format!("{year:04}-{month:02}-{day:02}"),
        millis => format!("{year:04}-{month:02}-{day:02} {}", clock(millis)),
    }
}
