//! An Excel sheet. Each cell keeps its type, and only text is parsed.

mod package;
mod rows;

use std::io::BufReader;

use calamine::{Reader, SheetType, SheetVisible};
use itertools::Itertools;

use self::package::damaged;
use self::rows::{Row, Workbook};
use crate::config::{Plan, same_name};
use crate::error::{Error, Result};
use crate::file::Plain;
use crate::file::cells::{CellColumns, Kinds};
use crate::file::header::{Fault, Header, PROBED_ROWS, Verdict};
use crate::input::{BATCH_BYTES, BATCH_ROWS, Batch, Description, Input, KeyOfRow, Parts, deferred};

pub(crate) struct Xlsx {
    workbook: Workbook,
    sheet: Sheet,
}

/// The table on one sheet.
struct Sheet {
    file: Plain,
    plan: Plan,
    name: String,
    header: Header,
    /// The empty columns to the table's left.
    margin: usize,
    /// The number of the last row before the footer.
    last_row: i64,
    /// Of each column: its formulas' results are the zeros that a writer puts where it has calculated nothing.
    has_placeholders: Vec<bool>,
    description: Description,
}

impl Xlsx {
    /// The sheet that is named, else the only one that has the key, or any cells.
    pub(super) fn open(file: &Plain, plan: &Plan) -> Result<Self> {
        package::check_size(file)?;
        let mut workbook = Workbook::new(BufReader::new(file.open()?)).map_err(|error| damaged(file, error))?;
        let sheets =
            workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect_vec();
        let is_wanted = |name: &str, visible| {
            plan.settings.sheet.as_ref().map_or(visible == SheetVisible::Visible, |own| same_name(own, name))
        };
        let mut found = Vec::new();
        for sheet in sheets.iter().filter(|sheet| is_wanted(&sheet.name, sheet.visible)) {
            let label = if sheets.len() > 1 { format!("{} ({})", file.label, sheet.name) } else { file.label.clone() };
            found.extend(Sheet::probe(&mut workbook, file, plan, &sheet.name, label)?);
        }
        if found.iter().any(|sheet| sheet.header.names_the_key) {
            found.retain(|sheet| sheet.header.names_the_key);
        }
        let names = sheets.iter().map(|sheet| format!("{:?}", sheet.name)).join(", ");
        let mut sheet = match found.into_iter().at_most_one() {
            Ok(Some(only)) => Ok(only),
            Ok(None) => Err(Error::refused(format!("{} has no such sheet with any cells", file.label))),
            Err(_) => Err(Error::refused(format!("{} has several sheets that could be the table", file.label))),
        }
        .map_err(|error| error.with_hint(format!("name one of {names} with --sheet (sheet = \"...\")")))?;
        sheet.header.refuse_row(&sheet.description.label, plan)?;
        sheet.survey(&mut workbook).map(|()| Self { workbook, sheet })
    }
}

impl Sheet {
    /// Reads as far as the header. `None` for a sheet without cells.
    fn probe(workbook: &mut Workbook, file: &Plain, plan: &Plan, name: &str, label: String) -> Result<Option<Self>> {
        let first: Vec<Row> = rows::of_sheet(file, workbook, name)?.take(PROBED_ROWS).try_collect()?;
        let Some(margin) = first.iter().filter_map(|row| row.cells.iter().position(Option::is_some)).min() else {
            return Ok(None);
        };
        let texts = first.iter().map(|row| (row.number, row.texts(margin).map(Into::into).collect())).collect_vec();
        Ok(Header::among(&texts, plan).map(|header| Self {
            file: file.clone(),
            plan: plan.clone(),
            name: name.into(),
            description: Description {
                label,
                columns: header.columns(),
                file: Some(header.describe(None)),
                ..Description::default()
            },
            has_placeholders: vec![],
            header,
            margin,
            last_row: i64::MAX,
        }))
    }

    /// Reads the whole sheet, for where its footer starts and what its columns hold.
    fn survey(&mut self, workbook: &mut Workbook) -> Result<()> {
        let footer = usize::from(self.plan.settings.skip_footer.unwrap_or(0));
        if footer > 0 {
            let filled = self.rows(workbook)?.filter_ok(|row| !row.cells.is_empty()).map_ok(|row| row.number);
            let numbers: Vec<i64> = filled.try_collect()?;
            self.last_row = numbers.iter().nth_back(footer).copied().unwrap_or(0);
        }
        let (mut kinds, mut count) = (vec![Kinds::default(); self.header.width], 0);
        let mut has_placeholders = vec![package::awaits_calculation(&self.file)?; self.header.width];
        let mut above = String::new();
        for row in self.rows(workbook)? {
            let row = row?;
            count += 1;
            if !matches!(self.header.judge(row.texts(self.margin), &above), Ok(Verdict::Row)) {
                continue;
            }
            above = row.texts(self.margin).next().unwrap_or_default().into();
            for (kinds, cell) in kinds.iter_mut().zip(row.cells.iter().skip(self.margin)) {
                match cell.as_ref().filter(|cell| !self.plan.dialect.is_null(&cell.text)) {
                    Some(cell) if cell.is_typed => kinds.typed = true,
                    Some(cell) => kinds.add_text(&cell.text),
                    None => {}
                }
            }
            for position in row.formulas.iter().filter_map(|(column, _)| column.checked_sub(self.margin)) {
                if let Some(is_placeholder) = has_placeholders.get_mut(position) {
                    *is_placeholder &= row.texts(self.margin).nth(position) == Some("0");
                }
            }
        }
        self.description
            .columns
            .iter_mut()
            .zip(kinds)
            .for_each(|(column, kinds)| column.column_type = kinds.suggested());
        (self.has_placeholders, self.description.weight) = (has_placeholders, Some(count));
        Ok(())
    }

    /// Those between the header and the footer.
    fn rows<'a>(&'a self, workbook: &'a mut Workbook) -> Result<impl Iterator<Item = Result<Row>> + Send + use<'a>> {
        let between = self.header.line + 1..=self.last_row;
        Ok(rows::of_sheet(&self.file, workbook, &self.name)?.filter_ok(move |row| between.contains(&row.number)))
    }

    /// `above` is the first cell of the row before them.
    fn batch(&self, rows: Vec<Row>, mut above: String, wanted: &[usize]) -> Result<Batch> {
        let (mut batch, mut columns) =
            (Batch { weight: rows.len() as u64, ..Batch::default() }, CellColumns::new(wanted));
        for mut row in rows {
            let place = format!("{}, row {}", self.description.label, row.number);
            let is_uncalculated = |&(column, has_result): &(usize, bool)| {
                let position = column.checked_sub(self.margin).filter(|position| wanted.contains(position));
                position.is_some_and(|position| !has_result || self.has_placeholders[position])
            };
            if row.formulas.iter().any(is_uncalculated) {
                return Err(Error::refused(format!("{place}: a formula has never been calculated"))
                    .with_hint("open the file in a spreadsheet, have it recalculate, and save it"));
            }
            let verdict = match row.cells.iter().take(self.margin).any(Option::is_some) {
                true => Verdict::Bad(Fault {
                    reason: "it has a cell to the left of the table".into(),
                    hint: "clear that cell",
                    key: KeyOfRow::InFields,
                }),
                false => self.header.judge(row.texts(self.margin), &above).map_err(|it| it.refusal(&place))?,
            };
            match verdict {
                Verdict::Skipped => {}
                Verdict::Bad(fault) => batch.malformed.push(fault.of_row(row.number, row.texts(self.margin))),
                Verdict::Row => {
                    above = row.texts(self.margin).next().unwrap_or_default().into();
                    row.cells.iter_mut().for_each(|cell| drop(cell.take_if(|it| self.plan.dialect.is_null(&it.text))));
                    columns.push(&row.cells[self.margin..]);
                    batch.lines.push(row.number);
                }
            }
        }
        Ok(columns.finish(batch))
    }
}

impl Input for Xlsx {
    fn description(&self) -> &Description {
        &self.sheet.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let (sheet, wanted, mut last) = (&self.sheet, wanted.to_vec(), String::new());
        let mut rows = sheet.rows(&mut self.workbook)?;
        let mut next_part = move || {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while chunk.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(row) = rows.next().transpose()?
            {
                bytes += row.texts(0).map(|text| text.len() + 8).sum::<usize>();
                chunk.push(row);
            }
            let first_of_last = chunk.last().and_then(|row| row.texts(sheet.margin).next()).unwrap_or_default();
            let (above, wanted) = (std::mem::replace(&mut last, first_of_last.into()), wanted.clone());
            Ok((!chunk.is_empty()).then(|| deferred(move || sheet.batch(chunk, above, &wanted))))
        };
        Ok(Box::new(std::iter::from_fn(move || next_part().transpose())))
    }
}
