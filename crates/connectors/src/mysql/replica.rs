//! A connection on which the server sends its binlog. sqlx cannot ask for that, so it is made with mysql_async.

use std::path::PathBuf;

use annals_core::error::{Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, Opts, OptsBuilder, SslOpts};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use url::Url;

use crate::sql::log::lost;
use crate::sql::server::Server;

pub(super) const GRANT: &str = "run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO <user>";

/// The same server, user and TLS as sqlx has of the URL. `encrypted` says whether its connection is.
pub(super) fn options(url: &str, server: &Server, encrypted: bool) -> Result<Opts> {
    let given: MySqlConnectOptions = url.parse().map_err(|_| server.malformed())?;
    let url = Url::parse(url).map_err(|_| server.malformed())?;
    let file = |names: [&str; 2]| {
        url.query_pairs().find(|(name, _)| names.contains(&&**name)).map(|(_, path)| PathBuf::from(&*path))
    };
    let identity = file(["ssl-cert", "sslcert"]).zip(file(["ssl-key", "sslkey"]));
    let mode = given.get_ssl_mode();
    let tls = SslOpts::default()
        .with_root_certs(file(["ssl-ca", "sslca"]).into_iter().map(Into::into).collect())
        .with_client_identity(identity.map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into())))
        .with_danger_accept_invalid_certs(!matches!(mode, MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity))
        .with_danger_skip_domain_validation(!matches!(mode, MySqlSslMode::VerifyIdentity));
    let password = url.password().map(|password| percent_encoding::percent_decode_str(password).decode_utf8_lossy());
    Ok(OptsBuilder::default()
        .ip_or_hostname(given.get_host().trim_matches(['[', ']']))
        .tcp_port(given.get_port())
        .socket(given.get_socket().map(|path| path.to_string_lossy()))
        .prefer_socket(false)
        .user(Some(given.get_username()))
        .pass(password)
        .max_allowed_packet(Some(1 << 30))
        .ssl_opts(encrypted.then_some(tls))
        .into())
}

/// The stream ends where the binlog does.
pub(super) async fn dump(options: Opts, file: &str, offset: u64) -> mysql_async::Result<BinlogStream> {
    let mut connection = Conn::new(options).await?;
    // Without the first, MariaDB rewrites its own events. The warehouse may keep the reader waiting.
    connection.query_drop("SET @mariadb_slave_capability = 4, net_write_timeout = 3600").await?;
    // The server disconnects any other replica of the same id.
    let id = uuid::Uuid::new_v4().as_fields().0 | 1 << 30;
    let request = BinlogStreamRequest::new(id).with_filename(file.as_bytes()).with_pos(offset).with_non_blocking();
    connection.get_binlog_stream(request).await
}

pub(super) fn fault(error: &mysql_async::Error) -> Error {
    let cause = |why: &dyn std::fmt::Display| format!("reading the binlog failed: {why}");
    match error {
        mysql_async::Error::Server(error) => match error.code {
            1236 => lost(cause(&error.message)),
            1045 | 1227 => Error::failed(cause(&error.message)).with_hint(GRANT),
            _ if error.state.starts_with("08") || error.state == "70100" => {
                Error::failed(cause(&error.message)).transient()
            }
            _ => Error::failed(cause(&error.message)),
        },
        mysql_async::Error::Io(mysql_async::IoError::Io(error)) if error.kind() != std::io::ErrorKind::InvalidData => {
            Error::failed(cause(error)).transient()
        }
        mysql_async::Error::Driver(mysql_async::DriverError::ConnectionClosed) => {
            Error::failed(cause(error)).transient()
        }
        other => Error::failed(cause(other)),
    }
}
