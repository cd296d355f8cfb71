//! MySQL's packed decimal: nine digits to four bytes, from the point outwards. mysql_common panics on a damaged one.

use std::fmt::Write;

use super::bytes::Bytes;

const GROUP: usize = 9;

fn width(digits: usize) -> usize {
    digits / GROUP * 4 + (digits % GROUP).div_ceil(2)
}

/// In bytes. The scale must not be above the precision.
pub(super) fn size(precision: usize, scale: usize) -> usize {
    width(precision - scale) + width(scale)
}

/// The first bit is set in a positive number, and a negative one has every bit inverted.
pub(super) fn text(bytes: &[u8], precision: usize, scale: usize) -> Option<String> {
    let (whole, negative) = (precision.checked_sub(scale)?, bytes.first()? & 0x80 == 0);
    let mut plain: Vec<u8> = bytes.iter().map(|byte| if negative { !byte } else { *byte }).collect();
    plain[0] ^= 0x80;
    let groups = [whole % GROUP].into_iter().chain(std::iter::repeat_n(GROUP, whole / GROUP + scale / GROUP));
    let (mut input, mut digits) = (Bytes(&plain), String::with_capacity(precision));
    for count in groups.chain([scale % GROUP]).filter(|count| *count > 0) {
        let group = input.big(width(count)).filter(|group| *group < 10_u64.pow(count as u32))?;
        write!(digits, "{group:0count$}").ok()?;
    }
    let (whole, fraction) = digits.split_at(whole);
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Some([if negative { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction].concat())
}
