//! Which stored type each Postgres type becomes, and the expression that reads it.

use annals_core::config::Plan;
use annals_core::sql::ident;
use annals_core::value::ColumnType::{self, *};

use crate::sql::{DbColumn, TextRow};

/// Each built-in type's name, its stored type, and the cast that gives the bytes which `copy` decodes.
const TYPES: &[(&str, ColumnType, &str)] = &[
    ("bool", Boolean, ""),
    ("int2", Integer { bits: 16, signed: true }, ""),
    ("int4", Integer { bits: 32, signed: true }, ""),
    ("int8", ColumnType::BIGINT, ""),
    ("oid", ColumnType::BIGINT, "::int8"),
    ("float4", Float, ""),
    ("float8", Double, ""),
    ("money", Numeric, "::numeric::text"),
    ("text", Text, ""),
    ("varchar", Text, ""),
    ("bpchar", Text, ""),
    ("name", Text, ""),
    ("json", Json, ""),
    ("jsonb", Json, "::text"),
    ("uuid", Uuid, "::text"),
    ("bytea", Blob, ""),
    ("date", Date, ""),
    ("time", Time, ""),
    ("timestamp", Timestamp, ""),
    ("timestamptz", TimestampTz, ""),
];

/// Categories whose text is their usual form: numbers, dates, enums, networks, ranges, strings, intervals and bits.
const TEXT_CATEGORIES: &str = "NDEIRSTV";

/// `facts` holds the type's name, its category, its modifier, and whether it is built in.
pub(super) fn column(name: &str, facts: &TextRow, plan: &Plan) -> DbColumn {
    let (type_name, category, quoted) = (facts.text(0), facts.text(1), ident(name));
    let known = TYPES.iter().find(|(known, ..)| facts.is_true(3) && *known == type_name);
    let decimal = if type_name == "numeric" { facts.text(2).parse().ok().and_then(decimal) } else { None };
    let as_text =
        plan.pinned_type(plan.stored_name(name)) == Some(Text) && known.is_none_or(|(_, stored, _)| *stored != Text);
    let (stored, read) = match (known, decimal) {
        _ if category == "A" => (Json, format!("to_json({quoted})")),
        (_, Some(_)) if as_text => (Text, format!("regexp_replace({quoted}::text, '(\\.\\d*[1-9])0+$|\\.0+$', '\\1')")),
        (Some((_, Date | Timestamp | TimestampTz, _)), _) if as_text => (Text, format!("{quoted}::text")),
        (Some((_, stored, cast)), _) => (*stored, format!("{quoted}{cast}")),
        (None, Some(decimal)) => (decimal, quoted),
        // `format` gives what the type prints, where a cast to text can add to it. It turns NULL into empty text.
        (None, None) => (
            if type_name == "numeric" { Numeric } else { Text },
            format!("CASE WHEN num_nulls({quoted}) = 0 THEN format('%s', {quoted}) END"),
        ),
    };
    let unknown = known.is_none() && stored == Text && !TEXT_CATEGORIES.contains(category) && type_name != "xml";
    let declared = decimal.map_or_else(|| type_name.into(), |decimal| decimal.to_string());
    DbColumn { unknown, ..DbColumn::new(name, stored, &declared, read) }
}

/// Whether `read` gives other text than the value prints as.
pub(super) fn is_reformatted(column: &DbColumn, facts: &TextRow) -> bool {
    facts.text(1) == "A" || facts.text(0) == "money" || column.read.starts_with("regexp_replace(")
}

/// A numeric's modifier is 4 more than its precision times 65536 plus its scale.
fn decimal(modifier: i32) -> Option<ColumnType> {
    let (precision, scale) = (u8::try_from((modifier - 4) >> 16).ok()?, u8::try_from((modifier - 4) & 0xffff).ok()?);
    (precision <= 38 && scale <= precision).then_some(Decimal { precision, scale })
}
