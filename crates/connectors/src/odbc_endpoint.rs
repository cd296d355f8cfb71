//! An `odbc:` source, and which vendor is behind it.

use annals_core::config::OdbcDialect;
use annals_core::error::{Error, Result};
use annals_core::fs::Access;
use itertools::Itertools;
use regex::Regex;

use crate::mysql::MySqlSql;
use crate::odbc::Odbc;
use crate::oracle::{Oracle, logminer};
use crate::postgres::PostgresSql;
use crate::section::Section;
use crate::sql::Database;
use crate::sql::database_url::says_where;
use crate::sql::dialect::Dialect;
use crate::sql::log::Log;
use crate::sql::server::{Endpoint, Server};
use crate::sql::setup::LogSetup;
use crate::sqlite::SqliteSql;
use crate::sqlserver::{SqlServer, cdc};

pub(crate) fn server(section: &Section) -> Result<Server> {
    let given = section.address();
    let string = if given.contains('=') { given.into() } else { format!("DSN={given}") };
    Server::new(section, OdbcEndpoint { string, vendor: section.settings.dialect })
}

struct OdbcEndpoint {
    string: String,
    /// The one that the config names.
    vendor: Option<OdbcDialect>,
}

impl OdbcEndpoint {
    fn open(&self, server: &Server, access: Access) -> Result<(Odbc, OdbcDialect)> {
        let mut vendor = OdbcDialect::Generic;
        let odbc = Odbc::connect(&self.string, server, access, |product| {
            vendor = self.vendor.unwrap_or(match () {
                _ if product.contains("microsoft sql server") => OdbcDialect::Sqlserver,
                _ if product.contains("oracle") => OdbcDialect::Oracle,
                _ => OdbcDialect::Generic,
            });
            dialect_of(vendor, product)
        })?;
        Ok((odbc, vendor))
    }
}

fn dialect_of(vendor: OdbcDialect, product: &str) -> Option<&'static dyn Dialect> {
    match vendor {
        OdbcDialect::Sqlserver => Some(&SqlServer),
        OdbcDialect::Oracle => Some(&Oracle),
        OdbcDialect::Generic if product.contains("postgres") => Some(&PostgresSql),
        OdbcDialect::Generic if product.contains("mysql") || product.contains("mariadb") => Some(&MySqlSql),
        OdbcDialect::Generic if product.contains("sqlite") => Some(&SqliteSql),
        _ => None,
    }
}

impl Endpoint for OdbcEndpoint {
    fn label(&self) -> String {
        let pattern = Regex::new(r"([^;=]+)=\s*(?:\{(?:[^}]|\}\})*\}|[^;]*)");
        let attributes = pattern.iter().flat_map(|pattern| pattern.captures_iter(&self.string));
        format!("odbc:{}", attributes.filter(|found| says_where(&found[1])).map(|found| found[0].to_owned()).join(";"))
    }

    fn connect(&self, server: &Server, access: Access) -> Result<Box<dyn Database>> {
        Ok(Box::new(self.open(server, access)?.0))
    }

    fn connect_to_log(&self, server: &Server) -> Result<Box<dyn Log>> {
        let (viewer, vendor) = self.open(server, Access::Read)?;
        let reader = || self.open(server, Access::Read).map(|(odbc, _)| odbc);
        match vendor {
            OdbcDialect::Sqlserver => Ok(Box::new(cdc::Cdc::connect(viewer, reader()?)?)),
            OdbcDialect::Oracle => Ok(Box::new(logminer::LogMiner::connect(viewer, reader()?)?)),
            _ => Err(has_no_log()),
        }
    }

    fn set_up_log(&self, server: &Server, setup: &LogSetup) -> Result<String> {
        setup.action.only_printed(|| {
            let names = setup.plans.iter().map(|plan| plan.settings.name_in_source(&plan.table));
            let tables = names.map(|from| from.split_once('.').unwrap_or(("", from))).collect_vec();
            match self.vendor.map_or_else(|| self.open(server, Access::Read).map(|(_, vendor)| vendor), Ok)? {
                OdbcDialect::Sqlserver => Ok(SqlServer.script(&cdc::installation(&tables))),
                OdbcDialect::Oracle => Ok(Oracle.script(&logminer::installation(&tables))),
                _ => Err(has_no_log()),
            }
        })
    }

    fn known_dialect(&self) -> Option<&'static dyn Dialect> {
        dialect_of(self.vendor?, "")
    }

    fn takes_dialect(&self) -> bool {
        true
    }
}

fn has_no_log() -> Error {
    Error::usage("over ODBC, log capture is for SQL Server and Oracle")
        .with_hint("use a postgres:// or mysql:// url, or another capture mode")
}
