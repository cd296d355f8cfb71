//! What the registry finds for a source in the config.

use annals_core::source::{ReadOptions, Source, SourceTable};

use crate::sql::server::Server;

pub trait Connector {
    /// The sources that read some of its tables. Nothing is connected to yet.
    fn sources(self: Box<Self>, tables: Vec<SourceTable>, options: ReadOptions) -> Vec<Box<dyn Source>>;

    /// `None` unless it is a database.
    fn into_server(self: Box<Self>) -> Option<Server> {
        None
    }
}
