//! A `sqlite://` source.

use std::path::{Path, PathBuf};

use annals_core::error::{Error, Result};
use annals_core::fs::Access;

use super::Sqlite;
use crate::section::Section;
use crate::sql::Database;
use crate::sql::log::Log;
use crate::sql::server::{Endpoint, Server};
use crate::sql::setup::{CaptureAction, LogSetup};

pub(crate) fn server(section: &Section) -> Result<Server> {
    Server::new(section, SqliteEndpoint(section.config.folder.join(section.address())))
}

struct SqliteEndpoint(PathBuf);

impl Endpoint for SqliteEndpoint {
    fn label(&self) -> String {
        format!("sqlite://{}", self.0.display())
    }

    fn connect(&self, server: &Server, access: Access) -> Result<Box<dyn Database>> {
        Ok(Box::new(Sqlite::connect(&self.0, server, access)?))
    }

    fn connect_to_log(&self, _: &Server) -> Result<Box<dyn Log>> {
        Err(has_no_log())
    }

    fn set_up_log(&self, server: &Server, setup: &LogSetup) -> Result<String> {
        match setup.action {
            CaptureAction::Uninstall => Ok(format!("{} has no log, so nothing is installed.\n", server.name)),
            _ => Err(has_no_log()),
        }
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.0)
    }
}

fn has_no_log() -> Error {
    Error::usage("SQLite has no log that annals can read").with_hint("use trigger capture")
}
