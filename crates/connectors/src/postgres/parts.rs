//! Reading rows by binary COPY: on one connection or, for the whole of a large table, on several that share its snapshot.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use annals_core::error::{Error, Result};
use annals_core::input::{BATCH_BYTES, BATCH_ROWS, Parts, deferred};
use futures_util::TryStreamExt;
use itertools::Itertools;

use super::dialect::descendants;
use super::{Postgres, PostgresSql, copy};
use crate::sql::dialect::Dialect;
use crate::sql::{Database, EVERY_ROW, Select};

/// 16 MiB. A smaller table is read before its helpers have connected.
const LEAST_PAGES: u64 = 2048;
/// The first version that reads a range of pages without scanning the others.
const RANGE_SCANS_SINCE: u32 = 140_000;
/// A pooler may have no further connection to give, and does not say so.
const LONGEST_START: Duration = Duration::from_secs(3);

/// Whole rows of one COPY stream.
struct Chunk {
    bytes: Vec<u8>,
    rows: usize,
    has_header: bool,
}

pub(super) fn read(postgres: &mut Postgres, select: Select) -> Result<Parts<'_>> {
    let (pages, helpers) = helpers_for(postgres, &select)?;
    let shares = helpers.len() as u64 + 1;
    if shares > 1 {
        tracing::info!(connections = shares, "reading in parts");
    }
    let share = |number: u64| {
        let after = (number > 0).then(|| format!("ctid >= '({},0)'", pages * number / shares));
        let before = (number + 1 < shares).then(|| format!("ctid < '({},0)'", pages * (number + 1) / shares));
        Select {
            filter: [select.filter.clone()].into_iter().chain(after).chain(before).join(" AND "),
            ..select.clone()
        }
        .sql()
    };
    // `None` is the end of a share, without which a helper's rows are not known to be all.
    let (sender, receiver) = mpsc::sync_channel::<Option<Result<Chunk>>>(helpers.len());
    let mut unfinished = helpers.len();
    for (mut helper, sql) in helpers.into_iter().zip((1..).map(share)) {
        let sender = sender.clone();
        thread::spawn(move || match chunks(&mut helper, &sql) {
            Ok(chunks) => _ = chunks.map(Some).chain([None]).try_for_each(|chunk| sender.send(chunk)),
            Err(error) => _ = sender.send(Some(Err(error))),
        });
    }
    drop(sender);
    let mut own = chunks(postgres, &share(0))?.fuse();
    let next_chunk = move || {
        loop {
            let sent = match receiver.try_recv().ok().or_else(|| own.next().map(Some)) {
                None if unfinished == 0 => return None,
                None => receiver
                    .recv()
                    .unwrap_or_else(|_| Some(Err(Error::failed("a part of the table was not read to its end")))),
                Some(sent) => sent,
            };
            match sent {
                None => unfinished -= 1,
                chunk => return chunk,
            }
        }
    };
    let (select, mut rows_before) = (Arc::new(select), 0);
    Ok(Box::new(std::iter::from_fn(next_chunk).map_ok(move |Chunk { bytes, rows, has_header }| {
        let (select, first_line) = (select.clone(), rows_before + 1);
        rows_before += rows as i64;
        deferred(move || copy::decode(&select, first_line, &bytes, has_header))
    })))
}

fn chunks<'a>(postgres: &'a mut Postgres, sql: &str) -> Result<impl Iterator<Item = Result<Chunk>> + use<'a>> {
    let Postgres { connection, link, .. } = postgres;
    let mut messages = link.wait(connection.copy_out_raw(&format!("COPY ({sql}) TO STDOUT (FORMAT binary)")))?;
    let mut at_start = true;
    Ok(std::iter::from_fn(move || {
        let mut chunk =
            Chunk { bytes: Vec::with_capacity(1 << 20), rows: 0, has_header: std::mem::take(&mut at_start) };
        let filled = link.wait(async {
            // The server sends one message a row.
            while chunk.rows < BATCH_ROWS
                && chunk.bytes.len() < BATCH_BYTES
                && let Some(row) = messages.try_next().await?
            {
                chunk.bytes.extend_from_slice(&row);
                chunk.rows += 1;
            }
            Ok(())
        });
        filled.map(|()| (chunk.rows > 0).then_some(chunk)).transpose()
    }))
}

/// The pages of the table or of its largest partition, and the connections that have joined its view. One that cannot is
/// left out.
fn helpers_for(postgres: &mut Postgres, select: &Select) -> Result<(u64, Vec<Postgres>)> {
    let Some(table) = postgres.described.clone().filter(|from| *from == select.from) else { return Ok((0, vec![])) };
    if postgres.helpers == 0 || select.filter != EVERY_ROW || !postgres.is_in_transaction {
        return Ok((0, vec![]));
    }
    let database: &mut dyn Database = postgres;
    let found = database.one(&format!(
        "SELECT pages, CASE WHEN pages >= {LEAST_PAGES} AND is_local AND current_setting('server_version_num')::int >= {RANGE_SCANS_SINCE}
                            THEN pg_export_snapshot() END
         FROM (SELECT max(pg_relation_size(relid)) / current_setting('block_size')::int AS pages, bool_and(relkind IN ('r', 'p')) AS is_local
               FROM {} JOIN pg_class ON oid = relid) size",
        descendants(&format!("SELECT {}::regclass::oid", PostgresSql.literal(&table)))
    ))?;
    if found.text(1).is_empty() {
        return Ok((0, vec![]));
    }
    // Behind an ALTER TABLE that waits for this view, a helper would wait for ever.
    let join = format!(
        "SET TRANSACTION SNAPSHOT {}; LOCK TABLE {table} IN ACCESS SHARE MODE NOWAIT",
        PostgresSql.literal(found.text(1))
    );
    let ((sender, receiver), deadline) = (mpsc::channel(), Instant::now() + LONGEST_START);
    for sender in std::iter::repeat_n(sender, postgres.helpers) {
        let (address, join) = (postgres.address.clone(), join.clone());
        thread::spawn(move || {
            if let Ok(mut helper) = Postgres::connect(&address.0, &address.1)
                && helper.begin().and_then(|()| helper.texts(&join)).is_ok()
            {
                _ = sender.send(helper);
            }
        });
    }
    let joined = std::iter::from_fn(|| receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok());
    Ok((found.text(0).parse().unwrap_or_default(), joined.collect()))
}
