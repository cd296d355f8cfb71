//! The time in a file's name.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};

use crate::error::{Error, OrFail, Result};
use crate::time::{self, Time};

const PATTERN: &str = r"(?x)
    (?: (?<year>(?:19|20|21)[0-9]{2})
        (?: [-_./](?<month>[0-9]{1,2})[-_./](?<day>[0-9]{1,2}) | (?<mm>0[1-9]|1[0-2])(?<dd>0[1-9]|[12][0-9]|3[01]) )
      | (?<year_last>[0-9]{1,2}[-_.][0-9]{1,2}[-_.](?:19|20|21)[0-9]{2}) )
    (?: [-T_\x20]? (?<hour>[01][0-9]|2[0-3]) [-_:.h]? (?<minute>[0-5][0-9])
        (?: [-_:.m]? (?<second>[0-5][0-9]) (?<fraction>\.[0-9]{1,6})? )?
        (?<zone>\+[01][0-9]:?[0-5][0-9] | -[01][0-9]:[0-5][0-9])? )?
    (?: [^0-9] | $ )";

/// UTC unless the name gives an offset. A name that looks dated and cannot be read is refused, never taken for now.
pub(crate) fn time_in_name(name: &str) -> Result<Option<Time>> {
    static DATED: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| Regex::new(PATTERN));
    let dated = DATED.clone().or_fail("reading a file's name")?;
    let starts_a_number = |at: usize| !name[..at].ends_with(|before: char| before.is_ascii_digit());
    let (mut times, mut from) = (Vec::new(), 0);
    while let Some(found) = dated.captures_at(name, from) {
        let whole = found.get_match();
        from = if starts_a_number(whole.start()) {
            times.push(time::parse(&spelled(&found)).ok());
            whole.end()
        } else {
            whole.start() + 1
        };
    }
    let hint = "give the time with --as-of, or put one date in the name, as 2024-01-31";
    match times.into_iter().dedup().at_most_one() {
        Ok(Some(None)) => Err(Error::refused(format!("the date in the name {name} is ambiguous or impossible"))),
        Ok(time) => Ok(time.flatten()),
        Err(_) => Err(Error::refused(format!("the name {name} holds more than one date"))),
    }
    .map_err(|error| error.with_hint(hint))
}

fn spelled(found: &Captures) -> String {
    let part = |names: &[&str]| names.iter().find_map(|name| found.name(name)).map_or("", |part| part.as_str());
    let date = match found.name("year_last") {
        Some(date) => date.as_str().replace('_', "-"),
        None => format!("{}-{:0>2}-{:0>2}", part(&["year"]), part(&["month", "mm"]), part(&["day", "dd"])),
    };
    let [hour, minute, second, fraction, zone] =
        ["hour", "minute", "second", "fraction", "zone"].map(|name| part(&[name]));
    format!("{date} {hour:0>2}:{minute:0>2}:{second:0>2}{fraction}{zone}")
}
