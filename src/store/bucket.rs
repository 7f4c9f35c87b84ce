//! Prefixes on S3: their URLs, their clients, and reading what others have put there.
//!
//! Credentials, region and endpoint come from the environment.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use object_store::aws::{
    AmazonS3, AmazonS3Builder,
    AmazonS3ConfigKey::{self, Client},
};
use object_store::path::Path as Key;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Handle;

use crate::{Error, Result};

/// A bucket that does not answer must not hold up other prefixes, or a shutdown.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct S3Prefix {
    bucket: String,
    pub key: Key,
}

impl S3Prefix {
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = |why: &str| Error::Input(format!("{text} is not a folder or an s3://BUCKET/PREFIX: {why}"));
        let rest = text.strip_prefix("s3://").ok_or_else(|| wrong("no other scheme is known"))?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() {
            return Err(wrong("it names no bucket"));
        }
        // A key has no `..` parts, so it can be compared, and copied to a folder, as it stands.
        Ok(Self { bucket: bucket.into(), key: Key::parse(key).map_err(|error| wrong(&error.to_string()))? })
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.bucket == other.bucket && other.key.prefix_matches(&self.key)
    }

    /// What stands before a key in its URL.
    pub fn bucket_url(&self) -> String {
        format!("s3://{}", self.bucket)
    }

    /// A client of the whole bucket.
    pub(super) fn client(&self) -> Result<AmazonS3> {
        // By default a request is repeated for minutes, while all else waits behind it.
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 4, retry_timeout: Duration::from_secs(10) };
        let builder = AmazonS3Builder::from_env().with_bucket_name(&self.bucket).with_retry(retry);
        // The client would refuse each request, and not say why.
        let setting = |key| builder.get_config_value(&key);
        let endpoint = setting(AmazonS3ConfigKey::S3Endpoint).or(setting(AmazonS3ConfigKey::Endpoint));
        if endpoint.is_some_and(|url| url.starts_with("http://"))
            && setting(Client(ClientConfigKey::AllowHttp)).as_deref() == Some("false")
        {
            return Err(Error::Input(format!(
                "the endpoint of {self} has no TLS; use https://, or set AWS_ALLOW_HTTP=true"
            )));
        }
        // A large object takes as long as its reader does, so it is silence that ends a request.
        let builder = builder.with_config(Client(ClientConfigKey::Timeout), "1day");
        let built = builder.with_config(Client(ClientConfigKey::ReadTimeout), "30s").build();
        built.map_err(|error| Error::Input(format!("cannot use {self}: {error}; check the AWS_* settings")))
    }

    pub fn connect(&self, runtime: &Handle) -> Result<Bucket> {
        Ok(Bucket { prefix: self.clone(), store: self.client()?, runtime: runtime.clone() })
    }

    fn fault(&self, error: object_store::Error) -> Error {
        use object_store::Error::{Generic, NotFound};
        match error {
            Generic { .. } => Error::Unavailable(format!("cannot read {self}: {error}")),
            NotFound { .. } => Error::Input(format!("there is nothing at {self}")),
            _ => Error::Input(format!("cannot read {self}: {error}")),
        }
    }
}

impl fmt::Display for S3Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.bucket_url(), self.key)
    }
}

pub struct Object {
    pub key: String,
    /// The key without the prefix.
    pub relative: String,
    pub size: u64,
    /// Changes when the object does.
    pub mark: String,
}

/// What is under a prefix, for reading.
pub struct Bucket {
    pub prefix: S3Prefix,
    store: AmazonS3,
    runtime: Handle,
}

impl Bucket {
    /// Waits for an answer, but not for long.
    pub fn wait_for<T>(&self, asking: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = self.runtime.block_on(async { tokio::time::timeout(LONGEST_WAIT, asking).await });
        answer.map_err(|_| Error::Unavailable(format!("S3 gave no answer in {LONGEST_WAIT:?}")))?
    }

    /// Every object under the prefix.
    pub async fn objects(&self) -> Result<Vec<Object>> {
        let listing = self.store.list(Some(&self.prefix.key)).map_ok(|object| Object {
            relative: Key::from_iter(object.location.prefix_match(&self.prefix.key).into_iter().flatten()).into(),
            key: object.location.to_string(),
            size: object.size,
            mark: format!("{:?} {}", object.e_tag, object.last_modified),
        });
        listing.try_collect().await.map_err(|error| self.prefix.fault(error))
    }

    /// An object's bytes, as they come.
    pub async fn read(&self, key: &str) -> Result<impl Stream<Item = Result<Bytes>> + Unpin + use<>> {
        let (key, prefix) = (Key::parse(key).map_err(|error| self.prefix.fault(error.into()))?, self.prefix.clone());
        let object = self.store.get(&key).await.map_err(|error| prefix.fault(error))?;
        Ok(object.into_stream().map_err(move |error| prefix.fault(error)))
    }
}
