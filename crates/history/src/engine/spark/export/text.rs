//! CSV parts. Spark reads them as lines, which it can share out, and the lines are split here in its SQL.
//!
//! Its own CSV reader would replace bytes that are not UTF-8, and read on past a stray quote, without a word.

use std::cell::Cell;
use std::path::PathBuf;

use annals_core::config::{Format, Plan};
use annals_core::error::{Error, OrFail, Result};
use annals_core::file::Plain;
use annals_core::file::header::{Header, TOTALS};
use annals_core::format::delimited::{Delimited, cut_off};
use annals_core::input::{Description, Ending, Input};
use itertools::Itertools;

use super::{SURPLUS, TOTAL, agreed};
use crate::dialect::SPARK;
use crate::engine::Engine;
use crate::engine::spark::driver::Source;
use crate::engine::spark::file_set::FILE_NUMBER;
use crate::engine::spark::job::SparkEngine;

/// Of a quoted field, up to its closing quote.
const QUOTED: &str = r#""((?:[^"]++|"")*+)""#;

pub(super) struct Headers {
    header: Header,
    delimiter: u8,
    /// Known once the lines are laid out.
    pub(super) ending: Cell<Option<Ending>>,
    files: Vec<Plain>,
    gzipped: Vec<bool>,
}

/// The lines that one task has read from one part. Their ids rise by one.
#[derive(serde::Deserialize)]
struct Block {
    part: usize,
    start: u64,
    lines: i64,
    first_id: i64,
    has_numbers: bool,
    not_utf8: Option<i64>,
    open_quote: Option<i64>,
    /// The last line that is short, and its width.
    short: Option<i64>,
    short_width: Option<usize>,
}

impl Headers {
    pub(super) fn read(files: &[Plain], format: Format, plan: &Plan) -> Result<(Description, Self)> {
        let open = |file: &Plain| Delimited::open(file.beginning()?, format, plan);
        let opened: Vec<_> = files.iter().map(open).try_collect()?;
        let layouts = opened.iter().map(|part| &part.layout);
        agreed(files, layouts.clone().map(|it| (it.delimiter, it.header.line, &it.header.fields)).collect())?;
        let (first, most_fields) =
            (&opened[0].layout, layouts.map(|it| it.header.most_fields).max().unwrap_or_default());
        if first.is_spaced {
            return Err(Error::refused(format!(
                "{} has a space after each delimiter, which the Spark engine does not read",
                files[0].label
            ))
            .with_hint("export it without them"));
        }
        let mut header = first.header.clone();
        header.most_fields = most_fields;
        let gzipped = files.iter().map(|file| file.compression().map(|found| found.is_some())).try_collect()?;
        let headers =
            Self { header, delimiter: first.delimiter, ending: Cell::default(), files: files.into(), gzipped };
        Ok((opened[0].description().clone(), headers))
    }

    pub(super) fn extension(&self, part: usize) -> &'static str {
        if self.gzipped[part] { "csv.gz" } else { "csv" }
    }

    pub(super) fn lay_out(
        &self,
        spark: &SparkEngine,
        input: &Description,
        paths: Vec<PathBuf>,
        wanted: &[usize],
    ) -> Result<String> {
        let select =
            vec![format!("{FILE_NUMBER} AS part"), "_metadata.file_block_start AS start".into(), "value".into()];
        spark.set_input("export", Source { format: "text", schema: "value STRING".into(), paths, select });
        let width = input.columns.len();
        spark.create_as("split", &|_| self.split(width, wanted))?;

        let blocks = spark.collect(&format!(
            "SELECT part, start, count(*), min(id), bool_or(is_numbered), min(id) FILTER (WHERE fault = 'bytes'),
                    min(id) FILTER (WHERE fault = 'quote'), max(id) FILTER (WHERE fault IS DISTINCT FROM 'no row' AND width < {width}), max_by(width, id)
             FROM split GROUP BY part, start ORDER BY part, start"
        ))?;
        let blocks: Vec<Block> = serde_json::from_value(blocks.into()).or_fail("reading Spark's answer")?;
        let (mut places, mut lines_before) = (vec!["(-1, 0, 0, 0, false)".to_owned()], 0);
        let mut ending = Ending::default();
        for blocks in blocks.chunk_by(|a, b| a.part == b.part) {
            let mut lines = 0;
            for (at, block) in blocks.iter().enumerate() {
                let to_line = lines + 1 - block.first_id;
                self.refuse_damaged(block, to_line, at + 1 == blocks.len(), width)?;
                places.push(format!(
                    "({}, {}, {to_line}, {lines_before}, {})",
                    block.part, block.start, block.has_numbers
                ));
                lines += block.lines;
            }
            lines_before += lines;
            if !self.gzipped[blocks[0].part] && !ends_a_line(&self.files[blocks[0].part])? {
                ending.unterminated.push(lines_before);
            }
        }
        self.ending.set(Some(ending));
        Ok(format!(
            "SELECT {}, id + to_line + lines_before AS line, width < {width} AND fault IS NULL AS padded, fields,
                    if(fault = '{TOTAL}' AND NOT has_numbers, NULL, fault) AS fault
             FROM split JOIN (VALUES {}) AS places(part, start, to_line, lines_before, has_numbers) USING (part, start)
             WHERE id + to_line > {} AND fault IS DISTINCT FROM 'no row'",
            (0..wanted.len()).map(|slot| format!("f{slot}")).join(", "),
            places.join(", "),
            self.header.line
        ))
    }

    /// A query of each line's fields, and of what is wrong with it.
    fn split(&self, width: usize, wanted: &[usize]) -> String {
        let (plain, delimiter) =
            (SPARK.text(&char::from(self.delimiter).to_string()), format!(r"\x{:02x}", self.delimiter));
        let values =
            wanted.iter().enumerate().map(|(slot, position)| format!("nullif(get(f, {position}), '') AS f{slot}"));
        let matched =
            |field: &str| format!(r"regexp_extract_all({plain} || value, r'{delimiter}({field}[^{delimiter}]*+)', 1)");
        format!(
            r#"SELECT part, start, id, size(f) AS width, coalesce(value RLIKE r'^"?\d', false) AS is_numbered, {values},
                   CASE WHEN value IS NULL THEN 'bytes'
                        WHEN contains(value, '"') AND NOT (({plain} || value) RLIKE r'^(?:{delimiter}(?:{QUOTED}|(?!")[^{delimiter}]*+))*+\z') THEN 'quote'
                        WHEN value RLIKE r'^[\s"{delimiter}]*\z' AND array_join(f, '') RLIKE r'^\s*\z' THEN 'no row'
                        WHEN f = array({header}) OR ({width} > 1 AND value = '```') THEN 'no row'
                        WHEN size(f) > {most} OR (size(f) > {width} AND array_join(slice(f, {width} + 1, {most}), '') RLIKE r'\S') THEN '{SURPLUS}'
                        WHEN lower(get(f, 0)) RLIKE r'^\s*({totals}):*\s*\z' THEN '{TOTAL}'
                        WHEN size(f) = 1 AND {width} > 1 THEN '{SURPLUS}' END AS fault,
                   if(fault IN ('{SURPLUS}', '{TOTAL}'), to_json(f), NULL) AS fields
            FROM (
                SELECT *, if(NOT contains(value, '"'), split(value, {separator}, -1), transform({quoted}, field ->
                          if(startswith(field, '"'),
                             replace(regexp_extract(field, '^{QUOTED}', 1), '""', '"') || regexp_replace(field, '^{QUOTED}', ''),
                             field))) AS f
                FROM (SELECT part, start, monotonically_increasing_id() AS id, regexp_replace(try_validate_utf8(value), r'^\uFEFF', '') AS value FROM export)
            )"#,
            values = values.format(", "),
            header = self.header.fields.iter().map(|field| SPARK.text(field)).format(", "),
            most = self.header.most_fields,
            totals = TOTALS.join("|"),
            separator = SPARK.text(&regex::escape(&char::from(self.delimiter).to_string())),
            quoted = matched(&format!("(?:{QUOTED})?+"))
        )
    }

    /// `to_line` makes a line's number of its id.
    fn refuse_damaged(&self, block: &Block, to_line: i64, is_last: bool, width: usize) -> Result<()> {
        let file = &self.files[block.part];
        if let Some(id) = block.not_utf8 {
            return Err(file
                .not_utf8(id + to_line)
                .with_hint("save it as UTF-8, which is all that the Spark engine reads"));
        }
        if let Some(id) = block.open_quote {
            return Err(Error::refused(format!(
                "{}: line {} ends inside a quoted field, or has a quote out of place",
                file.label,
                id + to_line
            ))
            .with_hint(
                "the file was cut off, or that row has a stray quote or a line break in a value. \
                 The Spark engine reads one row a line, so export such values as Parquet",
            ));
        }
        match block.short.filter(|id| is_last && id + 1 == block.first_id + block.lines && !self.gzipped[block.part]) {
            Some(id) if !ends_a_line(file)? => {
                Err(cut_off(file, id + to_line, block.short_width.unwrap_or_default(), width))
            }
            _ => Ok(()),
        }
    }
}

fn ends_a_line(file: &Plain) -> Result<bool> {
    Ok(matches!(file.last_bytes(1)?[..], [b'\n' | b'\r']))
}
