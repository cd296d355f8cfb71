//! The time in a file's path. A path that looks dated and cannot be read is refused, never taken for now.

use std::sync::LazyLock;

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use itertools::Itertools;
use regex::{Captures, Regex};

use crate::error::{Error, OrFail, Result};
use crate::time;
use crate::value::time::Time;

type Pattern = LazyLock<Result<Regex, regex::Error>>;

static DATED: Pattern = LazyLock::new(|| {
    Regex::new(
        r"(?x)
    (?: (?<year>(?:19|20|21)[0-9]{2})
        (?: [-_./](?<month>[0-9]{1,2})[-_./](?<day>[0-9]{1,2}) | (?<mm>0[1-9]|1[0-2])(?<dd>0[1-9]|[12][0-9]|3[01]) )
      | (?<year_last>[0-9]{1,2}[-_.][0-9]{1,2}[-_.](?:19|20|21)[0-9]{2}) )
    (?: (?<lead> [-T_\x20] | [_\x20]at[_\x20] )?
        (?: (?<hour12>1[0-2]|0?[1-9]) (?: [-_:.h]? (?<minute12>[0-5][0-9]) (?: [-_:.m]? (?<second12>[0-5][0-9]) )? )?
            [-_\x20\u{202f}]? (?<half>(?i:[AP]M)) (?<word>[A-Za-z])?
          | (?<hour>[01][0-9]|2[0-3]) [-_:.h]? (?<minute>[0-5][0-9])
            (?: [-_:.m]? (?<second>[0-5][0-9]) (?: \.(?<fraction>[0-9]{1,6})[0-9]{0,3} | (?<millis>[0-9]{3}|[0-9]{6}) )? )? )
        (?: (?<zone> \+[01][0-9](?::?[0-5][0-9])? | -[01][0-9]:[0-5][0-9] )
          | (?<west> -(?:0[1-9]|1[0-2])(?:00|30) )
          | [-_\x20]? (?<abbreviation> [ECMP][SD]T | [CEW]ES?T | AE[SD]T | [BIJK]ST | MSK | SGT | HKT ) )?
      | T? (?<only_hour>[01][0-9]|2[0-3]) )?
    (?: [^0-9] | $ )",
    )
});

/// A digest or a UUID, in which any digits may stand.
static RANDOM: Pattern =
    LazyLock::new(|| Regex::new(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,}|tid-[0-9]+"));

/// Other ways to write a time, each with a `name_format` that may read it.
static LOOKALIKES: LazyLock<Vec<(Result<Regex, regex::Error>, &str)>> = LazyLock::new(|| {
    let patterns = [
        ("DAY DAY YEAR", "%d%m%Y"),
        ("YEAR [0-9]{4,}", "%Y%d%m"),
        ("YEAR -? MONTH", "%Y-%m"),
        ("YEAR [_.] MONTH", "%Y_%m"),
        ("MONTH [-_.] YEAR", "%m-%Y"),
        ("[0-9]{2} MONTH DAY | DAY DAY [0-9]{2}", "%y%m%d"),
        ("[0-9]{2} [-_.] [0-9]{2} [-_.] [0-9]{2}", "%d-%m-%y"),
        (r"[0-9]{1,4} [-_.\x20]? NAME [-_.\x20]? [0-9]{2,4}", "%d%b%Y"),
        (r"NAME [-_.,\x20]* [0-9]{2,4} | YEAR [-_.\x20]? NAME", "%b-%d-%Y"),
        ("1[0-9]{9} ([0-9]{3})?", "%s"),
        ("YEAR [-_]? [WQ] [0-9]{1,2}", "%G-W%V"),
    ];
    let names = "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)";
    let compiled = |pattern: &str| {
        let pattern = pattern.replace("DAY", "(0[1-9]|[12][0-9]|3[01])").replace("MONTH", "(0[1-9]|1[0-2])");
        let edge = if pattern.contains("NAME") { "[^a-z0-9]" } else { "[^0-9]" };
        let pattern = pattern.replace("YEAR", "(19|20)[0-9]{2}").replace("NAME", names);
        Regex::new(&format!("(?xi) (?:^|{edge}) (?<time>{pattern}) (?:$|{edge})"))
    };
    patterns.map(|(pattern, format)| (compiled(pattern), format)).into()
});

fn compiled(pattern: &'static Result<Regex, regex::Error>) -> Result<&'static Regex> {
    pattern.as_ref().map_err(Clone::clone).or_fail("reading a file's name")
}

/// What a path says of when its file was taken.
pub enum Dating {
    At(Time),
    /// With the part of the path that may be a time all the same.
    Undated(Option<String>),
}

/// A path's folders and its file's name. Times in them are UTC unless they have an offset.
pub struct DatedPath<'a> {
    pub folders: &'a [String],
    pub name: &'a str,
    /// The file's folder has a `_SUCCESS`, so a time in the name is only when that part was written.
    pub is_part: bool,
}

impl DatedPath<'_> {
    /// `pattern` is the setting `name_format`.
    pub fn dating(&self, pattern: Option<&str>) -> Result<Dating> {
        let path = self.folders.iter().map(String::as_str).chain([self.name]).join("/");
        match pattern {
            Some("") => return Ok(Dating::Undated(None)),
            Some(pattern) => return by_pattern(&path, pattern).map(Dating::At),
            None => {}
        }
        let folders = self.folders_as_text();
        let (of_folders, of_name) = (time_in_name(&folders), time_in_name(self.name));
        let is_partition = self.folders.iter().any(|folder| folder.contains('='));
        let time = match (of_folders, of_name) {
            (Ok(Some(time)), _) if self.is_part => Some(time),
            (Ok(Some(outer)), Ok(Some(own))) if outer != own && is_partition => return Err(several_dates(&path)),
            (of_folders, Ok(None)) => of_folders?,
            (_, of_name) => of_name?,
        };
        // A date may also end in the name, as in 2024/01/31.csv.
        let time = time.map_or_else(|| time_in_name(&format!("{folders}/{}", self.name)), |time| Ok(Some(time)))?;
        if let Some(time) = time {
            return Ok(Dating::At(time));
        }
        match lookalike(self.name)? {
            Some((found, format)) if !self.is_part => Err(unclear(self.name, &found, format)),
            _ => self.undated(&folders),
        }
    }

    /// Of a partition such as `year=2024/month=1/day=31/hour=6`, only the values.
    fn folders_as_text(&self) -> String {
        let text = |folder: &String| match folder.split_once('=') {
            Some(("hour" | "hr", hour)) => format!("T{hour:0>2}"),
            Some((_, value)) => format!("/{}", percent_encoding::percent_decode_str(value).decode_utf8_lossy()),
            None => format!("/{folder}"),
        };
        self.folders.iter().map(text).join("").trim_start_matches('/').into()
    }

    /// A year alone, or what looks like a time in a folder that is not the file's own, is too weak a sign to refuse it.
    fn undated(&self, folders: &str) -> Result<Dating> {
        static YEAR: Pattern = LazyLock::new(|| Regex::new("(?:^|[^0-9A-Za-z])((?:19|20)[0-9]{2})(?:$|[^0-9A-Za-z])"));
        let own_folder = self
            .folders
            .last()
            .filter(|folder| folder.contains('=') || folder.starts_with(|c: char| c.is_ascii_digit()));
        if let Some((folder, (found, format))) = own_folder.zip(lookalike(own_folder.map_or("", String::as_str))?) {
            return Err(unclear(folder, &found, format));
        }
        let text = compiled(&RANDOM)?.replace_all(&format!("{folders}/{}", self.name), "x").into_owned();
        let year = compiled(&YEAR)?.captures(&text).map(|found| found[1].to_owned());
        Ok(Dating::Undated(lookalike(&text)?.map(|(found, _)| found).or(year)))
    }
}

/// The part of a name that looks like a time, and a pattern for it.
fn lookalike(name: &str) -> Result<Option<(String, &'static str)>> {
    let name = compiled(&RANDOM)?.replace_all(name, "x");
    // Most names have no run of digits, and the patterns take a while to compile.
    if !name.as_bytes().windows(2).any(|pair| pair.iter().all(u8::is_ascii_digit)) {
        return Ok(None);
    }
    for (pattern, format) in LOOKALIKES.iter() {
        if let Some(found) = compiled(pattern)?.captures(&name) {
            return Ok(Some((found["time"].into(), format)));
        }
    }
    Ok(None)
}

fn unclear(name: &str, found: &str, format: &str) -> Error {
    let before = name.split(found).next().unwrap_or_default().replace('%', "%%");
    let format = if format == "%Y-%m" && !found.contains('-') { "%Y%m" } else { format };
    Error::refused(format!("{found} in the name {name} looks like a time, and annals cannot tell which")).with_hint(
        format!(
            "say how it is written, as with --name-format '{before}{format}' (name_format = \"{before}{format}\"), or \
         give the time with --as-of. If it is no time, use --name-format ''"
        ),
    )
}

fn several_dates(name: &str) -> Error {
    Error::refused(format!("the name {name} holds more than one date")).with_hint(
        "say which it is, as with --name-format 'dt=%Y-%m-%d' (name_format = \"dt=%Y-%m-%d\"), or give it with --as-of",
    )
}

/// The first place in the name, else in the path, at which the pattern fits. What it leaves out of a time is the earliest.
fn by_pattern(path: &str, pattern: &str) -> Result<Time> {
    let is_digit = |c: char| c.is_ascii_digit();
    let read = |start: usize| {
        let mut parsed = Parsed::new();
        let rest = parse_and_remainder(&mut parsed, &path[start..], StrftimeItems::new(pattern)).ok()?;
        if path[..start].ends_with(is_digit)
            || (rest.starts_with(is_digit) && path[..path.len() - rest.len()].ends_with(is_digit))
        {
            return None;
        }
        if let Some(epoch) = parsed.timestamp() {
            return if epoch < 10_i64.pow(11) {
                Time::from_timestamp(epoch, 0)
            } else {
                Time::from_timestamp_millis(epoch)
            };
        }
        // Each of these fails, and changes nothing, where the pattern has set it.
        if parsed.isoweek().is_some() {
            _ = parsed.set_weekday(chrono::Weekday::Mon);
        } else if parsed.ordinal().is_none() {
            _ = (parsed.set_month(1), parsed.set_day(1));
        }
        if parsed.hour_mod_12().is_none() {
            _ = parsed.set_hour(0);
        }
        _ = (parsed.set_minute(0), parsed.set_offset(0));
        parsed
            .to_datetime()
            .ok()
            .map(|time| time::whole_micros(time.to_utc()))
            .filter(|time| time.timestamp() > YEAR_1000)
    };
    let name_start = path.rfind('/').map_or(0, |slash| slash + 1);
    let starts = || path.char_indices().map(|(at, _)| at);
    starts().filter(|at| *at >= name_start).chain(starts()).find_map(read).ok_or_else(|| {
        Error::refused(format!("the path {path} has no time that fits name_format = {pattern:?}"))
            .with_hint("correct the pattern, or give the time with --as-of")
    })
}

/// In seconds since 1970. A pattern's `%Y` also takes two digits, which are then no year.
const YEAR_1000: i64 = -30_610_224_000;

/// A date that is written year first, or whose order its numbers show, and the time that follows it.
pub fn time_in_name(name: &str) -> Result<Option<Time>> {
    if name.bytes().filter(u8::is_ascii_digit).count() < 6 {
        return Ok(None);
    }
    let name = &*compiled(&RANDOM)?.replace_all(name, "x");
    let starts_a_number = |at: usize| !name[..at].ends_with(|before: char| before.is_ascii_digit());
    let (mut times, mut from) = (Vec::new(), 0);
    while let Some(found) = compiled(&DATED)?.captures_at(name, from) {
        let whole = found.get_match();
        from = if starts_a_number(whole.start()) {
            times.push(spelled(&found).and_then(|text| time::parse(&text).ok()));
            whole.end()
        } else {
            whole.start() + 1
        };
    }
    match times.into_iter().dedup().at_most_one() {
        Ok(Some(None)) => Err(Error::refused(format!("the date in the name {name} is ambiguous or impossible")).with_hint(
            "say how it is written, as with --name-format '%d-%m-%Y' (name_format = \"%d-%m-%Y\"), or give it with --as-of",
        )),
        Ok(time) => Ok(time.flatten()),
        Err(_) => Err(several_dates(name)),
    }
}

/// `None` if its zone is unclear: `CST` is several, and `-0500` may be a part's number unless the time is ISO 8601.
fn spelled(found: &Captures) -> Option<String> {
    let part = |names: &[&str]| names.iter().find_map(|name| found.name(name)).map_or("", |part| part.as_str());
    let date = match found.name("year_last") {
        Some(date) => date.as_str().replace('_', "-"),
        None => format!("{}-{:0>2}-{:0>2}", part(&["year"]), part(&["month", "mm"]), part(&["day", "dd"])),
    };
    if !part(&["abbreviation"]).is_empty() || (!part(&["west"]).is_empty() && part(&["lead"]) != "T") {
        return None;
    }
    let (hour, minute) = (part(&["hour", "hour12", "only_hour"]), part(&["minute", "minute12"]));
    let (second, fraction) = (part(&["second", "second12"]), part(&["fraction", "millis"]));
    // In `_0230_amsterdam` there is no AM, and in `_2_amsterdam` no hour.
    let half = if part(&["word"]).is_empty() { part(&["half"]) } else { "" };
    let hour = if half.is_empty() && minute.is_empty() { part(&["only_hour"]) } else { hour };
    Some(format!("{date} {hour:0>2}:{minute:0>2}:{second:0>2}.{fraction:0<1}{half}{}", part(&["zone", "west"])))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dated(path: &str, pattern: Option<&str>) -> String {
        let mut folders = path.split('/').map(String::from).collect_vec();
        let name = folders.pop().unwrap_or_default();
        match (DatedPath { folders: &folders, name: &name, is_part: false }).dating(pattern) {
            Ok(Dating::At(time)) => time.format("%F %T%.f").to_string(),
            Ok(Dating::Undated(doubt)) => format!("now{}", if doubt.is_some() { "?" } else { "" }),
            Err(_) => "refused".into(),
        }
    }

    #[test]
    fn a_path_is_dated_or_refused_unless_it_holds_no_time() {
        for (path, expected) in [
            ("t_2024-01-30.csv", "2024-01-30 00:00:00"),
            ("t_2024-01-30_02-30-00-PM.csv", "2024-01-30 14:30:00"),
            ("t 2024-01-30 at 12.05.00 am.csv", "2024-01-30 00:05:00"),
            ("t_2024-01-30_2pm.csv", "2024-01-30 14:00:00"),
            ("t_2024-01-30_0230_amsterdam.csv", "2024-01-30 02:30:00"),
            ("t_2024-01-30_2_amsterdam.csv", "2024-01-30 00:00:00"),
            ("t_2024-01-31T023000-0500.csv", "2024-01-31 07:30:00"),
            ("t_2024-01-31T02:30:00+05:30.csv", "2024-01-30 21:00:00"),
            ("t_2024-01-31T023000-0001.csv", "2024-01-31 02:30:00"),
            ("t_20240131143000123.csv", "2024-01-31 14:30:00.123"),
            ("t_2024013114.csv", "2024-01-31 14:00:00"),
            ("t_2024-01-31_2.csv", "2024-01-31 00:00:00"),
            ("dt=2024-01-01/part-00000.csv", "2024-01-01 00:00:00"),
            ("year=2024/month=1/day=31/hour=6/region=eu/0.csv", "2024-01-31 06:00:00"),
            ("at=2024-01-31 06%3A30%3A00/0.csv", "2024-01-31 06:30:00"),
            ("2024/01/31.csv", "2024-01-31 00:00:00"),
            ("backup-2024-03-01/t_2024-01-31.csv", "2024-01-31 00:00:00"),
            ("dt=2024-01-01/t_2024-01-02.csv", "refused"),
            ("t_2024-01-31_023000-0500.csv", "refused"),
            ("t_2024-01-31_0230_CST.csv", "refused"),
            ("t_01022024.csv", "refused"),
            ("t_01-02-2024.csv", "refused"),
            ("t_240131.csv", "refused"),
            ("t_2024-01.csv", "refused"),
            ("t_31Jan2024.csv", "refused"),
            ("t March 2024.csv", "refused"),
            ("t_1706659200.csv", "refused"),
            ("t_20241331.csv", "refused"),
            ("month=2024-01/t.csv", "refused"),
            ("t_2024.csv", "now?"),
            ("old-2024-01/exports/t.csv", "now?"),
            ("sp500.csv", "now"),
            ("market_10.csv", "now"),
            ("t/part-00000-20240131-aaaa-4bbb-8ccc-0123456789ab-c000.csv", "now"),
        ] {
            assert_eq!(dated(path, None), expected, "{path}");
        }
    }

    #[test]
    fn name_format_says_where_the_time_is() {
        for (path, pattern, expected) in [
            ("t_01022024.csv", "t_%d%m%Y", "2024-02-01 00:00:00"),
            ("v2/t_01022024.csv", "%m%d%Y", "2024-01-02 00:00:00"),
            ("t_2024-03.csv", "%Y-%m", "2024-03-01 00:00:00"),
            ("t_31Jan2024.csv", "%d%b%Y", "2024-01-31 00:00:00"),
            ("t_2024-W05.csv", "%G-W%V", "2024-01-29 00:00:00"),
            ("t_1706659200123.csv", "t_%s", "2024-01-31 00:00:00.123"),
            ("2024-01-31/t_14.csv", "%Y-%m-%d/t_%H", "2024-01-31 14:00:00"),
            ("t_2024-01-31.csv", "", "now"),
            ("t_31012024.csv", "t_%m%d%Y", "refused"),
            ("t_010224.csv", "t_%d%m%Y", "refused"),
        ] {
            assert_eq!(dated(path, Some(pattern)), expected, "{path}");
        }
    }
}
