//! A file with one event a line. A line may start with its Kafka message's key and a tab, as `kcat -K '\t'` prints it.

use std::io::{BufRead, Read};

use annals_core::change::Change;
use annals_core::change::event::{Event, EventFile, Known};
use annals_core::config::Format;
use annals_core::error::{Error, Result};
use annals_core::file::{LONGEST_ROW, Plain};
use annals_core::input::log_position::LogPosition;
use annals_core::spool::Spool;
use serde::de::IgnoredAny;

use super::Decoder;
use super::connect::key_names;

/// So much of a file shows whether it has keys.
const START_BYTES: u64 = 1 << 20;
const WITH_KEYS: &str = r"read the topic itself, or print each message's key too, as `kcat -K '\t'` does";

pub(super) fn read(file: &Plain, format: Format, known: &Known) -> Result<EventFile> {
    let (mut lines, mut decoder) = (file.text(known.plan.encoding)?, Decoder::new(format, known));
    let (mut events, mut deleted, mut unexplained_void) = (Spool::default(), None, None);
    let mut last_is_delete = None;
    let mut start = Vec::new();
    lines.by_ref().take(START_BYTES).read_to_end(&mut start).map_err(|error| file.unreadable(&error))?;
    let is_tombstone = |line: &[u8]| {
        let names = key_names(message(line, true).0);
        !names.is_empty() && names.iter().all(|name| known.plan.is_key(name))
    };
    let mut has_keys =
        start.split(|byte| *byte == b'\n').any(|line| message(line, false).0.is_some() || is_tombstone(line));
    let mut lines = start.as_slice().chain(lines);
    for number in 1.. {
        let mut line = Vec::new();
        let mut limited = lines.by_ref().take(LONGEST_ROW as u64 + 1);
        if limited.read_until(b'\n', &mut line).map_err(|error| file.unreadable(&error))? == 0 {
            break;
        }
        if line.len() > LONGEST_ROW {
            return Err(file.too_long(u64::cast_signed(number)));
        }
        let (key, value) = message(&line, has_keys);
        has_keys |= key.is_some();
        let stops_short = || serde_json::from_slice::<IgnoredAny>(value).is_err_and(|error| error.is_eof());
        if !line.ends_with(b"\n") && !value.is_empty() && stops_short() {
            return Err(Error::refused(format!("{} stops in mid-event, on line {number}", file.label))
                .with_hint("the file was cut off; export it again"));
        }
        let is_void = is_none(value) && (key.is_some() || !value.is_empty());
        // kcat prints nothing for a tombstone, where a blank line in a saved file means nothing.
        let may_be_tombstone = is_void || (value.is_empty() && file.is_stdin());
        if may_be_tombstone && key.is_none() && last_is_delete == Some(false) {
            unexplained_void.get_or_insert(number);
        }
        let event = match decoder.decode(LogPosition::Line(number), key, (!is_void).then_some(value), &mut deleted) {
            None => continue,
            // Its delete is in the file before.
            Some(event) if is_void && format == Format::Debezium && event.is_delete() && events.is_empty() => continue,
            Some(event) if format == Format::Debezium && event.is_delete() && event.identity.is_none() => {
                let undated = Change::bad("a tombstone has no delete before it, and no time", "read the topic itself");
                Event { changes: vec![undated], ..event }
            }
            Some(event) => event,
        };
        last_is_delete = Some(event.is_delete());
        events.push(event);
    }
    let warning = unexplained_void.filter(|_| matches!(format, Format::Debezium | Format::Connect)).map(|line| {
        format!("{}, line {line}: a message without a value may be a delete, and has no key; {WITH_KEYS}", file.label)
    });
    Ok(EventFile { events, warnings: warning.into_iter().collect(), decimal: None })
}

/// The key, if the line has one, and the value. `has_keys` says that other lines have one.
fn message(line: &[u8], has_keys: bool) -> (Option<&[u8]>, &[u8]) {
    let halves = memchr::memchr(b'\t', line).map(|tab| (line[..tab].trim_ascii(), line[tab..].trim_ascii()));
    match halves {
        Some((key, value)) if is_none(key) => (None, value),
        // A tab may also trail an event that has no key.
        Some((key, value)) if (has_keys || !value.is_empty()) && is_json(key) => (Some(key), value),
        _ => (None, line.trim_ascii()),
    }
}

fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

/// How Kafka's tools print a key or a value that a message lacks.
fn is_none(text: &[u8]) -> bool {
    text.is_empty() || text.eq_ignore_ascii_case(b"null")
}
