//! A client of Iceberg's REST catalog, for the few calls that keeping a table takes.

use std::cell::OnceCell;
use std::path::Path;

use annals_core::config::{CatalogConfig, expand};
use annals_core::error::{Error, Result};
use annals_core::retry::with_retries;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use itertools::Itertools;
use object_store::ClientOptions;
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::storage::{Storage, StorageOptions, without_secrets};

const RETRIES: u8 = 3;
const DEFAULT_SCOPE: &str = "catalog";
/// Stands between a namespace's levels in a path.
const LEVELS: &str = "\u{1f}";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Not `Debug`, because it has a token.
pub(crate) struct Catalog {
    /// With the environment's values filled in.
    settings: CatalogConfig,
    /// The sink's own, whose calls this one shares its waiting with.
    storage: Storage,
    options: StorageOptions,
    client: HttpClient,
    /// Whose keys sign each request, and its region.
    signer: Option<(AmazonS3, String)>,
    token: OnceCell<Option<String>>,
    /// The URL up to `/namespaces`.
    base: OnceCell<String>,
}

struct Answer {
    status: StatusCode,
    body: Value,
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Catalog {
    /// Nothing is connected to yet.
    pub(crate) fn new(given: &CatalogConfig, storage: &Storage, options: StorageOptions) -> Result<Self> {
        let mut settings = given.clone();
        let CatalogConfig { url, namespace, warehouse, prefix, token, credential, scope, token_url, .. } =
            &mut settings;
        let optional = [warehouse, prefix, token, credential, scope, token_url].into_iter().flatten();
        for text in [url, namespace].into_iter().chain(optional) {
            *text = expand(text.trim())?;
        }
        settings.url = settings.url.trim_end_matches('/').trim_end_matches("/v1").into();
        let is_plain_url = |url: url::Url| {
            matches!(url.scheme(), "http" | "https") && url.password().is_none() && url.query().is_none()
        };
        if ![&settings.url].into_iter().chain(&settings.token_url).all(|url| url.parse().is_ok_and(is_plain_url)) {
            return Err(Error::usage("the catalog's url cannot be read")
                .with_hint("write it as https://host/path. A secret goes in token or credential"));
        }
        let client = ClientOptions::new().with_timeout(options.timeout()?).with_allow_http(true);
        let client = ReqwestConnector::default().connect(&client).map_err(|error| Error::failed(error.to_string()))?;
        let signer =
            settings.sigv4.as_ref().map(|_| options.s3(&storage.address().split('/').take(3).join("/"))).transpose()?;
        Ok(Self {
            settings,
            storage: storage.clone(),
            options,
            client,
            signer,
            token: OnceCell::new(),
            base: OnceCell::new(),
        })
    }

    /// The folder in which the catalog has put a table.
    pub(super) fn storage_at(&self, location: &str) -> Result<Storage> {
        Storage::open(Path::new(location.strip_prefix("file://").unwrap_or(location)), &self.options)
    }

    /// A table's metadata, or `None` if there is no such table.
    pub(super) fn load(&self, table: &str) -> Result<Option<Value>> {
        match self.call(Method::GET, &self.table_url(table)?, None)? {
            Answer { status: StatusCode::NOT_FOUND, .. } => Ok(None),
            answer => Ok(Some(self.require_success(answer)?["metadata"].take())),
        }
    }

    /// The folder of a table that it has.
    pub(crate) fn folder_of(&self, table: &str) -> Result<Option<Storage>> {
        let metadata = self.load(table)?.unwrap_or_default();
        metadata["location"].as_str().map(|location| self.storage_at(location)).transpose()
    }

    /// Its files stay. One that is gone already is no fault.
    pub(crate) fn drop_table(&self, table: &str) -> Result<()> {
        match self.call(Method::DELETE, &self.table_url(table)?, None)? {
            Answer { status: StatusCode::NOT_FOUND, .. } => Ok(()),
            answer => self.require_success(answer).map(drop),
        }
    }

    /// Makes the namespace too, if it is missing. Returns the table's metadata.
    pub(super) fn create(&self, table: &str, request: Value) -> Result<Value> {
        if self.call(Method::GET, &self.namespace_url()?, None)?.status == StatusCode::NOT_FOUND {
            let namespace = json!({"namespace": self.settings.namespace.split('.').collect_vec(), "properties": {}});
            self.post(&format!("{}/namespaces", self.base()?), &namespace)?;
        }
        self.post(&format!("{}/tables", self.namespace_url()?), &request)?;
        self.load(table)?.ok_or_else(|| Error::failed("the catalog has lost the table that it just made"))
    }

    /// Returns false if another writer has come first.
    pub(super) fn commit(&self, table: &str, request: &Value) -> Result<bool> {
        self.post(&self.table_url(table)?, request)
    }

    /// Returns false for a conflict. So a repeat does no harm, where an answer was lost.
    fn post(&self, url: &str, body: &Value) -> Result<bool> {
        match self.call(Method::POST, url, Some(body))? {
            Answer { status: StatusCode::CONFLICT, .. } => Ok(false),
            answer => self.require_success(answer).map(|_| true),
        }
    }

    fn namespace_url(&self) -> Result<String> {
        Ok(format!("{}/namespaces/{}", self.base()?, encoded(&self.settings.namespace.replace('.', LEVELS))))
    }

    fn table_url(&self, table: &str) -> Result<String> {
        Ok(format!("{}/tables/{}", self.namespace_url()?, encoded(table)))
    }

    fn base(&self) -> Result<&str> {
        if let Some(base) = self.base.get() {
            return Ok(base);
        }
        let CatalogConfig { url, warehouse, prefix, .. } = &self.settings;
        let query = warehouse.iter().map(|warehouse| format!("?warehouse={}", encoded(warehouse))).join("");
        let config = self.require_success(self.call(Method::GET, &format!("{url}/v1/config{query}"), None)?)?;
        let prefix =
            config["overrides"]["prefix"].as_str().or(prefix.as_deref()).or(config["defaults"]["prefix"].as_str());
        Ok(self.base.get_or_init(|| [url, "v1"].into_iter().chain(prefix.filter(|it| !it.is_empty())).join("/")))
    }

    fn token(&self) -> Result<Option<&str>> {
        if let Some(token) = self.token.get() {
            return Ok(token.as_deref());
        }
        let CatalogConfig { url, token, credential, scope, token_url, .. } = &self.settings;
        let Some(credential) = credential else { return Ok(token.as_deref()) };
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let scope = scope.as_deref().unwrap_or(DEFAULT_SCOPE);
        let form =
            [("grant_type", "client_credentials"), ("client_id", id), ("client_secret", secret), ("scope", scope)];
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let url = token_url.clone().unwrap_or_else(|| format!("{url}/v1/oauth/tokens"));
        let request =
            || Request::post(&url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.clone().into());
        let answer = self.require_success(with_retries(RETRIES, || self.send(request()))?)?;
        Ok(self.token.get_or_init(|| answer["access_token"].as_str().map(Into::into)).as_deref())
    }

    fn call(&self, method: Method, url: &str, body: Option<&Value>) -> Result<Answer> {
        let token = self.token()?;
        with_retries(RETRIES, || {
            let mut request = Request::builder().method(&method).uri(url).header(CONTENT_TYPE, "application/json");
            if let Some(token) = token {
                request = request.header(AUTHORIZATION, format!("Bearer {token}"));
            }
            self.send(request.body(body.map(Value::to_string).unwrap_or_default().into()))
        })
    }

    /// An answer that says that the catalog is busy or broken is a transient fault.
    fn send(&self, request: http::Result<HttpRequest>) -> Result<Answer> {
        let mut request =
            request.map_err(|error| Error::usage(format!("the catalog's settings cannot be used: {error}")))?;
        let unreachable = |error: &dyn std::error::Error| {
            let causes =
                std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).dedup().join(": ");
            self.fault(&format!("cannot be reached: {causes}")).transient()
        };
        let answer = self.storage.wait(async {
            if let Some(((bucket, region), service)) = self.signer.as_ref().zip(self.settings.sigv4.as_ref()) {
                let keys = bucket.credentials().get_credential().await.map_err(|error| unreachable(&error))?;
                AwsAuthorizer::new(&keys, service, region)
                    .try_authorize(&mut request, None)
                    .map_err(|error| unreachable(&error))?;
            }
            let response = self.client.execute(request).await.map_err(|error| unreachable(&error))?;
            let status = response.status();
            let bytes = response.into_body().bytes().await.map_err(|error| unreachable(&error))?;
            Ok::<_, Error>(Answer { status, body: serde_json::from_slice(&bytes).unwrap_or_default() })
        })?;
        match answer.status.is_server_error() || answer.status == StatusCode::TOO_MANY_REQUESTS {
            true => Err(self.refusal(&answer).transient()),
            false => Ok(answer),
        }
    }

    fn require_success(&self, answer: Answer) -> Result<Value> {
        if answer.status.is_success() { Ok(answer.body) } else { Err(self.refusal(&answer)) }
    }

    fn refusal(&self, Answer { status, body }: &Answer) -> Error {
        let said = [&body["error"]["message"], &body["error_description"], &body["message"]]
            .into_iter()
            .find_map(Value::as_str);
        let error =
            self.fault(&format!("answers {status}{}", said.map(|said| format!(": {said}")).unwrap_or_default()));
        match *status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                error.with_hint("set or check the catalog's token, credential or sigv4")
            }
            _ => error,
        }
    }

    fn fault(&self, what: &str) -> Error {
        let CatalogConfig { url, token, credential, .. } = &self.settings;
        let secrets = [
            token.as_deref(),
            credential.as_deref().and_then(|it| it.rsplit(':').next()),
            self.token.get().and_then(Option::as_deref),
        ];
        let what = secrets
            .into_iter()
            .flatten()
            .filter(|it| !it.is_empty())
            .fold(without_secrets(what), |said, secret| said.replace(secret, "..."));
        Error::failed(format!("the catalog {url} {what}"))
            .with_hint("check its url, and whether it needs a warehouse or a prefix")
    }
}
