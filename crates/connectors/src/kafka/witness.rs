//! Whether a topic is still the one that its stored offsets are of.
//!
//! Only a broker's administrator can ask for a topic's id. So the last message that was read of each partition stands
//! witness: a topic that was made anew has another at that offset.

use std::collections::BTreeMap;

use annals_core::error::{Error, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Consumer;
use super::{Bounds, Message, Offsets};
use crate::sequencing::Witness;

impl Witness {
    pub(super) fn of(message: &Message, deleted: Option<u64>) -> Self {
        let parts = [message.key, message.value].into_iter().flatten();
        let digest = parts.fold(0, |digest, part| xxh3_64_with_seed(part, digest));
        Self { offset: message.offset, at: message.at, digest, deleted }
    }
}

/// The error for offsets that mean nothing any more.
pub(super) fn lost(cause: String) -> Error {
    Error::failed(cause)
        .with_hint("`annals run --full` reads what the topic has. Load a snapshot to catch what was missed")
}

pub(super) fn check(
    consumer: &Consumer,
    topic: &str,
    witnesses: &BTreeMap<i32, Witness>,
    bounds: &Bounds,
) -> Result<()> {
    let anew = |partition: i32| {
        lost(format!(
            "partition {partition} of {topic} no longer has the messages that were read: the topic was made anew"
        ))
    };
    let is_kept = |partition: &i32, offset: i64| {
        bounds.get(partition).is_some_and(|(first, end)| (*first..*end).contains(&offset))
    };
    let kept = witnesses.iter().filter(|(partition, witness)| is_kept(partition, witness.offset));
    let found =
        first_from(consumer, kept.clone().map(|(partition, witness)| (*partition, witness.offset)).collect(), bounds)?;
    let mut compacted = Offsets::new();
    for (partition, witness) in kept {
        match found.get(partition).filter(|found| found.offset == witness.offset) {
            Some(found) if (found.at, found.digest) != (witness.at, witness.digest) => return Err(anew(*partition)),
            Some(_) => {}
            None => _ = compacted.insert(*partition, bounds[partition].0),
        }
    }
    // Where compaction has taken the witness, what comes before its offset cannot have been sent after it.
    let is_newer = |(partition, first): &(i32, Witness)| {
        first.offset < witnesses[partition].offset && first.at > witnesses[partition].at
    };
    first_from(consumer, compacted, bounds)?
        .into_iter()
        .find(is_newer)
        .map_or(Ok(()), |(partition, _)| Err(anew(partition)))
}

/// The first message of some partitions, from an offset on.
fn first_from(consumer: &Consumer, mut offsets: Offsets, bounds: &Bounds) -> Result<BTreeMap<i32, Witness>> {
    let mut found = BTreeMap::new();
    consumer.read(&mut offsets, bounds, |message| {
        found.insert(message.partition, Witness::of(&message, None));
        false
    })?;
    Ok(found)
}
