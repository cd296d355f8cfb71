//! What every source and every sink must do. A new one is added to the list in its file.

mod sinks;
mod sources;
