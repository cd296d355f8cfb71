//! Writing files: atomically, as privately as the warehouse, and with nothing left behind.

pub mod atomic;
pub mod generations;
pub mod location;
pub mod permissions;
pub mod scratch;

/// Whether a file or a database is opened to be changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}
