//! What a lake table is made of, in either format.

pub(super) mod columns;
pub(super) mod log;
pub(super) mod numbers;
pub(super) mod state;
pub(super) mod statistics;
