//! Decides each column's type and format from what a read has shown, and whether the input must be read again.

use annals_core::config::{OnSchemaChange, Plan};
use annals_core::error::{Error, Result};
use annals_core::input::Description;
use annals_core::value::{
    Ambiguity, ColumnType, Conversion, Evidence, MAX_DIGITS, Normalization, Profile, ValueFormat,
};

use super::binding::{Binding, Field};
use super::differ::Shown;
use crate::catalog::columns::{Collected, History};
use crate::engine::Engine;
use crate::storage::retype::{parse_numbers, retype};
use crate::table::{Column, Role, Table};

/// Each vector has one entry a field.
pub(super) struct Typing<'a> {
    pub(super) plan: &'a Plan,
    history: &'a History,
    pub(super) input: &'a Description,
    pub(super) value_formats: Vec<ValueFormat>,
    /// The column cannot widen, so a value that does not fit it is a bad row.
    pub(super) fixed: Vec<bool>,
    /// The type before this run, if values of it are stored.
    pub(super) before: Vec<Option<ColumnType>>,
    /// The columns that were text, and have become numbers.
    parsed: Vec<String>,
    /// What the input's own values have shown of their format.
    pub(super) evidence: Evidence,
    /// Warnings about how a file was read.
    pub(super) remarks: Vec<String>,
}

impl<'a> Typing<'a> {
    /// Applies what is known before any value is read: `types`, and the types that the source declares.
    pub(super) fn new(
        engine: &dyn Engine,
        table: &mut Table,
        binding: &Binding,
        plan: &'a Plan,
        history: &'a History,
        input: &'a Description,
    ) -> Result<Self> {
        let value_format = ValueFormat {
            decimal: plan.decimal.unwrap_or(input.decimal),
            dates: plan.dates.clone(),
            ..ValueFormat::default()
        };
        let count = binding.fields.len();
        let (value_formats, fixed, before) = (vec![value_format; count], vec![false; count], vec![None; count]);
        let mut typing = Self {
            plan,
            history,
            input,
            value_formats,
            fixed,
            before,
            parsed: vec![],
            evidence: Evidence::default(),
            remarks: vec![],
        };
        let is_only_key = |slot| binding.key.len() == 1 + plan.shard.iter().len() && binding.key.contains(&slot);
        for (slot, field) in binding.fields.iter().enumerate() {
            typing.value_formats[slot].usual_nulls =
                input.file.is_some() && field.source.untyped && plan.settings.null.is_none() && !is_only_key(slot);
            let Some(index) = field.column else { continue };
            let column = &table.columns[index];
            let (name, stored) = (column.name.clone(), column.column_type);
            // A hashed column has been normalized already.
            let normalization = if plan.hashes(&name) { Normalization::default() } else { plan.normalization(&name) };
            typing.value_formats[slot].normalization = normalization;
            let declared = normalization.with_room(field.source.column_type);
            typing.before[slot] = history.of(column).is_some_and(|past| past.has_values()).then_some(stored);
            let pinned = plan.pinned_type(&name);
            typing.fixed[slot] = pinned.is_some();
            if field.is_numeric() && pinned.is_none() {
                if typing.before[slot].is_none() && stored != declared.first_stored() {
                    retype(engine, table, index, declared.first_stored(), plan.zone)?;
                } else if stored == ColumnType::Text && parse_numbers(engine, table, index)? {
                    typing.parsed.push(name);
                    typing.before[slot] = Some(table.columns[index].column_type);
                }
                continue;
            }
            let takes_declared =
                typing.before[slot].is_none() || (stored.is_exact_number() && stored.join(declared) == declared);
            let declared = Some(declared)
                .filter(|declared| takes_declared && !field.source.untyped && *declared != ColumnType::Unknown);
            let declared = declared.filter(|declared| typing.before[slot].is_none() || declared.is_exact_number());
            if let Some(to) = pinned.or(declared).filter(|to| *to != stored)
                && !retype(engine, table, index, to, plan.zone)?
                && pinned.is_some()
            {
                return Err(Error::usage(format!(
                    "column {name} is {stored}, and {to} cannot hold all its stored values"
                ))
                .with_hint("name a wider type under types, or none"));
            }
        }
        Ok(typing)
    }

    pub(super) fn conversion(&self, slot: usize, field: &Field, to: ColumnType) -> Conversion<'_> {
        Conversion {
            from: field.arrives_as(),
            to,
            value_format: &self.value_formats[slot],
            zone: self.plan.zone,
            typed: None,
        }
    }

    pub(super) fn must_widen(&self, table: &Table, binding: &Binding, shown: &[Shown]) -> bool {
        binding.fields.iter().zip(shown).enumerate().any(|(slot, (field, shown))| {
            let for_short_rows = |index: usize| self.type_for_short_rows(slot, &table.columns[index], shown);
            (shown.cast_failures && !self.fixed[slot]) || field.column.and_then(for_short_rows).is_some()
        })
    }

    /// A new column has no type to go by, so short rows may give it one, or widen it within its family.
    fn type_for_short_rows(&self, slot: usize, column: &Column, shown: &Shown) -> Option<ColumnType> {
        let (stored, all) = (column.column_type, &shown.profile);
        let to =
            stored.join(if stored == ColumnType::Unknown { all.column_type() } else { all.within_family_of(stored) });
        let is_open = shown.whole_rows.is_some() && self.before[slot].is_none() && !self.fixed[slot];
        (is_open && to != stored).then_some(to)
    }

    /// Returns whether anything changed, and the input must be read again.
    pub(super) fn settle(
        &mut self,
        engine: &dyn Engine,
        table: &mut Table,
        binding: &Binding,
        shown: &[Shown],
    ) -> Result<bool> {
        // What a text column's values write says nothing of the input's numbers and dates.
        let of_parsed = |shown: &Shown| if shown.parsed { shown.profile.clone() } else { Profile::default() };
        let mut profiles: Vec<Profile> = shown.iter().map(of_parsed).collect();
        if self.keep_lists_as_text(engine, table, binding, &profiles)? || self.settle_value_formats(&mut profiles) {
            return Ok(true);
        }
        let mut changed = false;
        for (slot, (field, shown)) in binding.fields.iter().zip(shown).enumerate() {
            let Some(index) = field.column else { continue };
            if shown.cast_failures && !self.fixed[slot] {
                self.fixed[slot] = !self.widen(engine, table, slot, field, index, shown.profile_of_whole_rows())?;
                changed = true;
            } else if let Some(to) = self.type_for_short_rows(slot, &table.columns[index], shown) {
                changed |= retype(engine, table, index, to, self.plan.zone)?;
            }
            let column = &table.columns[index];
            if let Some((line, text, kind)) = &profiles[slot].ambiguous {
                let hint = match kind {
                    Ambiguity::Number if column.column_type.is_number() => {
                        "say which mark is the decimal one: --decimal . (decimal = \".\") or --decimal , (decimal = \",\")"
                    }
                    Ambiguity::Date if column.column_type.is_datetime() => {
                        "say how dates are written, such as %m/%d/%y or --date-format %d/%m/%Y (date_format = \"%d/%m/%Y\")"
                    }
                    _ => continue,
                };
                let place = format!("{}, {}", self.input.label, self.input.place(*line));
                return Err(Error::refused(format!(
                    "{place}: {text:?} in column {} can be read two ways",
                    column.name
                ))
                .with_hint(format!("{hint}, or keep the column as text with types")));
            }
        }
        Ok(changed)
    }

    /// Returns whether the column got wider.
    fn widen(
        &mut self,
        engine: &dyn Engine,
        table: &mut Table,
        slot: usize,
        field: &Field,
        index: usize,
        profile: &Profile,
    ) -> Result<bool> {
        if self.keep_nanoseconds(engine, table, slot, index, profile)? {
            return Ok(true);
        }
        let column = &table.columns[index];
        let (stored, found) = (column.column_type, field.arrives_as().unwrap_or_else(|| profile.column_type()));
        // A declared time may be finer than its type, as INT96 can be.
        let found = if found.is_datetime() { found.join(profile.within_family_of(found)) } else { found };
        let candidates: Vec<_> = if field.is_numeric() {
            profile.widest_decimal(stored.digits().1).into_iter().chain([ColumnType::Text]).collect()
        } else if self.before[slot].is_none() {
            // With nothing stored, a suggested type of another family gives way to what the values are.
            let joined = if stored.same_family(found) { stored.join(found) } else { found };
            // No time type holds both nanoseconds and a far year.
            let is_far = stored == ColumnType::TimestampNs && self.input.file.is_some();
            [joined].into_iter().chain(is_far.then_some(ColumnType::Text)).collect()
        } else {
            let may_be_text = self.history.of(column).is_some_and(|past| past.can_become_text(stored));
            let whole = Some(stored.join(found)).filter(|whole| whole.same_family(stored) || may_be_text);
            // Nanoseconds end in the year 2262, so a column that has used none gives them up for a later one.
            let coarser = (stored, profile.column_type()) == (ColumnType::TimestampNs, ColumnType::Timestamp);
            let within_family = stored.join(profile.within_family_of(stored));
            whole.into_iter().chain([within_family]).chain(coarser.then_some(ColumnType::Timestamp)).collect()
        };
        for to in candidates.into_iter().filter(|to| *to != stored) {
            if retype(engine, table, index, to, self.plan.zone)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Warns of, or refuses, each column that was added, dropped or widened.
    pub(super) fn schema_changes(&self, table: &Table, binding: &Binding) -> Result<Vec<String>> {
        let mut changes = Vec::new();
        let label = &self.input.label;
        for (index, column) in table.columns.iter().enumerate().filter(|_| !self.history.is_empty()) {
            let slot = binding.fields.iter().position(|field| field.column == Some(index));
            let is_expected = column.role == Role::Ignored
                || self.history.of(column).is_some_and(|past| past.timestamp)
                || self.plan.lists(&self.plan.settings.time, &column.name);
            match (slot, self.history.neighbour_had(column)) {
                (Some(_), false) if !is_expected => changes.push(format!("{label} adds the column {}", column.name)),
                (None, true) if !is_expected => {
                    changes.push(format!("{label} lacks the column {}, which counts as NULL", column.name));
                }
                _ => {}
            }
            let (before, after) = (slot.and_then(|slot| self.before[slot]), column.column_type);
            if let Some(before) =
                before.filter(|before| *before != after && self.plan.pinned_type(&column.name).is_none())
            {
                changes.push(format!("{label} widens the column {} from {before} to {after}", column.name));
            }
        }
        if !changes.is_empty() && self.plan.settings.on_schema_change == Some(OnSchemaChange::Fail) {
            return Err(Error::refused(changes.join("; "))
                .with_hint("on_schema_change is \"fail\"; load once with \"warn\" to accept the change"));
        }
        Ok(changes.into_iter().chain(self.numeric_remarks(table, binding)).collect())
    }

    /// Tells of each `Numeric` column that has turned into text, or out of it.
    fn numeric_remarks(&self, table: &Table, binding: &Binding) -> Vec<String> {
        let remark = |(field, before): (&Field, &Option<ColumnType>)| {
            let Column { name, column_type, .. } = &table.columns[field.column?];
            let is_text = *column_type == ColumnType::Text;
            match self.parsed.contains(name) {
                true if !is_text => Some(format!("column {name} was stored as text, and is now {column_type}")),
                false if is_text && *before != Some(*column_type) && self.plan.pinned_type(name).is_none() => {
                    Some(format!(
                        "column {name} is stored as text: it needs over {MAX_DIGITS} digits, or holds NaN or an infinity"
                    ))
                }
                _ => None,
            }
        };
        binding.fields.iter().zip(&self.before).filter(|(field, _)| field.is_numeric()).filter_map(remark).collect()
    }

    /// What this run's values alone would need of each column.
    pub(super) fn collected(&self, table: &Table, binding: &Binding, shown: &[Shown]) -> Vec<Collected> {
        let settings = &self.plan.settings;
        let columns = binding.fields.iter().zip(shown).filter_map(|(field, shown)| {
            let column = &table.columns[field.column?];
            let stored = column.column_type;
            let found = field.arrives_as().unwrap_or_else(|| shown.profile.column_type());
            let found = if field.is_numeric() { stored } else { found };
            let suggested = Some(field.source.column_type).filter(|suggested| suggested.same_family(found));
            let needed = found.join(suggested.unwrap_or_default());
            let narrower = needed.join(stored) == stored && self.plan.pinned_type(&column.name).is_none();
            Some(Collected {
                column_id: column.id,
                position: field.position,
                column_type: if !shown.values {
                    ColumnType::Unknown
                } else if narrower {
                    needed
                } else {
                    stored
                },
                canonical: !shown.profile.reformatted && (narrower || found == stored || found.is_number()),
                timestamp: self
                    .plan
                    .lists(settings.time.iter().chain(&settings.updated).chain(&settings.sequence), &column.name),
            })
        });
        columns.collect()
    }
}
