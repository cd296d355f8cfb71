//! One text for each JSON value: no spaces, keys in order, and each number and string in one form.

use itertools::Itertools;
use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// Deeper values are compared as they are written, which bounds both the stack and the time.
const DEEPEST: usize = 128;

/// Text that is no JSON stays as it is.
pub fn canonical_json(text: &str) -> String {
    serde_json::from_str(text).ok().and_then(|raw| canonical(raw, 0)).unwrap_or_else(|| text.into())
}

/// Works on raw values, since `serde_json::Value` would round a long number.
fn canonical(raw: &RawValue, depth: usize) -> Option<String> {
    let text = raw.get();
    Some(match text.bytes().next()? {
        _ if depth > DEEPEST => text.into(),
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let member = |(name, value)| Some(format!("{}:{}", Value::String(name), canonical(value, depth + 1)?));
            format!("{{{}}}", members.into_iter().map(member).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            let items: Option<Vec<_>> = items.into_iter().map(|item| canonical(item, depth + 1)).collect();
            format!("[{}]", items?.iter().format(","))
        }
        b'"' => Value::String(serde_json::from_str(text).ok()?).to_string(),
        b'-' | b'0'..=b'9' => number(text)?,
        _ => text.into(),
    })
}

/// The significant digits and their power of ten: `1.50` and `15e-1` are both `15e-1`.
fn number(text: &str) -> Option<String> {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |unsigned| ("-", unsigned));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    let shift = (digits.len() - significant.len()) as i64 - fraction.len() as i64;
    Some(match significant.trim_start_matches('0') {
        "" => "0".into(),
        significant => format!("{sign}{significant}e{}", exponent.parse::<i64>().ok()?.checked_add(shift)?),
    })
}

#[cfg(test)]
mod tests {
    use super::canonical_json;

    #[test]
    fn only_equal_values_have_equal_text() {
        let equal = [
            (r#"{"bb":1,"a":[2,{"y":0,"x":null}]}"#, " {\"a\": [2, {\"x\": null, \"y\": -0.0}],\n \"bb\": 1.00}"),
            (r#""\u00e9\/""#, r#""é/""#),
            ("1500", "1.5E+3"),
            ("0.00150", "15e-4"),
        ];
        for (a, b) in equal {
            assert_eq!(canonical_json(a), canonical_json(b));
        }
        let unequal = [
            ("[1,2]", "[2,1]"),
            ("1", "\"1\""),
            ("10", "1"),
            ("-1", "1"),
            ("{}", r#"{"a":null}"#),
            ("123456789012345678901234567890", "123456789012345678901234567891"),
            (r#""a b""#, r#""a  b""#),
            ("{a", "{ a"),
        ];
        for (a, b) in unequal {
            assert_ne!(canonical_json(a), canonical_json(b));
        }
    }

    #[test]
    fn a_deep_value_does_not_overflow_the_stack() {
        let deep = "[".repeat(20_000) + &"]".repeat(20_000);
        assert_eq!(canonical_json(&deep), deep);
    }
}
