//! A log that was exported as a table, in any format that holds one. Every value is taken as text.

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::config::{Format, Plan, Settings};
use annals_core::error::{Error, Result, nearest};
use annals_core::file::{self, Plain};
use annals_core::input::log_position::LogPosition;
use annals_core::input::{Description, Input};
use annals_core::spool::Spool;
use annals_core::time;
use annals_core::value::time::Time;
use annals_core::value::{ValueFormat, to_text};
use arrow::array::{Array, StringArray};
use itertools::Itertools;

/// How Management Studio and SQL Developer show NULL.
pub(crate) const NULL_WORDS: [&str; 2] = ["NULL", "(null)"];

pub(crate) struct ChangeExport {
    pub description: Description,
    input: Box<dyn Input>,
}

pub(crate) struct Line<'a> {
    pub line: u64,
    description: &'a Description,
    columns: &'a [StringArray],
    row: usize,
}

impl ChangeExport {
    /// `marker` is a column that the header must have, and `hint` says how to export it.
    pub(crate) fn open(file: &Plain, plan: &Plan, marker: &str, hint: &str) -> Result<Self> {
        let Settings { encoding, sheet, delimiter, quote, escape, null, header, skip_footer, rows, .. } =
            plan.settings.clone();
        let how = Settings {
            encoding,
            sheet,
            delimiter,
            quote,
            escape,
            null,
            header,
            skip_footer,
            rows,
            ..Settings::default()
        };
        let own = Plan::new(&plan.table, Settings { key: vec![marker.into()], ..how })?;
        let format = file::format_of(file).unwrap_or(Format::Csv);
        let input = annals_core::format::open(&file.label, &[file.clone().into()], Some(format), &own)?;
        let export = Self { description: input.description().clone(), input };
        export.require(&[marker], hint).map(|()| export)
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        position(&self.description, name)
    }

    /// Refuses a file that has none of these columns.
    pub(crate) fn require(&self, names: &[&str], hint: &str) -> Result<()> {
        if names.iter().any(|name| self.position(name).is_some()) {
            return Ok(());
        }
        let found = nearest(names[0], self.description.columns.iter().map(|column| column.name.as_str()));
        let near = found.map(|found| format!(" (the nearest is {found:?})")).unwrap_or_default();
        let cause = format!("{} has no column {}{near}", self.description.label, names[0]);
        Err(Error::refused(cause).with_hint(hint))
    }

    /// Reads the file from its start. Returns an event for each row that does not fit the columns.
    pub(crate) fn each_line(&mut self, mut see: impl FnMut(&Line) -> Result<()>) -> Result<Spool<Event>> {
        let (description, mut faults) = (&self.description, Spool::default());
        for batch in self.input.read(&(0..description.columns.len()).collect_vec())?.flatten_ok() {
            let batch = batch??;
            faults.extend(batch.malformed.iter().map(|row| Event {
                log_position: LogPosition::Line(row.line.cast_unsigned()),
                ..Event::of(vec![Change::bad(&row.reason, row.hint)])
            }));
            let columns: &Vec<_> = &batch.columns.iter().map(|column| to_text(column)).try_collect()?;
            for (row, line) in batch.lines.iter().enumerate() {
                see(&Line { line: line.cast_unsigned(), description, columns, row })?;
            }
        }
        Ok(faults)
    }
}

fn position(description: &Description, name: &str) -> Option<usize> {
    description.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
}

impl<'a> Line<'a> {
    pub(crate) fn at(&self, position: usize) -> Option<&'a str> {
        self.columns[position].is_valid(self.row).then(|| self.columns[position].value(self.row))
    }

    /// The first of these columns that has a value. Clients write NULL as nothing, or as that word.
    pub(crate) fn get(&self, names: &[&str]) -> &'a str {
        let values = names.iter().filter_map(|name| self.at(position(self.description, name)?));
        values.into_iter().find(|value| !NULL_WORDS.contains(value)).unwrap_or_default()
    }

    pub(crate) fn refusal(&self, cause: &str, hint: &str) -> Error {
        let Description { label, .. } = self.description;
        Error::refused(format!("{label}, {}: {cause}", self.description.place(self.line.cast_signed()))).with_hint(hint)
    }

    pub(crate) fn number(&self, name: &str) -> Result<Option<u64>> {
        let text = Some(self.get(&[name]).trim()).filter(|text| !text.is_empty());
        text.map(str::parse).transpose().map_err(|_| {
            self.refusal(
                &format!("its {name} is not a whole number"),
                "export it again, and do not let a spreadsheet round it",
            )
        })
    }

    /// A time without a zone is in the table's.
    pub(crate) fn time(&self, names: &[&str], plan: &Plan) -> Result<Option<Time>> {
        let text = Some(self.get(names).trim()).filter(|text| !text.is_empty());
        let value_format = ValueFormat { dates: plan.dates.clone(), ..ValueFormat::default() };
        let read = |text: &str| {
            let micros = time::of_timestamp(text, &value_format, plan.zone, false)
                .filter(|micros| text.contains(':') && time::is_storable(*micros));
            micros.map(time::from_micros).ok_or_else(|| {
                self.refusal(
                    &format!("{text:?} is not a commit's date and time"),
                    "export it as 2024-01-31 18:30:00, or set date_format",
                )
            })
        };
        text.map(read).transpose()
    }
}
