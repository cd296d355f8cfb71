//! The history logic's SQL, which is written for DuckDB, as Spark writes it.
//!
//! Only formats are changed here. The logic keeps to constructs that both engines have.

use annals_core::error::{Error, OrFail, Result};
use annals_core::value::ColumnType::{self, *};
use itertools::Itertools;
use sqlparser::dialect::DuckDbDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

/// DuckDB's infinity, in microseconds. Spark compares and stores it like any other time.
const INFINITY: i64 = i64::MAX;

/// `$1` is the first argument, and `$*` all of them.
const FUNCTIONS: [(&str, &str); 8] = [
    ("arg_max", "max_by($*)"),
    ("arg_max_null", "max_by($*)"),
    ("arg_min", "min_by($*)"),
    ("epoch_us", "unix_micros($*)"),
    ("FILTER", "FILTER (WHERE $*)"),
    ("isfinite", "abs(unix_micros($*)) < 9223372036854775807"),
    ("json_object", "to_json(map($*))"),
    ("rtrim", "trim(TRAILING $2 FROM $1)"),
];

/// A word, a quoted name, a literal or a sign, as it was written. A name with its schema is one.
pub(super) type Word = String;

pub(super) fn words(sql: &str) -> Result<Vec<Word>> {
    let tokens = Tokenizer::new(&DuckDbDialect, sql).with_unescape(false).tokenize().or_fail("reading a statement")?;
    let words = tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))).map(|token| match token {
        Token::SingleQuotedString(text) => format!("'{text}'"),
        Token::Word(word) if word.quote_style.is_some() => format!("\"{}\"", word.value),
        other => other.to_string(),
    });
    let is_dotted = |a: &Word, b: &Word| a.ends_with('.') || b == ".";
    Ok(words.coalesce(|a, b| if is_dotted(&a, &b) { Ok(a + &b) } else { Err((a, b)) }).collect())
}

/// The stretches between the `separator`s that stand in no brackets.
pub(super) fn split<'a>(words: &'a [Word], separator: &'a str) -> impl Iterator<Item = &'a [Word]> {
    let mut depth = 0;
    words.split(move |word| {
        depth += nesting(word);
        depth == 0 && word == separator
    })
}

fn nesting(word: &str) -> i32 {
    i32::from(word == "(") - i32::from(word == ")")
}

pub(super) fn render(mut words: &[Word]) -> String {
    let mut rendered = Vec::new();
    while let Some(word) = words.first() {
        let next = words.get(1).map_or("", String::as_str);
        let function = FUNCTIONS.iter().find(|(name, _)| name == word && next == "(");
        let (text, used) = match (word.as_str(), next, function) {
            (_, _, Some((_, template))) => call(template, &words[2..]),
            ("TIMESTAMPTZ", "'infinity'", _) => (format!("timestamp_micros({INFINITY})"), 2),
            ("TIMESTAMPTZ", "'-infinity'", _) => (format!("timestamp_micros(-{INFINITY})"), 2),
            ("TIMESTAMPTZ", ..) => ("TIMESTAMP_LTZ".into(), 1),
            ("VARCHAR", ..) => ("STRING".into(), 1),
            ("MATERIALIZED", ..) => (String::new(), 1),
            ("IGNORE", "NULLS", _) => (", true".into(), 2),
            _ => (with_imported_names(word), 1),
        };
        rendered.push(text);
        words = words.get(used..).unwrap_or_default();
    }
    rendered.join(" ")
}

/// `rest` follows a call's opening bracket. Also returns how many words the whole call has.
fn call(template: &str, rest: &[Word]) -> (String, usize) {
    let mut depth = 1;
    let inside = rest.iter().take_while(|word| {
        depth += nesting(word);
        depth > 0
    });
    let inside = &rest[..inside.count()];
    let arguments = split(inside, ",").map(render).collect_vec();
    let mut pieces = template.split('$');
    let head = pieces.next().unwrap_or_default();
    let filled = pieces.map(|piece| match piece.split_at(1) {
        ("1", after) => arguments[0].clone() + after,
        ("2", after) => arguments[1].clone() + after,
        (_, after) => arguments.join(", ") + after,
    });
    (format!("{head}{}", filled.format("")), inside.len() + 3)
}

fn with_imported_names(word: &str) -> String {
    let within = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    match (within('\''), within('"')) {
        (Some(text), _) => format!("'{}'", text.replace('\\', r"\\").replace("''", r"\'")),
        (_, Some(name)) => ident(&name.replace("\"\"", "\"")),
        _ => word.strip_prefix("_annals.").unwrap_or(word).into(),
    }
}

pub(super) fn ident(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn type_name(column_type: ColumnType) -> String {
    match column_type {
        Timestamp => "TIMESTAMP_NTZ".into(),
        TimestampTz => "TIMESTAMP_LTZ".into(),
        Blob => "BINARY".into(),
        // The fingerprint, which is always NULL here.
        Integer { signed: false, .. } => "BIGINT".into(),
        Unknown | Numeric | Text | Time | TimestampNs | Uuid | Json => "STRING".into(),
        same => same.to_string(),
    }
}

pub(super) fn type_named(name: &str) -> Result<ColumnType> {
    match name {
        "timestamp" => Ok(TimestampTz),
        "timestamp_ntz" => Ok(Timestamp),
        other => other.parse().map_err(|_| Error::failed(format!("Spark gave a column of the type {other}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use annals_core::sql::{self, Literal};

    #[test]
    fn users_text_stays_text() -> Result<()> {
        let odd = r#"a\'; FROM `prior` "$1" VARCHAR -- \"#;
        let sql = format!("SELECT rtrim({}, '0') AS {} FROM _annals.t1_open", odd.sql(), sql::ident(odd));
        assert_eq!(
            render(&words(&sql)?),
            r#"SELECT trim(TRAILING '0' FROM 'a\\\'; FROM `prior` "$1" VARCHAR -- \\') AS `a\'; FROM ``prior`` "$1" VARCHAR -- \` FROM t1_open"#
        );
        Ok(())
    }
}
