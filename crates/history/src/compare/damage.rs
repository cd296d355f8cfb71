//! Changes that are no changes, but what a spreadsheet or an export has done to the values on the way.
//!
//! Each kind is known by history: the new value is just what that damage makes of the stored one. Damage befalls a
//! whole column, so one value that has been spared clears the file.

use annals_core::error::{ErrorKind, Result, counted};
use annals_core::source::run::Observing;
use annals_core::sql::{self, Literal};
use annals_core::value::{ColumnType, USUAL_NULLS};
use itertools::{Itertools, izip};

use super::changed_values::CHANGED;
use super::suspicions::Suspect;
use crate::table::{Column, Role};

const AS_TEXT: &str = "export it again without passing it through a spreadsheet, or import that column there as text";
const IN_FULL: &str = "export it again with the values in full, and not as a spreadsheet displays them";
const AS_DOUBLE: &str = "TRY_CAST(replace({}, ',', '.') AS DOUBLE)";

/// In each expression, `{}` stands for a value's canonical text, and `{value}` for the value, which is quicker to test.
struct Damage {
    /// What the file has done, after its name.
    cause: &'static str,
    way_out: String,
    /// The values that it would alter.
    alters: String,
    /// What it makes of such a value, and an expression of the new value that then equals that.
    result: String,
    new_value: &'static str,
    /// No value that it would alter is left in a damaged column.
    spares_none: bool,
    /// Fewer rows than this may well have changed in just that way.
    least_rows: u64,
}

impl Damage {
    fn new(cause: &'static str, way_out: &str, alters: &str, result: &str) -> Self {
        let (way_out, alters, result) = (way_out.into(), alters.into(), result.into());
        Self { cause, way_out, alters, result, new_value: "{}", spares_none: true, least_rows: 1 }
    }

    fn alters(&self, column: &Column, row: &str) -> String {
        filled(&self.alters, column, row)
    }

    /// A condition: `i` has what the damage makes of `p`.
    fn explains(&self, column: &Column) -> String {
        format!("{} = {}", filled(&self.result, column, "p"), filled(self.new_value, column, "i"))
    }

    /// The same, for a value that it would alter.
    fn has_hit(&self, column: &Column) -> String {
        format!("CASE WHEN {} THEN {} END", self.alters(column, "p"), self.explains(column))
    }
}

fn filled(expression: &str, column: &Column, row: &str) -> String {
    expression.replace("{}", &column.text_of(row)).replace("{value}", &column.of(row))
}

/// A condition that is tested only on values that may have twelve digits or more.
fn if_long(column: &Column, condition: &str) -> String {
    let may_be_long = match column.column_type {
        ColumnType::Text => "{value} < ':' AND strlen({value}) > 11",
        _ => "abs(CAST({value} AS DOUBLE)) > 9e10",
    };
    format!("CASE WHEN {may_be_long} THEN {condition} ELSE false END")
}

impl Suspect<'_> {
    /// Returns warnings about changes that may be damage, and are too often real to be refused.
    pub(super) fn refuse_damage(&self) -> Result<Vec<String>> {
        let (keys, others): (Vec<_>, Vec<_>) =
            self.columns(&self.findings.parsed).into_iter().partition(|column| column.role == Role::Key);
        if self.changes.inserted > 0 && (self.changes.deleted > 0 || !self.observing.is_snapshot()) {
            keys.into_iter().try_for_each(|column| self.refuse_damaged_key(column))?;
        }
        let changed = self.changed_among(&others)?;
        let kinds = changed.iter().map(|column| self.kinds(column)).collect_vec();
        let mut warnings = self.invisible_changes(&changed)?;
        let hits =
            self.count_changed(&changed, |at, column| kinds[at].iter().map(|it| it.has_hit(column)).collect())?;
        for (column, kinds, hits) in izip!(changed, kinds, hits) {
            for (damage, rows) in kinds.iter().zip(hits).filter(|(damage, rows)| *rows >= damage.least_rows) {
                let pairs = format!("{CHANGED} AND {} AND {}", column.differs("i", "p"), damage.has_hit(column));
                match self.refuse_unless_spared(column, damage, &pairs) {
                    Err(refusal)
                        if refusal.kind() == ErrorKind::Refused && rows == 1 && self.is_rewritten(&pairs)? =>
                    {
                        warnings.push(refusal.to_string());
                    }
                    judged => judged?,
                }
            }
        }
        Ok(warnings)
    }

    /// Whether most values of a row have changed, and more than a few. One such row is too little to refuse a file by.
    fn is_rewritten(&self, pairs: &str) -> Result<bool> {
        let changed = self.table.tracked().map(|column| format!("CAST({} AS INTEGER)", column.differs("i", "p")));
        let most = (self.table.tracked().count() / 2).max(3);
        let sql = format!("SELECT 1 FROM {pairs} AND list_sum([{}]) > {most}", changed.format(", "));
        Ok(self.warehouse.first(&sql, |_| Ok(()))?.is_some())
    }

    /// A damaged key is a new one, beside the stored one that it was.
    fn refuse_damaged_key(&self, column: &Column) -> Result<()> {
        let is_snapshot = self.observing.is_snapshot();
        // For a delta every stored key must be searched, which is quick only for leading zeros.
        let kinds = digit_damage(column).into_iter().take(if is_snapshot {
            usize::MAX
        } else {
            (column.column_type == ColumnType::Text).into()
        });
        let stored = if is_snapshot { "(FROM prior WHERE line IS NULL)".into() } else { self.table.open().to_string() };
        let others = self.table.key().into_iter().filter(|other| other.id != column.id);
        let same_otherwise = sql::all(others.map(|other| format!("NOT {}", other.differs("i", "p"))));
        let pairs = |damage: &Damage| {
            format!(
                "(FROM {stored} p WHERE {}) p
                 JOIN (FROM incoming i ANTI JOIN prior USING (seq) WHERE NOT gone AND regexp_matches({}, '^-?\\d')) i
                   ON {} AND {same_otherwise}",
                damage.alters(column, "p"),
                column.text_of("i"),
                damage.explains(column)
            )
        };
        // Nearly all keys are short and have no leading zero, and one look at them tells that.
        let text = column.text_of("p");
        let any = format!("SELECT 1 FROM {stored} p WHERE starts_with({text}, '0') OR strlen({text}) > 11 LIMIT 1");
        if is_snapshot && self.warehouse.first(&any, |_| Ok(()))?.is_none() {
            return Ok(());
        }
        kinds.into_iter().try_for_each(|damage| self.refuse_unless_spared(column, &damage, &pairs(&damage)))
    }

    /// `pairs` follows FROM, and gives the stored rows as `p` beside their damaged forms as `i`.
    fn refuse_unless_spared(&self, column: &Column, damage: &Damage, pairs: &str) -> Result<()> {
        let (table, old, new) = (self.table, column.text_of("p"), column.text_of("i"));
        let first = format!("SELECT {}, {old}, {new} FROM {pairs} ORDER BY i.line LIMIT 1", table.key_text("p"));
        let found: Option<(String, Option<String>, String)> = self.warehouse.first(&first, |row| row.try_into())?;
        let Some((key, old, new)) = found else { return Ok(()) };
        let mut spared = format!("SELECT 1 FROM incoming s WHERE NOT gone AND {}", damage.alters(column, "s"));
        if let Observing::Snapshot(at) = self.observing {
            let in_scope = sql::all(table.scope().map(|column| format!("NOT {}", column.differs("s", "c"))));
            spared += &format!(
                " UNION ALL SELECT 1 FROM {} s ANTI JOIN prior p ON {} WHERE s.observed_at <= {at} AND {at} < s.valid_to AND {} AND {}",
                table.segments(Some(at)),
                table.same_key("s", "p"),
                damage.alters(column, "s"),
                if self.plan.settings.scope.is_empty() {
                    "true".into()
                } else {
                    format!("EXISTS (FROM scope c WHERE {in_scope})")
                },
                at = at.sql()
            );
        }
        if damage.spares_none && self.warehouse.first(&format!("{spared} LIMIT 1"), |_| Ok(()))?.is_some() {
            return Ok(());
        }
        let old = old.map_or_else(|| "NULL".into(), |old| format!("{old:.60?}"));
        let cause =
            format!("seems to {}: in the column {} of key {key}, {old} became {new:.60?}", damage.cause, column.name);
        Err(self.refusal(&cause, &damage.way_out.replace("{}", &new)))
    }

    /// Those that can befall a column that is no key.
    fn kinds(&self, column: &Column) -> Vec<Damage> {
        let (mut kinds, stored) = (digit_damage(column), column.column_type);
        let collected = self.staged.columns.iter().find(|collected| collected.column_id == column.id);
        if let Some(collected) = collected
            && stored.is_exact_number()
        {
            if !collected.canonical {
                let has_16_digits = r"regexp_full_match({}, '-?\d{16,}')";
                let damage = Damage::new(
                    "have passed whole numbers through floats",
                    "export that column as text, or as integers that can be NULL",
                    &if_long(column, has_16_digits),
                    AS_DOUBLE,
                );
                kinds.push(Damage { new_value: AS_DOUBLE, spares_none: false, ..damage });
            }
            let (scale, is_exact) = (collected.column_type.digits().1, collected.column_type.is_exact_number());
            if is_exact && scale < stored.digits().1 {
                let rounded = format!("round(TRY_CAST({{}} AS {stored}), {scale})::DOUBLE");
                let damage = Damage::new("have rounded numbers", IN_FULL, "{} IS NOT NULL", &rounded);
                kinds.push(Damage { new_value: AS_DOUBLE, spares_none: false, least_rows: 11, ..damage });
            }
        }
        if self.findings.assumed_point.contains(&column.id) {
            let way_out =
                "say which mark is the decimal one: --decimal , (decimal = \",\") or --decimal . (decimal = \".\")";
            let damage =
                Damage::new("separate thousands by a point", way_out, "{} IS NOT NULL", &format!("{AS_DOUBLE} / 1000"));
            kinds.push(Damage { new_value: AS_DOUBLE, spares_none: false, ..damage });
        }
        if stored.is_datetime() && stored != ColumnType::Date {
            kinds.extend(["day", "minute", "second", "millisecond"].map(|unit| {
                let time = "TRY_CAST({value} AS TIMESTAMP)";
                let cut = format!("date_trunc('{unit}', {time})");
                let damage = Damage::new("have cut times short", IN_FULL, &format!("{time} <> {cut}"), &cut);
                Damage { new_value: time, least_rows: 2, ..damage }
            }));
        }
        kinds.extend(self.text_damage(stored));
        kinds
    }

    /// What comes of reading a text file under the wrong settings.
    fn text_damage(&self, stored: ColumnType) -> Vec<Damage> {
        let (settings, mut kinds) = (&self.plan.settings, Vec::new());
        let Some(delimiter) = self.input.delimiter() else { return kinds };
        if settings.null.is_none() && matches!(stored, ColumnType::Text | ColumnType::Double | ColumnType::Float) {
            let way_out = "if that stands for NULL, say so with --null '{}' (null = [...])";
            let is_sure = |marker: &&str| {
                ["NULL", r"\N"].contains(marker)
                    || self.findings.null_markers.iter().any(|own| own.eq_ignore_ascii_case(marker))
            };
            // One row may well have come to say N/A.
            let (sure, unsure): (Vec<_>, Vec<_>) = USUAL_NULLS.into_iter().partition(is_sure);
            let marker = |(marker, least_rows): (&str, u64)| {
                let damage = Damage::new("have a word for NULL", way_out, "{} IS NULL", &marker.sql());
                Damage { new_value: "upper({})", least_rows, ..damage }
            };
            kinds.extend(sure.into_iter().map(|it| (it, 1)).chain(unsure.into_iter().map(|it| (it, 2))).map(marker));
        }
        if stored == ColumnType::Text && self.plan.dialect.escape.is_none() {
            let way_out = match delimiter {
                '\t' => "use --format text (format = \"text\")",
                _ => r"use --escape '\' (escape = '\'), or export it without escapes",
            };
            let escaped =
                r"replace(replace(replace(replace({}, '\', '\\'), chr(10), '\n'), chr(9), '\t'), chr(13), '\r')";
            let damage = Damage::new("have backslash escapes", way_out, r"regexp_matches({}, '[\\\n\t]')", escaped);
            kinds.push(Damage { new_value: r"replace({}, chr(13), '\r')", spares_none: false, ..damage });
        }
        if stored == ColumnType::Text && settings.quote.is_none() && !self.plan.dialect.is_text_format {
            let way_out = "if its quotes are plain text, use --quote '' (quote = \"\")";
            let inner = "substr({}, 2, length({}) - 2)";
            kinds.push(Damage::new("have no quotes of its own", way_out, r#"regexp_full_match({}, '"[^"]*"')"#, inner));
        }
        kinds
    }

    /// Text that differs only where nobody looks: in white space, in what a word processor does to quotes and dashes,
    /// or in how Unicode composes a letter.
    fn invisible_changes(&self, changed: &[&Column]) -> Result<Vec<String>> {
        let columns = changed.iter().copied().filter(|column| column.column_type == ColumnType::Text).collect_vec();
        let visible = |value: String| {
            let typed = format!("translate(coalesce({value}, ''), '‘’“”–—', {})", "''\"\"--".sql());
            format!(r"nfc_normalize(regexp_replace({typed}, '[\s\pZ\p{{Cf}}]', '', 'g'))")
        };
        let is_invisible = |column: &Column| {
            let (old, new) = (visible(column.of("p")), visible(column.of("i")));
            // Most changes show at once in the ASCII text without its spaces.
            let is_plain = |row| {
                format!(
                    "strlen({0}) = length({0}) AND NOT contains({0}, chr(9)) AND NOT contains({0}, chr(10))",
                    column.of(row)
                )
            };
            let bare = |row| format!("replace(replace({}, ' ', ''), chr(13), '')", column.of(row));
            format!(
                "CASE WHEN {} AND {} THEN {} = {} ELSE {old} = {new} END",
                is_plain("p"),
                is_plain("i"),
                bare("p"),
                bare("i")
            )
        };
        let counts = self.count_changed(&columns, |_, column| vec![is_invisible(column)])?;
        let warning = |(column, rows): (&&Column, u64)| {
            let (label, name, rows) = (&self.input.label, &column.name, counted(rows, "row"));
            format!(
                "{label} changes the column {name} of {rows} only in white space, typographic quotes or dashes, or Unicode form"
            )
        };
        Ok(columns.iter().zip(counts.concat()).filter(|(_, rows)| *rows > 0).map(warning).collect())
    }
}

/// What a spreadsheet does to codes that it takes for numbers. That of leading zeros comes first.
fn digit_damage(column: &Column) -> Vec<Damage> {
    let mut kinds = Vec::new();
    if column.column_type == ColumnType::Text {
        let padded = r"starts_with({}, '0') AND regexp_full_match({}, '0\d+')";
        kinds.push(Damage::new("have lost leading zeros", AS_TEXT, padded, r"regexp_replace({}, '^0+(\d)', '\1')"));
    }
    if column.column_type == ColumnType::Text || column.column_type.is_exact_number() {
        // A spreadsheet shows six digits of a number that has twelve or more, and keeps fifteen.
        let six_digits = format!("CAST(printf('%.5e', {AS_DOUBLE}) AS DOUBLE)");
        let is_long = r"regexp_full_match({}, '-?0*[1-9]\d{11,}') AND NOT regexp_full_match({}, '-?0*\d{6}0*')";
        kinds.push(Damage {
            new_value: AS_DOUBLE,
            ..Damage::new("have rounded long numbers", AS_TEXT, &if_long(column, is_long), &six_digits)
        });
        let is_longer = r"regexp_full_match({}, '\d{15,}[1-9]0*')";
        kinds.push(Damage::new(
            "have rounded long numbers",
            AS_TEXT,
            &if_long(column, is_longer),
            "rpad(left({}, 15), strlen({})::INTEGER, '0')",
        ));
    }
    kinds
}
