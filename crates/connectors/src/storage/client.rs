//! The client for a bucket's URL: set up from the environment, as each vendor's own tools are, and then from `options`.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use annals_core::config::{expand, timeout};
use annals_core::error::{Error, Result};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

/// The pauses before them add up to a few seconds.
const RETRIES: u8 = 6;
/// Long enough to fetch a whole export or backup.
const TIMEOUT: &str = "1h";

/// How to reach a bucket. Not `Debug`, because an option may be a key.
#[derive(Clone, Default)]
pub(crate) struct StorageOptions {
    /// object_store's own.
    options: BTreeMap<String, String>,
    timeout: Option<String>,
    retries: Option<u8>,
}

impl StorageOptions {
    pub(crate) fn new(options: &BTreeMap<String, String>, timeout: Option<&str>, retries: Option<u8>) -> Self {
        Self { options: options.clone(), timeout: timeout.map(Into::into), retries }
    }

    pub(crate) fn timeout(&self) -> Result<Duration> {
        timeout("timeout", self.timeout.as_deref(), TIMEOUT)
    }

    fn retry(&self) -> RetryConfig {
        RetryConfig { max_retries: self.retries.unwrap_or(RETRIES).into(), ..RetryConfig::default() }
    }

    /// Each under its key for one vendor, after the time-out.
    fn parsed<K: FromStr>(&self, of_client: fn(ClientConfigKey) -> K) -> Result<Vec<(K, String)>> {
        let parsed = |(name, value): (&String, &String)| {
            let key = name.to_lowercase().parse().map_err(|_| {
                Error::usage(format!("{name} is no option of such a bucket"))
                    .with_hint("use object_store's keys, such as endpoint, region, access_key_id and secret_access_key")
            })?;
            Ok((key, expand(value)?))
        };
        let timeout = (of_client(ClientConfigKey::Timeout), format!("{}ms", self.timeout()?.as_millis()));
        [Ok(timeout)].into_iter().chain(self.options.iter().map(parsed)).collect()
    }

    /// Also returns its region.
    pub(crate) fn s3(&self, bucket: &str) -> Result<(AmazonS3, String)> {
        let mut builder = AmazonS3Builder::from_env().with_url(bucket).with_retry(self.retry());
        for (key, value) in self.parsed(AmazonS3ConfigKey::Client)? {
            builder = builder.with_config(key, value);
        }
        let mut endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint].into_iter();
        if is_plain(endpoints.find_map(|key| builder.get_config_value(&key))) {
            builder = builder.with_allow_http(true);
        }
        let mut regions = [AmazonS3ConfigKey::Region, AmazonS3ConfigKey::DefaultRegion].into_iter();
        let region = regions.find_map(|key| builder.get_config_value(&key)).unwrap_or_else(|| "us-east-1".into());
        Ok((builder.build().map_err(unusable)?, region))
    }

    fn azure(&self, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
        let mut builder = MicrosoftAzureBuilder::from_env().with_url(bucket).with_retry(self.retry());
        for (key, value) in self.parsed(AzureConfigKey::Client)? {
            builder = builder.with_config(key, value);
        }
        if is_plain(builder.get_config_value(&AzureConfigKey::Endpoint)) {
            builder = builder.with_allow_http(true);
        }
        Ok(Arc::new(builder.build().map_err(unusable)?))
    }

    fn google(&self, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
        let builder = GoogleCloudStorageBuilder::from_env().with_url(bucket).with_retry(self.retry());
        let options = self.parsed(GoogleConfigKey::Client)?.into_iter();
        Ok(Arc::new(options.fold(builder, |it, (key, value)| it.with_config(key, value)).build().map_err(unusable)?))
    }
}

/// Whoever names an endpoint with `http://` means it.
fn is_plain(endpoint: Option<String>) -> bool {
    endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"))
}

fn unusable(error: object_store::Error) -> Error {
    Error::usage(format!("the bucket's settings cannot be used: {}", super::without_secrets(&error.to_string())))
        .with_hint("set the vendor's usual variables, or options in the config")
}

/// Also returns the path within the bucket. That is plain text, as the vendors' own tools take it.
pub(super) fn connect<'a>(url: &'a str, options: &StorageOptions) -> Result<(Arc<dyn ObjectStore>, &'a str)> {
    let hint = "write it as s3://bucket/path, gs://bucket/path or az://container/path. Keys go under options, or in \
                the environment";
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let rest = rest.strip_prefix("//").unwrap_or_default();
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (scheme, is_signed) = (scheme.to_lowercase(), path.contains('?') && path.contains("sig="));
    let bucket = format!("{scheme}://{authority}");
    // The message does not quote it, since it may hold a key.
    if authority.is_empty() || authority.contains([':', '?']) || is_signed {
        return Err(Error::usage(format!("a URL that starts with {scheme}: cannot be read")).with_hint(hint));
    }
    let store = match scheme.as_str() {
        "s3" | "s3a" => Arc::new(options.s3(&bucket)?.0),
        "gs" => options.google(&bucket)?,
        "az" | "abfs" | "abfss" => options.azure(&bucket)?,
        _ => {
            return Err(
                Error::usage(format!("annals keeps no files at a URL that starts with {scheme}:")).with_hint(hint)
            );
        }
    };
    Ok((store, path))
}
