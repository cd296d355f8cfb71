//! A result as an Excel sheet. Text is never a formula there, and a value that a cell would round is written as text.

use std::path::Path;

use annals::{Error, Heading, OrFail, Result, Rows, ValueKind};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

const DOING: &str = "cannot write the workbook";
/// Excel's own.
const MOST_DIGITS: usize = 15;
const MOST_ROWS: u32 = 1 << 20;

/// Returns how many rows there were.
pub(crate) fn write(rows: &Rows, path: &Path) -> Result<u64> {
    let mut workbook = Workbook::new();
    let mut sheet = Sheet::new(workbook.add_worksheet_with_constant_memory().or_fail(DOING)?);
    let headings = rows.each(|row| {
        sheet.start(row.headings)?;
        sheet.add(row.headings, row.cells)
    })?;
    sheet.start(&headings)?;
    let count = sheet.next_row - 1;
    workbook.save(path).or_fail(DOING).map(|()| count.into())
}

struct Sheet<'a> {
    cells: &'a mut Worksheet,
    next_row: u32,
    date: Format,
    time: Format,
}

impl<'a> Sheet<'a> {
    fn new(cells: &'a mut Worksheet) -> Self {
        let [date, time] = ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"].map(|pattern| Format::new().set_num_format(pattern));
        Self { cells, next_row: 0, date, time }
    }

    /// Writes the header, unless it is there.
    fn start(&mut self, headings: &[Heading]) -> Result<()> {
        if self.next_row > 0 {
            return Ok(());
        }
        let bold = Format::new().set_bold();
        for (column, heading) in (0..).zip(headings) {
            self.cells.write_string_with_format(0, column, &heading.name, &bold).or_fail(DOING)?;
            // A time that is too wide for its column shows as ###.
            self.cells
                .set_column_width(column, if heading.kind == ValueKind::Timestamp { 20 } else { 14 })
                .or_fail(DOING)?;
        }
        self.next_row = 1;
        self.cells.set_freeze_panes(1, 0).map(drop).or_fail(DOING)
    }

    fn add(&mut self, headings: &[Heading], cells: &[Option<&str>]) -> Result<()> {
        let too_large = |cause: String| Error::refused(cause).with_hint("write it to a .csv or a .parquet file");
        if self.next_row == MOST_ROWS {
            return Err(too_large(format!("the result has more than a sheet's {} rows", MOST_ROWS - 1)));
        }
        for (column, (heading, cell)) in (0..).zip(headings.iter().zip(cells)) {
            match cell.map_or(Ok(()), |text| self.put(column, heading.kind, text)) {
                Err(XlsxError::MaxStringLengthExceeded) => {
                    let place = format!("row {}, column {}", self.next_row, heading.name);
                    return Err(too_large(format!("{place} has more than a cell's 32,767 characters")));
                }
                written => written.or_fail(DOING)?,
            }
        }
        self.next_row += 1;
        Ok(())
    }

    fn put(&mut self, column: u16, kind: ValueKind, text: &str) -> Result<(), XlsxError> {
        let row = self.next_row;
        match (kind, number(text), serial(text)) {
            (ValueKind::Boolean, ..) => self.cells.write_boolean(row, column, text == "true"),
            (ValueKind::Number, Some(number), _) => self.cells.write_number(row, column, number),
            (ValueKind::Date, _, Some(days)) => self.cells.write_number_with_format(row, column, days, &self.date),
            (ValueKind::Timestamp, _, Some(days)) => self.cells.write_number_with_format(row, column, days, &self.time),
            _ => self.cells.write_string(row, column, text),
        }
        .map(drop)
    }
}

fn number(text: &str) -> Option<f64> {
    let digits: String = text.chars().take_while(|c| *c != 'e').filter(char::is_ascii_digit).collect();
    text.parse().ok().filter(|number: &f64| number.is_finite() && digits.trim_start_matches('0').len() <= MOST_DIGITS)
}

/// The days since Excel's epoch, of a time in UTC that is no finer than a millisecond.
fn serial(text: &str) -> Option<f64> {
    let midnight = || text.parse::<NaiveDate>().ok().map(|date| date.and_time(NaiveTime::MIN));
    let time = NaiveDateTime::parse_from_str(text.trim_end_matches("+00"), "%F %T%.f").ok().or_else(midnight)?;
    let since_epoch = time - NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN);
    // Excel takes 1900 for a leap year, so it counts the days before March otherwise.
    let fits = since_epoch.num_days() > 60 && time.year() <= 9999 && time.nanosecond() % 1_000_000 == 0;
    fits.then(|| since_epoch.num_milliseconds() as f64 / 86_400_000.0)
}
