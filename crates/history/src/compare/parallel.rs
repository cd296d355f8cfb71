//! Runs one function over an input's batches on all cores, and hands the results to the calling thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, mpsc};
use std::thread;

use annals_core::error::{Error, Result};
use annals_core::failpoint;
use annals_core::input::{Batch, Parts};
use itertools::Itertools;

/// Results come in no fixed order. The first error stops the rest.
pub(super) fn each_batch<T: Send>(
    parts: Parts<'_>,
    threads: usize,
    work: impl Fn(Batch) -> Result<T> + Sync,
    mut collect: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    // A reader that has failed is in mid-row, and its next error would name the wrong cause.
    let (parts, stopped) = (Mutex::new(parts.take_while_inclusive(Result::is_ok).fuse()), AtomicBool::new(false));
    let (sender, receiver) = mpsc::sync_channel(threads * 2);
    let worker = |sender: mpsc::SyncSender<T>| -> Result<()> {
        let next_part = || parts.lock().ok().filter(|_| !stopped.load(Relaxed))?.next();
        while let Some(part) = next_part() {
            failpoint::at("in-worker");
            for batch in part? {
                if sender.send(work(batch?)?).is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let spawn = |sender| scope.spawn(|| worker(sender).inspect_err(|_| stopped.store(true, Relaxed)));
        let workers: Vec<_> = std::iter::repeat_n(sender, threads).map(spawn).collect();
        let collected = receiver.into_iter().try_for_each(&mut collect);
        workers.into_iter().map(|worker| worker.join().map_err(Error::of_panic)?).fold(collected, Result::and)
    })
}
