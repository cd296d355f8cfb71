//! Fetches a stretch of a slot's messages. They are set aside before any is decoded, since decoding asks the server
//! questions, and a pooler may have only this one connection to give.

use std::io::{Read, Seek, Write};

use annals_core::error::{OrFail, Result};
use futures_util::TryStreamExt;
use tempfile::SpooledTempFile;

use super::Postgres;
use crate::sql::Database;

/// So many messages share one round trip for the values that the server respells.
const MESSAGES_A_CHUNK: usize = 4096;
const CHUNK_BYTES: usize = 4 << 20;
const MOST_IN_MEMORY: usize = 32 << 20;
const DOING: &str = "setting the log's changes aside";

/// Decoding takes as long as the backlog is, and a slot that is never read fills the server's disk. So the role's
/// time limit gives way to the source's `statement_timeout`, as it does for a replication connection.
pub(super) const NO_TIME_LIMIT: &str = "SET LOCAL statement_timeout = 0";
/// The server gathers the whole result before it sends any. Where temporary files are limited, it does so in memory.
const ROOM: &str = "SELECT set_config('work_mem', '256MB', true) WHERE current_setting('temp_file_limit') <> '-1'";

/// A binary COPY stream, in chunks of whole rows.
pub(super) struct Peeked {
    bytes: SpooledTempFile,
    lengths: std::vec::IntoIter<usize>,
}

impl Peeked {
    /// `end` is an LSN as a literal. The slot does not move.
    pub(super) fn fetch(postgres: &mut Postgres, slot: &str, end: &str) -> Result<Self> {
        let (mut bytes, mut lengths) = (SpooledTempFile::new(MOST_IN_MEMORY), Vec::new());
        let copy = format!(
            "COPY (SELECT data FROM pg_logical_slot_peek_binary_changes('{slot}', {end}, NULL, 'proto_version', '1', 'publication_names', '{slot}'))
             TO STDOUT (FORMAT binary)"
        );
        postgres.in_isolation(|postgres| {
            postgres.texts(&format!("{NO_TIME_LIMIT}; {ROOM}"))?;
            let Postgres { connection, link, .. } = postgres;
            let mut rows = link.wait(connection.copy_out_raw(&copy))?;
            let mut has_more = true;
            while has_more {
                let mut chunk = Vec::new();
                has_more = link.wait(async {
                    for _ in 0..MESSAGES_A_CHUNK {
                        let Some(row) = rows.try_next().await? else { return Ok(false) };
                        chunk.extend_from_slice(&row);
                        if chunk.len() >= CHUNK_BYTES {
                            break;
                        }
                    }
                    Ok(true)
                })?;
                bytes.write_all(&chunk).or_fail(DOING)?;
                lengths.push(chunk.len());
            }
            Ok(())
        })?;
        bytes.rewind().or_fail(DOING)?;
        Ok(Self { bytes, lengths: lengths.into_iter() })
    }
}

impl Iterator for Peeked {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut chunk = vec![0; self.lengths.next()?];
        Some(self.bytes.read_exact(&mut chunk).or_fail(DOING).map(|()| chunk))
    }
}
