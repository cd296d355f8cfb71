//! Numbers as people write them. A leading zero or plus sign makes text: `007` and `+4420` are not quantities.

use super::types::MAX_DIGITS;
use super::value_format::Evidence;
use super::{Ambiguity, DecimalMark, Parsed, Scalar};

/// `expected` is true in a column that is known to hold numbers, where `123 456` is not a phone number.
pub(super) fn parse_number(text: &str, mark: DecimalMark, expected: bool) -> Option<Parsed> {
    if let Some(plain) = parse_plain(text, mark) {
        return Some(plain);
    }
    let (negative, body) = text.strip_prefix(['-', '−']).map_or((false, text), |body| (true, body));
    let (body, exponent) = split_exponent(body)?;
    let with_point = (mark != DecimalMark::Comma).then(|| Written::read(body, '.', expected)).flatten();
    let trust_groups = expected || mark == DecimalMark::Comma;
    let with_comma = (mark != DecimalMark::Point).then(|| Written::read(body, ',', trust_groups)).flatten();
    let is_item = |item: &str| {
        matches!(item.as_bytes(), [b'0'] | [b'1'..=b'9', ..]) && item.bytes().all(|byte| byte.is_ascii_digit())
    };
    let list = text.contains(',') && text.split(',').all(is_item);
    let commas = Evidence { list, no_list: text.contains(',') && !list, ..Evidence::default() };
    let evidence = Evidence { point: with_comma.is_none(), comma: with_point.is_none(), ..commas };
    let written = match (with_point, with_comma) {
        (Some(point), Some(comma)) if point != comma => {
            if mark != DecimalMark::LikelyPoint || point.scale == 0 {
                return Some(Parsed {
                    value: Scalar::Ambiguous(Ambiguity::Number),
                    canonical: false,
                    evidence: commas,
                });
            }
            point
        }
        (point, comma) => point.or(comma)?,
    };
    Some(Parsed { value: written.scalar(negative, exponent)?, canonical: false, evidence })
}

/// Whether it is a number, written just as annals would write it.
pub fn is_canonical_number(text: &str) -> bool {
    parse_plain(text, DecimalMark::Point).is_some_and(|parsed| parsed.canonical)
}

/// The common case in one pass: digits, and perhaps a sign and a decimal point.
#[inline(always)]
pub(super) fn parse_plain(text: &str, mark: DecimalMark) -> Option<Parsed> {
    let body = text.strip_prefix('-').unwrap_or(text).as_bytes();
    if body.len() > 18 {
        return None;
    }
    let (mut digits, mut whole) = (0_i64, body.len());
    for (position, &byte) in body.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if whole == body.len() && position + 1 < body.len() => whole = position,
            _ => return None,
        }
    }
    let scale = body.len().saturating_sub(whole + 1);
    let could_be_grouped = scale == 3 && whole <= 3 && body[0] != b'0';
    if whole == 0 || (whole > 1 && body[0] == b'0') || (scale > 0 && mark == DecimalMark::Comma) {
        return None;
    }
    if could_be_grouped && mark == DecimalMark::Unknown {
        return Some(Parsed::new(Scalar::Ambiguous(Ambiguity::Number), false));
    }
    let negative = body.len() < text.len();
    Some(Parsed {
        value: Scalar::Number { digits: i128::from(if negative { -digits } else { digits }), scale: scale as u8 },
        canonical: !(negative && digits == 0) && (scale == 0 || digits % 10 != 0),
        evidence: Evidence {
            point: scale > 0 && !could_be_grouped,
            assumed_point: could_be_grouped && mark == DecimalMark::LikelyPoint,
            ..Evidence::default()
        },
    })
}

/// `12E3` is more often a code than a number, so an exponent needs a sign or a fraction before it.
fn split_exponent(text: &str) -> Option<(&str, i32)> {
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else { return Some((text, 0)) };
    let convincing = exponent.starts_with(['+', '-']) || mantissa.contains(['.', ',']);
    convincing.then_some((mantissa, exponent.parse::<i16>().ok()?.into()))
}

#[derive(PartialEq)]
struct Written {
    digits: i128,
    scale: i32,
}

impl Written {
    fn read(text: &str, mark: char, trust_groups: bool) -> Option<Self> {
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let separators = [if mark == '.' { ',' } else { '.' }, ' ', '\u{a0}', '\u{202f}', '\'', '’'];
        let groups: Vec<&str> = whole.split(separators).collect();
        let (first, later) = groups.split_first()?;
        if !later.is_empty() {
            let regular = (1..=3).contains(&first.len()) && later.iter().all(|group| group.len() == 3);
            // Without a fraction, `10.100.200.250` and `555 123 456` are more likely an address and a phone.
            let convincing = trust_groups || !fraction.is_empty() || whole.contains(',');
            if !regular || !convincing || first.starts_with('0') {
                return None;
            }
        }
        let digits = groups.concat() + fraction;
        let padded = first.len() > 1 && first.starts_with('0');
        if padded || text.ends_with(mark) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        Some(Self { digits: digits.parse().ok()?, scale: fraction.len().try_into().ok()? })
    }

    fn scalar(self, negative: bool, exponent: i32) -> Option<Scalar> {
        let digits = if negative { -self.digits } else { self.digits };
        let scale = self.scale - exponent;
        let shifted = 10_i128.checked_pow((-scale).max(0).unsigned_abs()).and_then(|power| digits.checked_mul(power));
        match shifted {
            Some(digits) if digit_count(digits) <= MAX_DIGITS && scale <= MAX_DIGITS.into() => {
                Some(Scalar::Number { digits, scale: scale.max(0) as u8 })
            }
            _ if digit_count(digits) <= 17 => {
                format!("{digits}e{}", -scale).parse().ok().filter(|x: &f64| x.is_normal()).map(Scalar::Double)
            }
            _ => None,
        }
    }
}

#[inline]
pub(super) fn digit_count(digits: i128) -> u8 {
    let magnitude = digits.unsigned_abs();
    let log = u64::try_from(magnitude).map_or_else(|_| magnitude.checked_ilog10(), u64::checked_ilog10);
    log.map_or(0, |log| log as u8 + 1)
}

/// The digits at another scale, if none is lost.
#[inline]
pub(super) fn rescale(digits: i128, from: u8, to: u8) -> Option<i128> {
    if from == to {
        return Some(digits);
    }
    let factor = 10_i128.checked_pow(from.abs_diff(to).into())?;
    if to > from { digits.checked_mul(factor) } else { (digits % factor == 0).then_some(digits / factor) }
}

/// Whether a double keeps the number: an integer exactly, a fraction to the 17 digits that doubles are printed with.
#[inline]
pub(super) fn fits_double(digits: i128, scale: u8) -> bool {
    if digits.unsigned_abs() < 1 << 53 {
        return true;
    }
    match rescale(digits, scale, 0) {
        Some(integer) => format!("{}", integer as f64) == integer.to_string() || integer as f64 as i128 == integer,
        None => digits.unsigned_abs().to_string().trim_end_matches('0').len() <= 17,
    }
}
