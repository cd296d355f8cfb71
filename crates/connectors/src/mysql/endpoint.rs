//! A `mysql://` or `mariadb://` source.

use annals_core::error::Result;
use annals_core::fs::Access;

use super::MySql;
use super::log::Binlog;
use crate::section::Section;
use crate::sql::Database;
use crate::sql::database_url::DatabaseUrl;
use crate::sql::log::Log;
use crate::sql::server::{Endpoint, Server};
use crate::sql::setup::{CaptureAction, LogSetup};

pub(crate) fn server(section: &Section) -> Result<Server> {
    Server::new(section, MySqlEndpoint(DatabaseUrl::of(section)?))
}

struct MySqlEndpoint(DatabaseUrl);

impl Endpoint for MySqlEndpoint {
    fn label(&self) -> String {
        self.0.label.clone()
    }

    fn connect(&self, server: &Server, access: Access) -> Result<Box<dyn Database>> {
        Ok(Box::new(MySql::connect(&self.0.whole, server, access)?))
    }

    fn reads_ahead(&self) -> bool {
        true
    }

    fn connect_to_log(&self, server: &Server) -> Result<Box<dyn Log>> {
        Ok(Box::new(Binlog::connect(&self.0.whole, server)?))
    }

    fn set_up_log(&self, server: &Server, setup: &LogSetup) -> Result<String> {
        if setup.action != CaptureAction::Uninstall {
            self.connect_to_log(server)?;
        }
        let comment = if setup.action == CaptureAction::Sql { "-- " } else { "" };
        Ok(format!("{comment}The binlog of {} needs nothing installed.\n", server.name))
    }
}
