//! The query that converts an input's rows.

use annals_core::source::run::Observing;
use annals_core::sql;
use annals_core::value::ColumnType;
use itertools::Itertools;

use crate::compare::Comparison;
use crate::compare::binding::Binding;
use crate::compare::typing::Typing;
use crate::dialect::SPARK;
use crate::dialect::spark_values::Reader;
use crate::table::Table;

impl Typing<'_> {
    pub(super) fn reader(&self, slot: usize) -> Reader {
        Reader {
            mark: self.value_formats[slot].decimal,
            zone: self.plan.zone,
            usual_nulls: self.value_formats[slot].usual_nulls,
        }
    }
}

impl Comparison<'_> {
    /// To `rows`, as `Export::lay_out` gives them, it adds each stored field in its type, as `v0` and so on;
    /// `observed_at`, `gone` and `is_bad`; and `unread`, the first field that has no meaning here.
    pub(super) fn typed(&self, rows: &str, table: &Table, binding: &Binding, typing: &Typing) -> String {
        let converted =
            |slot: usize, to| typing.reader(slot).converted(&format!("f{slot}"), binding.fields[slot].arrives_as(), to);
        let (mut values, mut unread) = (Vec::new(), Vec::new());
        for (slot, field) in binding.fields.iter().enumerate() {
            let Some(index) = field.column else { continue };
            values.push(format!("{} AS v{slot}", converted(slot, table.columns[index].column_type)));
            let is_value = typing.reader(slot).is_value(&format!("f{slot}"), table.columns[index].column_type);
            unread.push(format!("WHEN {is_value} AND v{slot} IS NULL THEN {slot}"));
        }
        let gone = binding.deleted.map_or_else(
            || "false".into(),
            |slot| {
                unread.push(format!("WHEN gone IS NULL THEN {slot}"));
                typing.reader(slot).gone(&format!("f{slot}"), binding.fields[slot].arrives_as())
            },
        );
        let observed_at = match (self.observing, binding.timestamps.first()) {
            (Observing::Delta(_), Some(&slot)) if self.plan.settings.time.is_some() => {
                let is_storable =
                    "observed_at BETWEEN TIMESTAMP_LTZ '0001-01-01' AND TIMESTAMP_LTZ '9999-12-31 23:59:59.999999'";
                unread.push(format!("WHEN ({is_storable}) IS NOT TRUE THEN {slot}"));
                converted(slot, ColumnType::TimestampTz)
            }
            _ => SPARK.time(self.observing.time()),
        };
        format!(
            "(SELECT *, CASE {} END AS unread, fault IS NOT NULL OR unread IS NOT NULL OR {} AS is_bad
              FROM (SELECT *, {}, {gone} AS gone, {observed_at} AS observed_at FROM ({rows})))",
            unread.join(" "),
            sql::all(binding.key.iter().map(|slot| format!("v{slot} IS NULL"))),
            values.iter().format(", ")
        )
    }
}
