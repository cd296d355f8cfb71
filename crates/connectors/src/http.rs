//! A server that speaks JSON over HTTP. Its url has what a database's has: the user, the password and the files of TLS.

use std::io;
use std::path::Path;
use std::time::Duration;

use annals_core::error::{Error, OrFail, Result};
use annals_core::retry::with_retries;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use reqwest::{Certificate, Client, ClientBuilder, Identity, Method, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use url::{Position, Url};

use crate::section::{CONNECT_TIMEOUT, RETRIES};
use crate::sql::database_url::has_stray_at_sign;

pub(crate) const JSON: &str = "application/json";
/// How often to ask again while a server says that it is busy. The pauses add up to half a minute.
pub(crate) const BUSY_RETRIES: u8 = 7;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Text as one segment of a path, or as a parameter's value.
pub(crate) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Not `Debug`, because of the password.
pub(crate) struct Service {
    /// What a message calls it.
    name: &'static str,
    /// Its url, with only the parts that say where it is, and no slash at the end.
    base: String,
    authorization: Option<String>,
    /// A server may quote what it was sent.
    secrets: Vec<String>,
    client: Client,
    runtime: Runtime,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) body: Bytes,
}

impl Answer {
    /// Null if it is no JSON.
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

impl Service {
    /// Nothing is connected to yet. The files that the url names are relative to `folder`.
    pub(crate) fn new(name: &'static str, url: &str, folder: &Path, timeout: Duration) -> Result<Self> {
        let is_usable = |it: &Url| matches!(it.scheme(), "http" | "https") && !has_stray_at_sign(url);
        let url = Url::parse(url).ok().filter(is_usable).ok_or_else(|| {
            Error::usage(format!("the url of {name} cannot be read")).with_hint(
                "write it as scheme://user:password@host:port, with %40 for an @ in the password, %23 for # and %2F for /",
            )
        })?;
        // A redirect would take the credentials elsewhere, or make a GET of a POST.
        let client = Client::builder().redirect(redirect::Policy::none()).user_agent("annals");
        let client = client.timeout(timeout).connect_timeout(timeout.min(CONNECT_TIMEOUT));
        let client = with_tls(client, &url, folder).and_then(|client| client.build().or_fail("cannot set up TLS"));
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
        let service = Self {
            name,
            base: format!(
                "{}://{}",
                url.scheme(),
                url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/')
            ),
            authorization: None,
            secrets: vec![password.clone()],
            client: client.map_err(|error| error.about(name))?,
            runtime: Builder::new_current_thread().enable_all().build().or_fail("cannot start the HTTP client")?,
        };
        Ok(match user.is_empty() && password.is_empty() {
            true => service,
            false => service.authorized("Basic", &BASE64_STANDARD.encode(format!("{user}:{password}"))),
        })
    }

    /// The same, with these credentials in each request.
    pub(crate) fn authorized(mut self, scheme: &str, credentials: &str) -> Self {
        self.secrets.insert(0, credentials.into());
        Self { authorization: Some(format!("{scheme} {credentials}")), ..self }
    }

    pub(crate) fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Answer> {
        self.send(method, path, JSON, body.map(Value::to_string).unwrap_or_default().into())
    }

    /// The same for a call that must succeed.
    pub(crate) fn ask<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<&Value>) -> Result<T> {
        self.parsed(&self.call(method, path, body)?)
    }

    /// It tries again while the server is away, broken or busy, so the request must bear repeating.
    pub(crate) fn send(&self, method: Method, path: &str, content_type: &str, body: Bytes) -> Result<Answer> {
        let attempt = || match self.exchange(method.clone(), path, content_type, body.clone())? {
            answer if answer.status.is_server_error() => Err(self.refusal(&answer).transient()),
            answer => Ok(answer),
        };
        with_retries(BUSY_RETRIES, || match with_retries(RETRIES, attempt)? {
            answer if answer.status == StatusCode::TOO_MANY_REQUESTS => Err(self.refusal(&answer).transient()),
            answer => Ok(answer),
        })
    }

    fn exchange(&self, method: Method, path: &str, content_type: &str, body: Bytes) -> Result<Answer> {
        tracing::trace!(%method, path, bytes = body.len(), "to {}", self.name);
        let mut request = self.client.request(method, format!("{}/{path}", self.base)).header(ACCEPT, JSON);
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, content_type).body(body);
        }
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let answer = self.runtime.block_on(async {
            let response = request.send().await?;
            Ok(Answer { status: response.status(), body: response.bytes().await? })
        });
        answer.map_err(|error| self.unreachable(error))
    }

    /// The body of a success.
    pub(crate) fn parsed<T: DeserializeOwned>(&self, answer: &Answer) -> Result<T> {
        if !answer.status.is_success() {
            return Err(self.refusal(answer));
        }
        serde_json::from_slice(&answer.body).map_err(|_| {
            self.fault("does not answer as its API says").with_hint("check that its url names such a server")
        })
    }

    /// The error for an answer that is no success.
    pub(crate) fn refusal(&self, answer: &Answer) -> Error {
        let body = answer.json();
        let said = [&body["error"]["reason"], &body["error"], &body["message"]].into_iter().find_map(Value::as_str);
        let error =
            self.fault(&format!("answers {}{}", answer.status, said.map(|it| format!(": {it}")).unwrap_or_default()));
        match answer.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                error.with_hint("check its credentials, and their rights")
            }
            _ => error,
        }
    }

    pub(crate) fn fault(&self, what: &str) -> Error {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        let what = secrets.fold(what.to_owned(), |said, secret| said.replace(secret, "..."));
        Error::failed(format!("{} at {} {what}", self.name, self.base))
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
            // An I/O error's source is not what it wraps, but that one's source.
            let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
            wrapped.map(|wrapped| wrapped as _).or_else(|| error.source())
        });
        let fault =
            self.fault(&format!("cannot be reached: {}", causes.clone().map(ToString::to_string).dedup().join(": ")));
        // That is how a handshake fails, which waiting will not mend.
        match causes
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|it| it.kind() == io::ErrorKind::InvalidData)
        {
            true => fault.with_hint(
                "check that it speaks TLS. If its authority is a private one, add ?sslrootcert=ca.pem to its url",
            ),
            false if error.is_builder() => fault.with_hint("check its url and its credentials"),
            false => fault.with_hint("check its url, and that the server is there").transient(),
        }
    }
}

/// The parameters are named as those of a Postgres url are.
fn with_tls(mut client: ClientBuilder, url: &Url, folder: &Path) -> Result<ClientBuilder> {
    let mut identity = Vec::new();
    for (parameter, file) in url.query_pairs() {
        if url.scheme() != "https" || !["sslrootcert", "sslcert", "sslkey"].contains(&&*parameter) {
            return Err(Error::usage("its url has a parameter that does not apply")
                .with_hint("it takes sslrootcert, sslcert and sslkey, and only with https"));
        }
        let unusable = |why: String| Error::usage(format!("cannot read {parameter}, {file}: {why}"));
        let pem = std::fs::read(folder.join(&*file)).map_err(|error| unusable(error.to_string()))?;
        if parameter == "sslrootcert" {
            let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            client = client.tls_certs_only(roots.ok_or_else(|| unusable("it has no certificate in PEM".into()))?);
        } else {
            identity.extend(pem.into_iter().chain([b'\n']));
        }
    }
    if !identity.is_empty() {
        client = client.identity(Identity::from_pem(&identity).map_err(|_| {
            Error::usage("sslcert and sslkey are not a certificate and its key")
                .with_hint("give both in PEM, with no passphrase")
        })?);
    }
    // Loading the machine's authorities takes longer than a small delivery does.
    Ok(if url.scheme() == "https" { client } else { client.tls_certs_only([]) })
}
