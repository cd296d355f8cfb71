//! The guards against a file that reads well and is likely wrong all the same. `--as-is` overrules each.

use std::collections::HashMap;

use annals_core::config::Plan;
use annals_core::error::{Error, Result, counted};
use annals_core::input::{Description, Ending};
use annals_core::source::run::Observing;
use annals_core::sql;
use annals_core::value::{ColumnType, Evidence};
use itertools::Itertools;

use super::Staged;
use super::binding::Binding;
use super::classify::Changes;
use super::differ::Shown;
use super::typing::Typing;
use crate::catalog::file_traits::FileTraits;
use crate::table::relation::INCOMING;
use crate::table::{Column, Role, Table};
use crate::warehouse::Warehouse;

pub(super) const NO_PARTS: &str =
    "if the files are no parts of one snapshot, give each a time of its own, or take the older ones away";

/// What reading a file has shown, beside its rows. Columns are known by their ids.
#[derive(Default)]
pub struct Findings {
    pub(super) evidence: Evidence,
    pub(super) ending: Option<Ending>,
    pub(super) ends_no_key: bool,
    /// Rows that were not the first of their key.
    pub(super) surplus_rows: u64,
    /// The columns that this file has widened to text, each with the type that it had.
    pub(super) now_text: Vec<(i64, ColumnType)>,
    /// The columns in which `1.200` was taken to have a decimal point, with nothing to bear that out.
    pub(super) assumed_point: Vec<i64>,
    /// The columns whose values arrived as text, or as cells.
    pub(super) parsed: Vec<i64>,
    /// The markers that stood for NULL among numbers or dates.
    pub(super) null_markers: Vec<String>,
}

impl Findings {
    pub(super) fn of_columns(table: &Table, binding: &Binding, typing: &Typing, shown: &[Shown]) -> Self {
        let columns = |holds: &dyn Fn(usize, &Column) -> bool| {
            let stored =
                binding.fields.iter().enumerate().filter_map(|(slot, it)| Some((slot, &table.columns[it.column?])));
            stored.filter(|(slot, column)| holds(*slot, column)).map(|(_, column)| column.id).collect()
        };
        let now_text = binding.fields.iter().zip(&typing.before).filter_map(|(field, before)| {
            let (column, before) =
                (&table.columns[field.column?], before.filter(|before| *before != ColumnType::Text)?);
            let is_widened = column.column_type == ColumnType::Text && typing.plan.pinned_type(&column.name).is_none();
            is_widened.then_some((column.id, before))
        });
        Self {
            evidence: typing.evidence,
            now_text: now_text.collect(),
            assumed_point: columns(&|slot, _| shown[slot].parsed && shown[slot].profile.rests_on_assumed_point()),
            parsed: columns(&|slot, _| binding.fields[slot].source.untyped),
            null_markers: shown.iter().filter_map(|it| Some(it.profile.null_marker.as_ref()?.1.clone())).collect(),
            ..Self::default()
        }
    }

    /// Brings the traits of the table's earlier files up to this one.
    pub fn update(&self, traits: &mut FileTraits, plan: &Plan, input: &Description) {
        let earlier = plan.shown_earlier(input.delimiter());
        traits.shown = earlier.or(self.evidence).or(Evidence::of_settings(plan.decimal, &plan.dates));
        (traits.delimiter, traits.ends_no_key) = (input.delimiter(), self.ends_no_key);
        if let Some(ending) = &self.ending {
            traits.ends_line = Some(ending.unterminated.is_empty());
            traits.footer_is_row = plan.settings.skip_footer.map(|_| ending.footer_is_row);
        }
    }
}

/// A file whose rows have been compared with history.
pub(crate) struct Suspect<'a> {
    pub warehouse: &'a Warehouse,
    pub table: &'a Table,
    pub plan: &'a Plan,
    pub input: &'a Description,
    pub observing: Observing,
    pub staged: &'a Staged,
    pub findings: &'a Findings,
    pub changes: &'a Changes,
    pub earlier: &'a FileTraits,
}

impl Suspect<'_> {
    /// Returns warnings.
    pub(crate) fn judge(&self) -> Result<Vec<String>> {
        self.refuse_overlap()?;
        if self.changes.differences + self.staged.stored == 0 {
            return Ok(vec![]);
        }
        let mut warnings = self.refuse_escapes()?;
        if self.table.newest.is_some() {
            self.refuse_cut()?;
            warnings.extend(self.refuse_damage()?);
            self.refuse_reformatting()?;
        }
        Ok(warnings)
    }

    pub(super) fn refusal(&self, cause: &str, way_out: &str) -> Error {
        Error::refused(format!("{} {cause}", self.input.label))
            .with_hint(format!("{way_out}. If it is right as it is, use --as-is"))
    }

    pub(super) fn columns(&self, ids: &[i64]) -> Vec<&Column> {
        self.table.columns.iter().filter(|column| ids.contains(&column.id)).collect()
    }

    /// The parts of one export share no key, and two snapshots of one table share most.
    fn refuse_overlap(&self) -> Result<()> {
        let (surplus, parts) = (self.findings.surplus_rows, self.input.parts().len());
        if parts < 2 || !self.observing.is_snapshot() || surplus == 0 || surplus * 4 < self.staged.read {
            return Ok(());
        }
        let rows = counted(self.staged.read, "row");
        Err(self.refusal(&format!("has {parts} files, and {surplus} of their {rows} repeat a key"), NO_PARTS))
    }

    /// A file that is cut within its last field, or before its footer, has only whole rows.
    fn refuse_cut(&self) -> Result<()> {
        let Some(Ending { unterminated, footer_is_row }) = &self.findings.ending else { return Ok(()) };
        let again = "it was likely cut off, so export or copy it again";
        if *footer_is_row && self.earlier.footer_is_row == Some(false) {
            return Err(
                self.refusal("ends in a row, where earlier files had the footer that skip_footer leaves out", again)
            );
        }
        if unterminated.is_empty() || self.earlier.ends_line != Some(true) {
            return Ok(());
        }
        let differs = format!(
            "SELECT line FROM incoming i WHERE line IN ({}) AND NOT EXISTS (FROM prior p WHERE p.seq = i.seq AND NOT p.differs)",
            unterminated.iter().format(", ")
        );
        let effect = match self.warehouse.first(&differs, |row| row.get(0))? {
            Some(line) => format!("its last row, on {}, is new or has changed", self.input.place(line)),
            None if self.changes.deleted > 0 => format!("it would end {}", counted(self.changes.deleted, "key")),
            None => return Ok(()),
        };
        Err(self.refusal(&format!("does not end in a line break, as earlier files did, and {effect}"), again))
    }

    /// Values that no longer fit their type, in most rows, have more likely been written in another way than changed.
    fn refuse_reformatting(&self) -> Result<()> {
        let before: HashMap<_, _> = self.findings.now_text.iter().copied().collect();
        let mut columns = self.columns(&before.keys().copied().collect_vec());
        columns.retain(|column| matches!(column.role, Role::Key | Role::Tracked));
        // Another value of the old type would have made a version anyway.
        let is_reformatted = |column: &&Column| {
            let [new, old] =
                ["i", "p"].map(|row| format!("TRY_CAST({} AS {})", column.of(row), before[&column.id].sql()));
            format!(
                "({} AND {} IS NOT NULL AND ({new} IS NULL OR {new} = {old}))",
                column.differs("i", "p"),
                column.of("i")
            )
        };
        let Some(first) = columns.first() else { return Ok(()) };
        let (changed, live): (u64, u64) = self.warehouse.first(
            &format!(
                "SELECT count(*), (SELECT count(*) FROM {}) FROM prior p JOIN incoming i USING (seq) WHERE NOT i.gone AND {}",
                self.table.open(),
                sql::any(columns.iter().map(is_reformatted))
            ),
            |row| row.try_into(),
        )?.unwrap_or_default();
        let has_key = columns.iter().any(|column| column.role == Role::Key);
        let versions = changed + if has_key { self.changes.inserted.min(self.changes.deleted) } else { 0 };
        let rows = live.max(self.staged.live);
        if versions * 2 <= rows {
            return Ok(());
        }
        Err(self.refusal(
            &format!(
                "would turn {} into text, and so give {versions} of {} a new version",
                columns.iter().map(|column| &column.name).format(", "),
                counted(rows, "row")
            ),
            &format!(
                "export its numbers and dates without display formats, as before. A word for NULL goes under null \
                 (--null), and a column that is text from now on under types = {{ {:?} = \"text\" }}",
                first.name
            ),
        ))
    }

    /// A tab-separated file may be in the text format, whose backslashes are escapes. Returns warnings.
    fn refuse_escapes(&self) -> Result<Vec<String>> {
        let mut columns = self.columns(&self.findings.parsed);
        columns.retain(|column| column.column_type == ColumnType::Text);
        if self.input.delimiter() != Some('\t') || columns.is_empty() {
            return Ok(vec![]);
        }
        let sql = format!(
            r"SELECT coalesce(bool_or(v = 'NULL'), false), coalesce(bool_or(v = '\N'), false),
                     coalesce(bool_or(regexp_matches(v, '\\[\\nt]')), false),
                     coalesce(bool_or(contains(regexp_replace(v, '\\[\\nNtrbfv0]', '', 'g'), '\')), false)
              FROM (SELECT unnest([{}]) AS v FROM {} i WHERE {}) WHERE v = 'NULL' OR contains(v, '\')",
            columns.iter().map(|column| column.of("i")).format(", "),
            if self.staged.stored > 0 { self.table.open() } else { INCOMING },
            sql::any(columns.iter().map(|column| format!(r"{0} = 'NULL' OR contains({0}, '\')", column.of("i"))))
        );
        let (has_word, has_null, has_escapes, has_plain): (bool, bool, bool, bool) =
            self.warehouse.first(&sql, |row| row.try_into())?.unwrap_or_default();
        let (settings, label) = (&self.plan.settings, &self.input.label);
        let is_open = settings.format.is_none() && settings.escape.is_none() && !has_plain;
        let has_marker =
            has_word || self.findings.null_markers.iter().any(|marker| ["NULL", r"\N"].contains(&&**marker));
        let way_out = "use --format text (format = \"text\"). If its backslashes are plain text, use --format tsv";
        if is_open && (has_null || (has_escapes && has_marker)) {
            return Err(Error::refused(format!(
                "{label} has NULL and backslashes as Postgres's COPY and MySQL write them"
            ))
            .with_hint(way_out));
        }
        let escapes = format!(
            r"{label}: \n, \t and \\ were stored as they stand. If they are escapes, undo this run and {way_out}"
        );
        let word = format!(
            "{label}: the word NULL was stored as text. If it stands for NULL, undo this run and use --null NULL (null = [\"NULL\"])"
        );
        let warnings = [(is_open && has_escapes, escapes), (has_word && settings.null.is_none(), word)];
        Ok(warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning).collect())
    }
}
