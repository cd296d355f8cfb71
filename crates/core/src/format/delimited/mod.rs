//! CSV and its relatives: finds the delimiter, and turns records into columns of text.

mod chunk;
mod records;
mod splitter;

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, StringBuilder};
use itertools::Itertools;

use self::chunk::{Chunk, QuoteFault, Record, Room};
use self::records::{Records, RowShape};
use crate::config::{Format, Plan};
use crate::error::{Error, Result};
use crate::file::Plain;
use crate::file::header::{Fault, Header, PROBED_ROWS, Verdict};
use crate::input::{BATCH_BYTES, BATCH_ROWS, Batch, Description, Ending, Input, KeyOfRow, Parts, deferred};
use crate::value::DecimalMark;

/// The rows of a batch by which the size of its columns is guessed.
const SAMPLE: usize = 16;

pub struct Delimited {
    file: Plain,
    plan: Plan,
    pub layout: TextLayout,
    description: Description,
    ending: OnceLock<Ending>,
}

/// Where a file has its header and its fields.
#[derive(Clone)]
pub struct TextLayout {
    pub header: Header,
    pub delimiter: u8,
    /// Typed by hand as `a, b, c`.
    pub is_spaced: bool,
    /// How well the delimiter fits.
    fit: (bool, usize),
}

impl TextLayout {
    /// `None` for a file with nothing in it.
    fn under(delimiter: u8, is_spaced: bool, file: &Plain, plan: &Plan) -> Result<Option<Self>> {
        let (mut records, mut chunk) = (Records::open(file, plan, delimiter, is_spaced)?, Chunk::default());
        while chunk.records.len() < PROBED_ROWS && chunk.size() < BATCH_BYTES {
            match records.read(&mut chunk) {
                Ok(true) => {}
                // Under the wrong delimiter a quote can seem to be left open.
                Err(error) if chunk.records.is_empty() => return Err(error),
                _ => break,
            }
        }
        let rows = chunk.records.iter().map(|record| (record.line, chunk.lossy_fields(record))).collect_vec();
        let Some(header) = Header::among(&rows, plan) else { return Ok(None) };
        let (fit, fields) = match rows.first().filter(|_| header.records == 0) {
            Some((_, first)) => ((first.len() == header.width, first.len()), &first[..]),
            None => ((header.names_the_key, header.width), &header.fields[..header.width]),
        };
        let has_spaces =
            fields.len() > 1 && !fields[0].starts_with(' ') && fields[1..].iter().all(|it| it.starts_with(' '));
        if has_spaces && !is_spaced && !plan.dialect.is_text_format {
            return Self::under(delimiter, true, file, plan);
        }
        Ok(Some(Self { header, delimiter, is_spaced, fit }))
    }

    /// Refuses a header of one field in which the key stands next to some other delimiter.
    fn refuse_other_delimiter(&self, label: &str, plan: &Plan) -> Result<()> {
        let Header { fields, names_the_key: false, width: 1, records: 1.., .. } = &self.header else { return Ok(()) };
        let separates = |delimiter: &char| {
            !delimiter.is_alphanumeric()
                && !"_\"".contains(*delimiter)
                && fields[0].split(*delimiter).any(|name| plan.is_key(name.trim_matches('"')))
        };
        let Some(delimiter) = fields[0].chars().unique().find(separates) else { return Ok(()) };
        let shown = if delimiter == '\t' { r"\t".into() } else { delimiter.to_string() };
        Err(Error::refused(format!("{label} has one column, and its header seems to be separated by {delimiter:?}"))
            .with_hint(format!("say so with --delimiter '{shown}' (delimiter = {:?})", delimiter.to_string())))
    }
}

pub fn cut_off(file: &Plain, line: i64, found: usize, width: usize) -> Error {
    Error::refused(format!(
        "{} stops in mid-row: line {line} has {found} of {width} fields and no line break",
        file.label
    ))
    .with_hint(match found {
        1 => "the file was cut off; export it again. If that line is a footer, use --skip-footer 1 (skip_footer = 1)",
        _ => "the file was cut off; export it again, or end the line if the row is whole",
    })
}

impl Delimited {
    pub fn open(file: Plain, format: Format, plan: &Plan) -> Result<Self> {
        let usual: &[u8] = if format == Format::Csv { b",;\t|" } else { b"\t" };
        let delimiters = plan.dialect.delimiter.as_ref().map_or(usual, std::slice::from_ref);
        let (found, errors): (Vec<_>, Vec<_>) =
            delimiters.iter().map(|delimiter| TextLayout::under(*delimiter, false, &file, plan)).partition_result();
        let layout = found.into_iter().flatten().min_by_key(|layout| Reverse(layout.fit)).ok_or_else(|| {
            errors.into_iter().next().unwrap_or_else(|| {
                Error::refused(format!("{} is empty: it has no header", file.label)).with_hint("export it again")
            })
        })?;
        let header = &layout.header;
        if header.fields.iter().any(|name| name.contains(['\u{fffd}', '\0'])) {
            return Err(file.not_utf8(header.line));
        }
        layout.refuse_other_delimiter(&file.label, plan)?;
        header.refuse_row(&file.label, plan)?;
        let description = Description {
            label: file.label.clone(),
            columns: header.columns(),
            has_lines: true,
            decimal: if layout.delimiter == b';' { DecimalMark::Unknown } else { DecimalMark::LikelyPoint },
            weight: file.size(),
            file: Some(header.describe(Some(layout.delimiter.into()))),
            ..Description::default()
        };
        Ok(Self { file, plan: plan.clone(), layout, description, ending: OnceLock::new() })
    }

    /// `above` is the first field of the row before the chunk.
    fn batch<'a>(&self, chunk: &'a Chunk, mut above: &'a str, wanted: &[usize]) -> Result<Batch> {
        let text = chunk.text().map_err(|line| self.file.not_utf8(line))?;
        let (dialect, width, rows) = (&self.plan.dialect, self.layout.header.width, chunk.records.len());
        let mut batch = Batch { weight: chunk.size() as u64, ..Batch::default() };
        let builder = |&position: &usize| {
            let sampled = chunk.records.iter().take(SAMPLE).filter(|record| position < record.width());
            let sampled: usize = sampled.map(|record| chunk.span(record, position).len() + 2).sum();
            StringBuilder::with_capacity(rows, text.len().min(sampled * rows / SAMPLE))
        };
        let mut columns: Vec<_> = wanted.iter().map(builder).collect();
        for record in &chunk.records {
            let fields = (0..record.width()).map(|field| &text[chunk.span(record, field)]);
            match self.judge(record, fields.clone(), above)? {
                Verdict::Row => {}
                Verdict::Skipped => continue,
                Verdict::Bad(fault) => {
                    batch.malformed.push(fault.of_row(record.line, fields));
                    continue;
                }
            }
            if record.width() < width {
                batch.padded.push(record.line);
            }
            batch.lines.push(record.line);
            above = &text[chunk.span(record, 0)];
            for (values, &position) in columns.iter_mut().zip(wanted) {
                let field = (position < record.width()).then(|| &text[chunk.span(record, position)]);
                let is_null = |field: &&str| {
                    (field.is_empty() && !dialect.is_text_format)
                        || (dialect.is_null(field) && !chunk.is_literal(record, position))
                };
                values.append_option(field.filter(|field| !is_null(field)));
            }
        }
        batch.columns = columns.iter_mut().map(|values| Arc::new(values.finish()) as ArrayRef).collect();
        Ok(batch)
    }

    #[inline]
    fn judge<'a>(
        &self,
        record: &Record,
        mut fields: impl ExactSizeIterator<Item = &'a str> + Clone,
        above: &str,
    ) -> Result<Verdict> {
        if let Some(fault) = record.fault {
            return Ok(Verdict::Bad(self.bad_quoting(fault, fields)));
        }
        let (header, found) = (&self.layout.header, record.width());
        let place = || format!("{}, line {}", self.file.label, record.line);
        Ok(match header.judge(fields.clone(), above).map_err(|reordered| reordered.refusal(&place()))? {
            Verdict::Row if found < header.width && record.unterminated => {
                return Err(cut_off(&self.file, record.line, found, header.width));
            }
            Verdict::Row if found < header.width && (found == 1 || fields.any(|field| field.contains('\n'))) => {
                Verdict::Bad(Fault::misshapen(found, header.width))
            }
            verdict => verdict,
        })
    }

    fn bad_quoting<'a>(&self, fault: QuoteFault, fields: impl Iterator<Item = &'a str> + Clone) -> Fault {
        let quote = char::from(self.plan.dialect.quote.unwrap_or_default());
        let has_backslash = fields.clone().any(|field| field.contains(&format!("\\{quote}")));
        let hint = match fault {
            QuoteFault::SwallowsRows => {
                "if the file's quotes are plain text, use --quote '' (quote = \"\"). If the value really has those \
                 lines, use --quote '\"'"
            }
            _ if has_backslash && self.plan.dialect.escape.is_none() => {
                r"if a backslash escapes a quote, use --escape '\' (escape = '\')"
            }
            _ if self.layout.delimiter == b'\t' => {
                "use --format text if Postgres's COPY or MySQL wrote the file. Else, if its quotes are plain text, use \
                 --quote ''"
            }
            _ => {
                "if the file's quotes are plain text, use --quote '' (quote = \"\"). Else double each quote within quotes"
            }
        };
        let reason = match fault {
            QuoteFault::SwallowsRows => "a quote opens a value that would take in the following rows",
            _ => "a quote is out of place",
        };
        let up_to_key = self.layout.header.key_positions.last().map_or(0, |last| last + 1);
        let hides_key = fault == QuoteFault::StrayOverLines || fields.take(up_to_key).any(|it| it.contains(quote));
        Fault { reason: reason.into(), hint, key: if hides_key { KeyOfRow::Unreadable } else { KeyOfRow::InFields } }
    }
}

impl Input for Delimited {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let TextLayout { header, delimiter, is_spaced, .. } = &self.layout;
        let mut records = Records::open(&self.file, &self.plan, *delimiter, *is_spaced)?;
        for _ in 0..header.records {
            records.read(&mut Chunk::default())?;
        }
        let key_position = header.key_positions.first().copied().unwrap_or(0);
        records.shape = Some(RowShape { width: header.most_fields, key_position });
        let (file, wanted, mut last) = (&*self, wanted.to_vec(), String::new());
        let mut room = Room::default();
        let mut next_part = move || {
            let mut chunk = Chunk::with(room);
            while chunk.records.len() < BATCH_ROWS && chunk.size() < BATCH_BYTES && records.read(&mut chunk)? {}
            if chunk.records.is_empty() {
                file.ending.get_or_init(|| records.ending());
                return Ok(None);
            }
            room = chunk.room_for_next();
            let (wanted, above) = (wanted.clone(), last.clone());
            let mut firsts = chunk.records.iter().rev().map(|record| chunk.lossy_fields(record).swap_remove(0));
            last = firsts.find(|first| !first.trim().is_empty()).unwrap_or_default();
            drop(firsts);
            Ok(Some(deferred(move || file.batch(&chunk, &above, &wanted))))
        };
        Ok(Box::new(std::iter::from_fn(move || next_part().transpose())))
    }

    fn ending(&self) -> Option<Ending> {
        self.ending.get().cloned()
    }
}
