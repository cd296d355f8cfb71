//! Decodes a log on a thread of its own, so that the next batch is read while one is stored.

use std::sync::mpsc::sync_channel;

use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;

use super::log::{Commit, Horizon, Log, Watched};

/// Commits are handed over in parcels of about this size, and so many may wait.
const PARCEL_BYTES: usize = 1 << 20;
const PARCELS: usize = 64;

/// As `Log::read`.
pub(crate) fn read_ahead(
    log: &mut dyn Log,
    from: LogPosition,
    horizon: &Horizon,
    tables: &[Watched],
    mut take: impl FnMut(Commit) -> Result<bool>,
) -> Result<LogPosition> {
    let (sender, parcels) = sync_channel(PARCELS);
    std::thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let (mut parcel, mut bytes) = (Vec::new(), 0);
            let reached = log.read(from, horizon, tables, &mut |commit| {
                bytes += size_of::<Commit>() + commit.changes.memory();
                // One that is on the disk holds a file open.
                bytes += if commit.changes.is_on_disk() { PARCELS / 4 * PARCEL_BYTES } else { 0 };
                parcel.push(commit);
                if bytes < PARCEL_BYTES {
                    return Ok(true);
                }
                // A large parcel takes the room of several, which empty ones fill.
                let mut room = 0..std::mem::take(&mut bytes) / PARCEL_BYTES;
                Ok(room.all(|_| sender.send(std::mem::take(&mut parcel)).is_ok()))
            });
            // Nobody is left to take it only if the reading was stopped.
            let _ = sender.send(parcel);
            reached
        });
        for commit in parcels.into_iter().flatten() {
            let end = commit.end;
            if !take(commit)? {
                return Ok(end);
            }
        }
        reader.join().map_err(Error::of_panic)?
    })
}
