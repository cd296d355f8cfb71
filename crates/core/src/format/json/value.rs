//! A JSON value as a cell's text. No number passes through a float.

use crate::error::Result;
use crate::file::cells::Cell;
use crate::input::DEEPEST_JSON;
use itertools::Itertools;
use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// Which of a column's strings keep their quotes. They must, where it is stored as JSON.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoted {
    None,
    /// In a column of strings alone, one that holds an array or an object is that value, as databases export it.
    UnlessJson,
    All,
}

/// `None` for `null`.
pub(super) fn cell(raw: &RawValue, quoted: Quoted) -> Result<Option<Cell>, String> {
    let written = raw.get();
    let text = match written.as_bytes().first() {
        Some(b'n') => return Ok(None),
        Some(b'"') => {
            let text: String = serde_json::from_str(written).map_err(unreadable)?;
            let is_json =
                || text.trim_start().starts_with(['[', '{']) && serde_json::from_str::<&RawValue>(&text).is_ok();
            let keeps_quotes = quoted == Quoted::All || (quoted == Quoted::UnlessJson && !is_json());
            let text = if keeps_quotes { Value::String(text).to_string() } else { text };
            return Ok(Some(Cell { text, is_typed: keeps_quotes }));
        }
        // In a text file `12E3` may be a code. Here it is a number, which its sign says.
        Some(b'-' | b'0'..=b'9') if quoted == Quoted::None => match written.split_once(['e', 'E']) {
            Some((digits, exponent)) if !exponent.starts_with(['+', '-']) => format!("{digits}e+{exponent}"),
            _ => written.into(),
        },
        _ => canonical(raw, 0)?,
    };
    Ok(Some(Cell { text, is_typed: true }))
}

fn unreadable(_: serde_json::Error) -> String {
    "has an escape that is no character".into()
}

/// The same text whatever the spacing, the escapes and the order of members.
fn canonical(raw: &RawValue, depth: usize) -> Result<String, String> {
    let written = raw.get();
    Ok(match written.as_bytes().first() {
        Some(b'{' | b'[') if depth == DEEPEST_JSON => {
            return Err(format!("is nested deeper than the limit of {DEEPEST_JSON}"));
        }
        Some(b'{') => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(written).map_err(unreadable)?;
            let member = |(name, value)| Ok(format!("{}:{}", Value::String(name), canonical(value, depth + 1)?));
            format!("{{{}}}", members.into_iter().map(member).collect::<Result<Vec<_>, String>>()?.join(","))
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(written).map_err(unreadable)?;
            format!(
                "[{}]",
                items.into_iter().map(|item| canonical(item, depth + 1)).process_results(|mut items| items.join(","))?
            )
        }
        Some(b'"') => Value::String(serde_json::from_str(written).map_err(unreadable)?).to_string(),
        _ => written.into(),
    })
}
