//! The few words in which DuckDB's SQL and Spark's differ.
//!
//! The history logic writes each statement once, in what both engines have, with holes for these.

pub(crate) mod spark_values;

use annals_core::config::EngineKind;
use annals_core::sql::{self, Literal};
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use chrono_tz::Tz;

/// One engine's words for the holes.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub engine: EngineKind,
    /// The end of an open segment.
    pub forever: &'static str,
    /// A time before all others.
    pub beginning: &'static str,
    /// The type of a time with a zone.
    pub timestamptz: &'static str,
    /// The function that gives a time's microseconds since 1970.
    pub epoch_us: &'static str,
    /// `max_by`, for which a NULL at the greatest argument counts.
    pub max_by_with_nulls: &'static str,
    /// What follows `last_value`'s argument to make it pass over NULLs.
    pub ignore_nulls: &'static str,
    /// What has a WITH query worked out once, and on its own.
    pub materialized: &'static str,
}

pub(crate) const DUCKDB: Dialect = Dialect {
    engine: EngineKind::Duckdb,
    forever: "TIMESTAMPTZ 'infinity'",
    beginning: "TIMESTAMPTZ '-infinity'",
    timestamptz: "TIMESTAMPTZ",
    epoch_us: "epoch_us",
    max_by_with_nulls: "arg_max_null",
    ignore_nulls: " IGNORE NULLS",
    materialized: "MATERIALIZED",
};

/// Its infinities are DuckDB's, in microseconds. Spark compares and stores them like any other time.
pub(crate) const SPARK: Dialect = Dialect {
    engine: EngineKind::Spark,
    forever: "timestamp_micros(9223372036854775807)",
    beginning: "timestamp_micros(-9223372036854775807)",
    timestamptz: "TIMESTAMP_LTZ",
    epoch_us: "unix_micros",
    max_by_with_nulls: "max_by",
    ignore_nulls: ", true",
    materialized: "",
};

impl Dialect {
    /// A user's text as a literal.
    pub fn text(self, text: &str) -> String {
        match self.engine {
            EngineKind::Duckdb => text.sql(),
            EngineKind::Spark => {
                format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'").replace('\0', r"\u0000"))
            }
        }
    }

    /// A user's name for a column.
    pub fn ident(self, name: &str) -> String {
        match self.engine {
            EngineKind::Duckdb => sql::ident(name),
            EngineKind::Spark => format!("`{}`", name.replace('`', "``")),
        }
    }

    /// A time as a literal, or NULL.
    pub fn time(self, time: impl Into<Option<Time>>) -> String {
        let literal = |time: Time| format!("{} '{}+00'", self.timestamptz, time.format("%Y-%m-%d %H:%M:%S%.6f"));
        time.into().map_or_else(|| "NULL".into(), literal)
    }

    /// The text of a JSON object. `pairs` lists its names and values in turn.
    pub fn json_object(self, pairs: &str) -> String {
        match self.engine {
            EngineKind::Duckdb => format!("json_object({pairs})"),
            EngineKind::Spark => format!("to_json(map({pairs}))"),
        }
    }

    /// A value as `value::to_text` writes it, for a person to read.
    pub fn canonical_text(self, value: &str, column_type: ColumnType) -> String {
        let text = format!("CAST({value} AS {})", if self.engine == EngineKind::Spark { "STRING" } else { "VARCHAR" });
        match (column_type, self.engine) {
            (ColumnType::Decimal { scale: 1.., .. }, EngineKind::Duckdb) => {
                format!(r"rtrim(rtrim(regexp_replace({text}, '^(-?)\.', '\10.'), '0'), '.')")
            }
            (ColumnType::Decimal { scale: 1.., .. }, EngineKind::Spark) => {
                format!("trim(TRAILING '.' FROM trim(TRAILING '0' FROM {text}))")
            }
            (ColumnType::Float | ColumnType::Double, _) => {
                format!("regexp_replace({text}, {}, '')", self.text(r"\.0$"))
            }
            (ColumnType::Blob, _) => format!("{} || lower(hex({value}))", self.text(r"\x")),
            _ => text,
        }
    }

    /// A stored value in another type, or NULL if that cannot hold it. Times without a zone are in `zone`.
    pub fn retyped(self, value: &str, from: ColumnType, to: ColumnType, zone: Tz) -> String {
        match self.engine {
            EngineKind::Duckdb => retyped_in_duckdb(value, from, to, zone),
            EngineKind::Spark => spark_values::retyped(value, from, to, zone),
        }
    }
}

fn retyped_in_duckdb(value: &str, from: ColumnType, to: ColumnType, zone: Tz) -> String {
    let zone = zone.name().sql();
    let text =
        if from == ColumnType::Blob { format!("TRY(decode({value}))") } else { DUCKDB.canonical_text(value, from) };
    let source = match (from, to) {
        (ColumnType::Unknown, _) | (_, ColumnType::Unknown) => "NULL".into(),
        (_, ColumnType::Blob) => format!("encode({text})"),
        (_, ColumnType::TimestampTz) if from.is_datetime() => format!("timezone({zone}, CAST({value} AS TIMESTAMP))"),
        (ColumnType::TimestampTz, _) if to.is_datetime() => format!("timezone({zone}, {value})"),
        _ if from.is_datetime() && to.is_datetime() => value.into(),
        _ if from.is_exact_number() && to.is_exact_number() => value.into(),
        // By way of the text, so that the float 1.1 becomes the double 1.1, as an incoming 1.1 does.
        _ => text,
    };
    format!("TRY_CAST({source} AS {})", to.sql())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text() {
        let odd = r#"a\'; FROM `prior` "$1" -- \"#;
        assert_eq!(SPARK.text(odd), r#"'a\\\'; FROM `prior` "$1" -- \\'"#);
        assert_eq!(SPARK.ident(odd), r#"`a\'; FROM ``prior`` "$1" -- \`"#);
        assert_eq!(DUCKDB.text(odd), r#"'a\''; FROM `prior` "$1" -- \'"#);
    }
}
