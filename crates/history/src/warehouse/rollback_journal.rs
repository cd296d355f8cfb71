//! Keeps a kill or a power cut during a checkpoint from damaging the file.
//!
//! DuckDB writes rows to free blocks, but it rewrites its metadata blocks in place, each under one checksum. A write
//! that stops halfway leaves a file that it refuses to open. So those blocks are first copied to `<file>.journal`,
//! with the file's headers. A checkpoint ends by writing a header: while the headers are the journal's, its blocks are
//! the ones in force, and the next command puts them back.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use annals_core::error::{OrFail, Result};
use annals_core::fs::{atomic, permissions};
use duckdb::Connection;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use xxhash_rust::xxh3::xxh3_64;

/// The file's three headers, which its first block follows.
const HEADER_BYTES: usize = 3 * 4096;
/// A full block is never rewritten.
const REWRITABLE: &str =
    "SELECT block_id, block_size FROM pragma_metadata_info('warehouse'), pragma_database_size() size
                          WHERE size.database_name = 'warehouse' AND len(free_list) > 0";

/// The journal of a file that is open for writing. It holds the headers, each block after its offset and its length,
/// and a hash of all that.
pub(super) struct RollbackJournal {
    warehouse_path: PathBuf,
    /// It must outlive the connection, since closing any descriptor of a file ends the process's lock on it.
    warehouse: File,
    /// The headers that the journal has. Empty if none is written.
    saved_headers: RefCell<Vec<u8>>,
}

impl RollbackJournal {
    pub(super) fn of(warehouse_path: &Path) -> Result<Self> {
        let warehouse = File::open(warehouse_path).or_fail(format_args!("cannot open {}", warehouse_path.display()))?;
        Ok(Self { warehouse_path: warehouse_path.into(), warehouse, saved_headers: RefCell::default() })
    }

    /// Comes before each statement that may start a checkpoint. It writes only if there has been one since last time.
    pub(super) fn save(&self, connection: &Connection) -> Result<()> {
        let path = path_beside(&self.warehouse_path);
        let doing = format!("cannot write {}", path.display());
        let mut journal = vec![0; HEADER_BYTES];
        self.warehouse.read_exact_at(&mut journal, 0).or_fail(&doing)?;
        if *self.saved_headers.borrow() == journal {
            return Ok(());
        }
        let list = |mut query: duckdb::Statement| query.query_map([], |row| row.try_into())?.collect();
        let blocks: Vec<(u64, u64)> = connection.prepare(REWRITABLE).and_then(list).or_fail(&doing)?;
        for (id, length) in blocks {
            let offset = HEADER_BYTES as u64 + id * length;
            journal.extend([offset, length].map(u64::to_le_bytes).as_flattened());
            let start = journal.len();
            journal.resize(start + length as usize, 0);
            self.warehouse.read_exact_at(&mut journal[start..], offset).or_fail(&doing)?;
        }
        journal.extend(xxh3_64(&journal).to_le_bytes());
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&path).or_fail(&doing)?;
        // From here on there is a file to remove, even if it is not whole.
        let is_new = self.saved_headers.replace(vec![0]).is_empty();
        file.write_all(&journal).and_then(|()| file.sync_data()).or_fail(&doing)?;
        if is_new {
            permissions::inherit(&path, &self.warehouse_path)?;
            atomic::sync(atomic::folder_of(&path))?;
        }
        self.saved_headers.replace(journal[..HEADER_BYTES].into());
        Ok(())
    }

    pub(super) fn is_written(&self) -> bool {
        !self.saved_headers.borrow().is_empty()
    }

    /// Only while no checkpoint is unfinished.
    pub(super) fn discard(&self) {
        if !self.saved_headers.take().is_empty() {
            // One that stays is harmless, and the next command removes it.
            let _ = fs::remove_file(path_beside(&self.warehouse_path));
        }
    }
}

pub(super) fn path_beside(warehouse: &Path) -> PathBuf {
    warehouse.with_added_extension("journal")
}

/// Puts back the blocks that a killed command has saved, and removes its journal. This process must not have the file
/// open. Returns false if there is a journal and another process holds the file.
pub(super) fn recover(warehouse: &Path) -> Result<bool> {
    use io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
    let path = path_beside(warehouse);
    let put_back = || {
        let Some(file) = locked(warehouse)? else { return Ok(false) };
        let (journal, mut headers) = (fs::read(&path)?, vec![0; HEADER_BYTES]);
        let blocks = file.read_exact_at(&mut headers, 0).ok().and_then(|()| blocks_in(&journal, &headers));
        blocks.into_iter().flatten().try_for_each(|(offset, block)| file.write_all_at(block, offset))?;
        file.sync_data().and_then(|()| fs::remove_file(&path)).map(|()| true)
    };
    match if path.exists() { put_back() } else { Ok(true) } {
        // A user who may only read takes the file as it is, which is nearly always whole.
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied | ReadOnlyFilesystem) => Ok(true),
        recovered => recovered.or_fail(format_args!("cannot apply {}", path.display())),
    }
}

/// Each block with its offset. `None` if the journal was not written whole, or is for other headers.
fn blocks_in<'a>(journal: &'a [u8], headers: &[u8]) -> Option<Vec<(u64, &'a [u8])>> {
    let (content, hash) = journal.split_last_chunk()?;
    let mut rest = content.strip_prefix(headers).filter(|_| xxh3_64(content) == u64::from_le_bytes(*hash))?;
    let mut blocks = Vec::new();
    while let Some((offset, after)) = rest.split_first_chunk() {
        let (length, after) = after.split_first_chunk()?;
        let (block, after) = after.split_at_checked(u64::from_le_bytes(*length) as usize)?;
        blocks.push((u64::from_le_bytes(*offset), block));
        rest = after;
    }
    Some(blocks)
}

/// Takes the lock that DuckDB takes on a file that it writes. `None` if another process holds one.
pub(super) fn locked(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().read(true).write(true).open(path)?;
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Some(file)),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
