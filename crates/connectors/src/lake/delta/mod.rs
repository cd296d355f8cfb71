//! Delta Lake's log, as its PROTOCOL.md describes it. Its versions count from 0, so each is one below annals' own number.

mod actions;
mod checkpoint;
mod deletion_vector;

use annals_core::error::Result;
use annals_core::failpoint;
use bytes::Bytes;
use itertools::Itertools;
use roaring::RoaringBitmap;
use serde_json::{Value, json};

use super::files::columns::LakeSchema;
use super::files::log::{Head, Pending, TableLog, foreign, listing, numbered, require_unused};
use super::files::state::{DataFile, State};
use crate::storage::Storage;
use crate::storage::tag::Tag;

const LOG: &str = "_delta_log/";
const COMMIT: &str = ".json";
const CHECKPOINT: &str = ".checkpoint.parquet";
const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";
/// As many commits as Delta's own writer leaves between two checkpoints.
const CHECKPOINT_INTERVAL: u64 = 10;

pub(super) struct Delta(Storage);

impl Delta {
    pub(super) fn new(storage: Storage) -> Self {
        Self(storage)
    }
}

fn path_of(version: u64, suffix: &str) -> String {
    format!("{LOG}{:020}{suffix}", version - 1)
}

fn version_of(path: &str, suffix: &str) -> Option<u64> {
    numbered(path, LOG, suffix).map(|number| number + 1)
}

impl TableLog for Delta {
    fn storage(&self) -> &Storage {
        &self.0
    }

    fn private_folder(&self) -> &'static str {
        "_annals"
    }

    fn head(&mut self, _: &LakeSchema) -> Result<Head> {
        let listing = listing(&self.0)?;
        let versions = listing.iter().filter_map(|path| version_of(path, COMMIT)).sorted().collect_vec();
        let Some(&version) = versions.last() else {
            return require_unused(&self.0, &listing).map(|()| Head { listing, ..Head::default() });
        };
        for commit in versions.into_iter().rev() {
            let bytes = self.0.read(&path_of(commit, COMMIT))?;
            let mut actions =
                serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map(Result::unwrap_or_default);
            let first = actions.next().unwrap_or_default();
            if let Some(tag) = first["commitInfo"][actions::STATE].as_str().and_then(Tag::within) {
                return Ok(Head { version, tag: Some(tag), listing, ..Head::default() });
            }
            // VACUUM commits only a note.
            if first.get("commitInfo").is_none() || actions.next().is_some() {
                break;
            }
        }
        Err(foreign(&self.0, "is a Delta table that another tool has made or changed"))
    }

    fn marks_path(&self, tag: Tag) -> String {
        format!("deletion_vector_{tag}.bin")
    }

    fn encode_marks(&self, _: &DataFile, rows: &RoaringBitmap) -> Result<Vec<u8>> {
        deletion_vector::encode(rows)
    }

    fn decode_marks(&self, file: Bytes) -> Result<RoaringBitmap> {
        deletion_vector::decode(&file)
    }

    fn prepare(&self, _: &State, _: &State) -> Result<Pending> {
        Ok(vec![])
    }

    fn commit(&mut self, before: &State, next: &State) -> Result<bool> {
        let lines: String = actions::commit(before, next).iter().map(|action| format!("{action}\n")).collect();
        self.0.write_if(&path_of(next.version(), COMMIT), lines.into(), None)
    }

    fn maintain<'a>(&self, state: &State, head: &'a Head) -> Result<Vec<&'a str>> {
        let (version, oldest) = (state.version(), state.oldest_version());
        let mut checkpoints =
            head.listing.iter().filter_map(|path| version_of(path, CHECKPOINT)).sorted().collect_vec();
        let last = checkpoints.last().copied().unwrap_or(1);
        // After an erasure the earlier commits must go at once, since their statistics quote values.
        let is_due = version >= last + CHECKPOINT_INTERVAL || (version == oldest && version > last);
        if is_due {
            self.0.write(&path_of(version, CHECKPOINT), checkpoint::encode(&actions::whole(state))?)?;
            failpoint::at("lake-checkpointed");
            checkpoints.push(version);
        }
        let start = checkpoints.iter().copied().rfind(|checkpoint| *checkpoint <= oldest).unwrap_or_default();
        let is_spent = |path: &&str| {
            let number = path.split_once('.').and_then(|(number, _)| version_of(number, ""));
            number.is_some_and(|number| number < start)
        };
        let spent = head.listing.iter().map(String::as_str).filter(is_spent).collect_vec();
        if checkpoints.last() == Some(&version) && (is_due || !spent.is_empty()) {
            let hint = json!({"version": version - 1, "size": actions::whole(state).len()});
            self.0.write(LAST_CHECKPOINT, hint.to_string().into())?;
        } else if spent.iter().any(|path| path.ends_with(CHECKPOINT)) && !self.names_a_checkpoint_from(start)? {
            self.0.delete(&[LAST_CHECKPOINT])?;
        }
        Ok(spent)
    }
}

impl Delta {
    /// A command that was killed after a checkpoint may have left the hint at an earlier one, and readers trust it.
    fn names_a_checkpoint_from(&self, version: u64) -> Result<bool> {
        let hint = self.0.find(LAST_CHECKPOINT)?.and_then(|(bytes, _)| serde_json::from_slice::<Value>(&bytes).ok());
        Ok(hint.and_then(|hint| hint["version"].as_u64()).is_some_and(|number| number + 1 >= version))
    }
}
