//! A binlog file on disk, as the change events of one table.

use std::io::{BufReader, Read};

use annals_core::change::Change;
use annals_core::change::event::{Event as ChangeEvent, Known, SourceOrder};
use annals_core::error::{Error, OrFail, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::spool::Spool;
use mysql_common::binlog::consts::{BinlogChecksumAlg, BinlogVersion};
use mysql_common::binlog::events::{BinlogEventHeader, Event, TransactionPayloadEvent};
use mysql_common::binlog::{BinlogFileHeader, EventStreamReader};
use xxhash_rust::xxh3::Xxh3;

use super::{Decoder, Prepared, Wanted, cut_off, file_number};
use crate::sql::log::Commit;

const HEADER: usize = BinlogEventHeader::LEN;
const FORMAT_DESCRIPTION: u8 = 15;
const TRANSACTION_PAYLOAD: u8 = 40;
const STATEMENT_TEXTS: [u8; 2] = [29, 160];
const START_ENCRYPTION: u8 = 164;

/// `table` is `name` or `database.name`. `known` are the types that its columns are known to have.
pub(crate) fn read(input: impl Read, label: &str, table: &str, known: &Known) -> Result<Spool<ChangeEvent>> {
    let mut input = BufReader::new(input);
    BinlogFileHeader::read(&mut input).map_err(|_| not_binlog(label))?;
    let (schema, name) = table.split_once('.').map_or((None, table), |(schema, name)| (Some(schema), name));
    let declared = known.types().map(|(name, stored)| (name.into(), stored.to_string().to_lowercase())).collect();
    let (wanted, mut prepared) = ([Wanted { declared, ..Wanted::new(schema, name, known.plan) }], Prepared::default());
    let number = file_number(label.trim_end_matches(".gz"));
    let mut decoder = Decoder::new(&wanted, number.unwrap_or(0), 4, &mut prepared);
    let (mut reader, mut offset, mut found) = (EventStreamReader::new(BinlogVersion::Version4), 4, Spool::default());
    // A commit is known again by its bytes. Another file can have another at the same offset, within the same second.
    let mut identity = Xxh3::new();
    while let Some(bytes) = frame(&mut input, label, offset)? {
        let event = parse(&mut reader, &bytes).ok_or_else(|| cut_off(label, offset))?;
        if event.header().event_type_raw() == START_ENCRYPTION {
            return Err(not_binlog(label));
        }
        // A copy that is fetched from the server may lack these.
        if !STATEMENT_TEXTS.contains(&event.header().event_type_raw()) {
            identity.update(&bytes);
        }
        let mut decode = |event: &Event| {
            let commit = decoder.decode(event).map_err(|error| Error::refused(format!("{label}: {error}")))?;
            let commit = commit.filter(|commit| !commit.changes.is_empty());
            commit.map_or(Ok(()), |commit| add_events(&mut found, commit, identity.digest(), number.is_some()))
        };
        decode(&event)?;
        if event.header().event_type_raw() == TRANSACTION_PAYLOAD {
            each_inside(&mut reader, &event, decode).ok_or_else(|| cut_off(label, offset))??;
        }
        if decoder.group.is_none() {
            identity.reset();
        }
        offset += bytes.len() as u64;
    }
    match (decoder.group.is_some(), decoder.schemas.len()) {
        (true, _) => Err(cut_off(label, offset)),
        (_, 2..) => Err(Error::usage(format!("{label} has a table {name} in several databases")).with_hint(format!(
            "name one, as --events-of {}.{name}",
            decoder.schemas.first().map_or("", String::as_str)
        ))),
        _ => Ok(found),
    }
}

fn not_binlog(label: &str) -> Error {
    Error::refused(format!("{label} is not a binlog file, or is encrypted"))
        .with_hint("give the server's own file, or what `mysqlbinlog --raw --read-from-remote-server` writes")
}

/// The next event's bytes. mysql_common panics on an event that is cut off.
fn frame(input: &mut impl Read, label: &str, offset: u64) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let mut more = |bytes: &mut _, count: usize| {
        input.take(count as u64).read_to_end(bytes).or_fail(format_args!("cannot read {label}"))
    };
    if more(&mut bytes, HEADER)? == 0 {
        return Ok(None);
    }
    let size = bytes.get(9..).and_then(<[u8]>::first_chunk).map_or(0, |size| u32::from_le_bytes(*size) as usize);
    more(&mut bytes, size.saturating_sub(HEADER))?;
    // Nor does it check that a format's description has room for its checksum.
    let least = HEADER + if bytes.get(4) == Some(&FORMAT_DESCRIPTION) { 62 } else { 0 };
    if bytes.len() == size && size >= least { Ok(Some(bytes)) } else { Err(cut_off(label, offset)) }
}

fn parse(reader: &mut EventStreamReader, bytes: &[u8]) -> Option<Event> {
    let crc32 = BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32;
    if reader.get_fde().footer().get_checksum_alg().ok()? == Some(crc32) {
        let (body, sum) = bytes.split_last_chunk().filter(|(body, _)| body.len() >= HEADER)?;
        let mut actual = flate2::Crc::new();
        actual.update(body);
        (actual.sum() == u32::from_le_bytes(*sum)).then_some(())?;
    }
    reader.read(bytes).ok()?
}

/// Hands over the events of a compressed transaction as they are unpacked. `None` if it is damaged.
fn each_inside(
    reader: &mut EventStreamReader,
    transaction: &Event,
    mut each: impl FnMut(&Event) -> Result<()>,
) -> Option<Result<()>> {
    let payload = transaction.read_event::<TransactionPayloadEvent>().ok()?;
    let mut plain = payload.decompressed().ok()?;
    while let Some(bytes) = frame(&mut plain, "", 0).ok()? {
        let event = reader.read_decompressed(&bytes[..]).ok()?.filter(|_| bytes[4] != FORMAT_DESCRIPTION)?;
        if let failed @ Err(_) = each(&event) {
            return Some(failed);
        }
    }
    Some(Ok(()))
}

/// A commit is one event, which goes on in others if it is large.
fn add_events(found: &mut Spool<ChangeEvent>, commit: Commit, identity: u64, numbered: bool) -> Result<()> {
    let Commit { start, at, changes, .. } = commit;
    let lacks_rows = |change| match change {
        Change::NeedsSnapshot { why, wrote_rows: true } => {
            Change::bad(why, "load a snapshot of the table, then the later files")
        }
        other => other,
    };
    let (file, offset) = (if let LogPosition::Binlog(file, _) = start { file } else { 0 }, start.number());
    let whole = ChangeEvent {
        log_position: start,
        at: Some(at),
        transaction: changes.is_on_disk().then_some(identity),
        source_order: numbered.then_some(SourceOrder::of_commit((file.into(), offset))),
        identity: Some(identity),
        position: Some(identity),
        ..ChangeEvent::of(vec![])
    };
    let mut add = |changes: Vec<(usize, Change)>, is_continuation| {
        let changes = changes.into_iter().map(|(_, change)| lacks_rows(change));
        let changes = changes.filter(|change| !matches!(change, Change::Statement(..))).collect();
        found.push(ChangeEvent { changes, is_continuation, ..whole.clone() });
    };
    if !changes.is_on_disk() {
        return changes.into_items().collect::<Result<_>>().map(|all| add(all, false));
    }
    changes.pages().enumerate().try_for_each(|(number, page)| page.map(|page| add(page.into_owned(), number > 0)))
}
