//! The part of typing that only files need: how they write their values, and what stands for NULL in them.

use annals_core::error::Result;
use annals_core::value::{ColumnType, DateOrder, Evidence, Profile, settle_value_formats};
use itertools::Itertools;

use super::binding::Binding;
use super::differ::Shown;
use super::typing::Typing;
use crate::engine::Engine;
use crate::storage::retype::retype;
use crate::table::Table;

impl Typing<'_> {
    /// In a comma-separated file, `"101,102"` is as likely a list as a number. Returns whether a column became text.
    pub(super) fn keep_lists_as_text(
        &mut self,
        engine: &dyn Engine,
        table: &mut Table,
        binding: &Binding,
        profiles: &[Profile],
    ) -> Result<bool> {
        if self.input.delimiter() != Some(',') || self.plan.decimal.is_some() {
            return Ok(false);
        }
        let mut changed = false;
        for (slot, field) in binding.fields.iter().enumerate().filter(|(slot, _)| profiles[*slot].may_be_lists()) {
            let is_new = |index: &usize| table.columns[*index].column_type == ColumnType::Unknown && !self.fixed[slot];
            let Some(index) = field.column.filter(is_new) else { continue };
            changed |= retype(engine, table, index, ColumnType::Text, self.plan.zone)?;
            let name = &table.columns[index].name;
            self.remarks.push(format!(
                "the column {name} is kept as text, since its commas may separate lists. If it holds numbers, undo this \
                 run and give it a type, as with types = {{ {name:?} = \"decimal(18,2)\" }} (--types)"
            ));
        }
        Ok(changed)
    }

    /// Returns whether any value must be read again.
    pub(super) fn settle_value_formats(&mut self, profiles: &mut [Profile]) -> bool {
        self.evidence = profiles.iter().map(Profile::trusted_evidence).fold(self.evidence, Evidence::or);
        // MySQL's client writes the text format with the word NULL, and its numbers give that away.
        let has_null_word = |profile: &Profile| {
            profile.null_marker.as_ref().is_some_and(|(_, marker)| marker == "NULL")
                && profile.column_type() != ColumnType::Text
        };
        let learns_word = self.plan.dialect.is_text_format && profiles.iter().any(has_null_word);
        if learns_word {
            self.value_formats.iter_mut().for_each(|value_format| value_format.null_word = value_format.usual_nulls);
            self.remarks.push(
                "the word NULL stands for NULL among its numbers or dates, so it was read as NULL in every column"
                    .into(),
            );
        }
        let unordered =
            self.value_formats.iter().positions(|value_format| value_format.dates == DateOrder::Unknown).collect_vec();
        let earlier = self.plan.shown_earlier(self.input.delimiter());
        let changed = settle_value_formats(&mut self.value_formats, profiles, earlier);
        let ordered =
            unordered.into_iter().map(|slot| &self.value_formats[slot].dates).find(|it| **it != DateOrder::Unknown);
        if let Some(order) = ordered
            && !self.evidence.shows_order()
        {
            let first = if *order == DateOrder::DayFirst { "day" } else { "month" };
            self.remarks.push(format!("its dates were read with the {first} first, as earlier files had them"));
        }
        changed || learns_word
    }

    /// No type has both zones and nanoseconds. A column that needs both keeps the nanoseconds, and holds each time as
    /// it is in the table's zone. Returns whether it has just begun to.
    pub(super) fn keep_nanoseconds(
        &mut self,
        engine: &dyn Engine,
        table: &mut Table,
        slot: usize,
        index: usize,
        profile: &Profile,
    ) -> Result<bool> {
        let (stored, zone) = (table.columns[index].column_type, self.plan.zone);
        let is_open = self.input.file.is_some() && !engine.is_spark() && !self.value_formats[slot].instants_as_local;
        let Some((has_zones, has_nanos)) = profile.precision_of_times().filter(|_| is_open) else { return Ok(false) };
        let needs_both = match stored {
            ColumnType::TimestampTz => has_nanos,
            ColumnType::TimestampNs if has_zones && !has_nanos => {
                if retype(engine, table, index, ColumnType::TimestampTz, zone)? {
                    return Ok(true);
                }
                true
            }
            _ => has_zones && has_nanos && (stored.is_datetime() || stored == ColumnType::Unknown),
        };
        if !needs_both
            || (stored != ColumnType::TimestampNs && !retype(engine, table, index, ColumnType::TimestampNs, zone)?)
        {
            return Ok(false);
        }
        self.value_formats[slot].instants_as_local = true;
        Ok(true)
    }

    /// The warnings about how a file was read.
    pub(super) fn file_remarks(&self, table: &Table, binding: &Binding, shown: &[Shown]) -> Vec<String> {
        let mut remarks = self.remarks.clone();
        for (slot, field) in binding.fields.iter().enumerate() {
            let Some(column) = field.column.map(|index| &table.columns[index]) else { continue };
            if let Some((line, marker)) = &shown[slot].profile.null_marker {
                remarks.push(format!(
                    "{marker} in the column {} was read as NULL, first on {}. null = [{marker:?}] (--null) says so for \
                     every column",
                    column.name,
                    self.input.place(*line)
                ));
            }
            let is_nanos = |column_type| column_type == Some(ColumnType::TimestampNs);
            if self.value_formats[slot].instants_as_local
                && is_nanos(Some(column.column_type))
                && !is_nanos(self.before[slot])
            {
                remarks.push(format!(
                    "the column {} has times finer than a microsecond, so it holds them without a zone, as they are in {}",
                    column.name, self.plan.zone
                ));
            }
        }
        remarks.extend(binding.row_numbers.iter().map(|name| {
            format!("a column without a name only numbers the rows, so it is not stored. rename = {{ {name} = \"NAME\" }} (--rename {name}=NAME) keeps it")
        }));
        remarks.into_iter().map(|remark| format!("{}: {remark}", self.input.label)).collect()
    }
}
