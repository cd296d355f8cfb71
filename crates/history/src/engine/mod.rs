//! What carries out the history logic.

pub mod spark;
