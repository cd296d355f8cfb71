//! A folder in object storage or on a local disk, through `object_store`. Its calls block.

mod client;
pub(crate) mod tag;
pub mod transfer;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use annals_core::error::{Error, OrFail, Result};
use annals_core::fs::location;
use annals_core::fs::permissions::Readers;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion, WriteMultipart};
use regex::Regex;
use tokio::runtime::Runtime;

pub(crate) use self::client::StorageOptions;

/// How many small requests are under way at once.
const AT_ONCE: usize = 8;
/// A larger file is sent in parts of at least this size.
const PART_BYTES: u64 = 16 << 20;
/// S3 takes 10,000.
const MOST_PARTS: u64 = 9000;

#[derive(Clone)]
pub(crate) struct Storage {
    store: Arc<dyn ObjectStore>,
    runtime: Arc<Runtime>,
    prefix: Key,
    /// Its URL or its absolute path, with no slash at the end.
    address: String,
}

/// A file in a folder, or in a folder within that.
#[derive(Clone)]
pub(crate) struct Object {
    /// Its path from the folder.
    pub(crate) name: String,
    pub(crate) meta: ObjectMeta,
}

impl Storage {
    /// Nothing is connected to yet.
    pub(crate) fn open(folder: &Path, options: &StorageOptions) -> Result<Self> {
        let (store, prefix, address): (Arc<dyn ObjectStore>, _, _) = match location::url(folder) {
            Some(url) => {
                let (store, prefix) = client::connect(url, options)?;
                (store, prefix.to_owned(), url.trim_end_matches('/').to_owned())
            }
            None => {
                let path = annals_core::sql::absolute(&resolved(folder))?;
                (Arc::new(LocalFileSystem::new().with_fsync(true)), path.clone(), path)
            }
        };
        let prefix = Key::parse(prefix).map_err(|error| Error::usage(format!("{address} cannot be used: {error}")))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self { store, runtime: Arc::new(runtime.or_fail("cannot start a client")?), prefix, address })
    }

    /// One of its folders.
    pub(crate) fn folder(&self, name: &str) -> Result<Self> {
        Ok(Self { prefix: self.key(name)?, address: self.address_of(name), ..self.clone() })
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    fn address_of(&self, name: &str) -> String {
        format!("{}/{name}", self.address)
    }

    /// `None` for a bucket.
    fn on_disk(&self) -> Option<&Path> {
        let path = Path::new(&self.address);
        location::url(path).is_none().then_some(path)
    }

    /// The address with a scheme.
    pub(crate) fn url(&self) -> String {
        format!("{}{}", if self.on_disk().is_some() { "file://" } else { "" }, self.address)
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    fn key(&self, name: &str) -> Result<Key> {
        let key = Key::parse(format!("{}/{name}", self.prefix));
        key.map_err(|error| Error::usage(format!("{} cannot be used: {error}", self.address_of(name))))
    }

    /// Every file in it, however deep.
    pub(crate) fn list(&self) -> Result<Vec<Object>> {
        let listed: Result<Vec<_>, _> = self.wait(self.store.list(Some(&self.prefix)).try_collect());
        Ok(self.named(listed.map_err(|error| failure("list", &self.address, &error))?))
    }

    /// Its own files, and the names of its folders.
    pub(crate) fn list_entries(&self) -> Result<(Vec<Object>, Vec<String>)> {
        let listed = self.wait(self.store.list_with_delimiter(Some(&self.prefix)));
        let listed = listed.map_err(|error| failure("list", &self.address, &error))?;
        let folders = listed.common_prefixes.iter().filter_map(|folder| Some(folder.filename()?.to_owned())).collect();
        Ok((self.named(listed.objects), folders))
    }

    fn named(&self, listed: Vec<ObjectMeta>) -> Vec<Object> {
        let object = |meta: ObjectMeta| {
            let name = meta.location.prefix_match(&self.prefix)?.map(|part| part.as_ref().to_owned()).join("/");
            (!name.is_empty()).then_some(Object { name, meta })
        };
        listed.into_iter().filter_map(object).collect()
    }

    /// `None` if there is no such file.
    pub(crate) fn head(&self, name: &str) -> Result<Option<Object>> {
        match self.wait(self.store.head(&self.key(name)?)) {
            Ok(meta) => Ok(Some(Object { name: name.into(), meta })),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(failure("read", &self.address_of(name), &error)),
        }
    }

    /// A file's bytes and its version, or `None` if there is no such file.
    pub(crate) fn find(&self, name: &str) -> Result<Option<(Bytes, UpdateVersion)>> {
        let key = self.key(name)?;
        let found = self.wait(async {
            let got = self.store.get(&key).await?;
            let version = UpdateVersion { e_tag: got.meta.e_tag.clone(), version: got.meta.version.clone() };
            Ok((got.bytes().await?, version))
        });
        match found {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(Some).map_err(|error| failure("read", &self.address_of(name), &error)),
        }
    }

    /// A file that was listed. If it has gone since, another look may find the folder in order.
    pub(crate) fn read(&self, name: &str) -> Result<Bytes> {
        let gone = || Error::failed(format!("{} is missing", self.address_of(name))).transient();
        Ok(self.find(name)?.ok_or_else(gone)?.0)
    }

    /// Fails if the object is no longer the one that was listed.
    pub(crate) fn download(&self, object: &Object, to: &mut dyn Write) -> Result<()> {
        let failed = |error| failure("read", &self.address_of(&object.name), &error);
        let options = GetOptions { if_match: object.meta.e_tag.clone(), ..GetOptions::default() };
        self.wait(async {
            let mut chunks = self.store.get_opts(&object.meta.location, options).await.map_err(failed)?.into_stream();
            while let Some(chunk) = chunks.try_next().await.map_err(failed)? {
                to.write_all(&chunk).or_fail("cannot write a temporary file (TMPDIR names the folder)")?;
            }
            Ok(())
        })
    }

    pub(crate) fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.write_all(vec![(name.into(), bytes)])
    }

    pub(crate) fn write_all(&self, files: Vec<(String, Vec<u8>)>) -> Result<()> {
        let put = async |(name, bytes): (String, Vec<u8>)| {
            let put = self.store.put(&self.key(&name)?, bytes.into()).await;
            put.map(drop).map_err(|error| failure("write", &self.address_of(&name), &error))
        };
        self.wait(stream::iter(files).map(put).buffer_unordered(AT_ONCE).try_collect())
    }

    /// Writes a file only if it is still at that version, or for `None` if there is none. Returns whether it did.
    pub(crate) fn write_if(&self, name: &str, bytes: Vec<u8>, version: Option<UpdateVersion>) -> Result<bool> {
        let mode = version.map_or(PutMode::Create, PutMode::Update);
        match self.wait(self.store.put_opts(&self.key(name)?, bytes.into(), mode.into())) {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(false),
            Err(error) => Err(failure("write", &self.address_of(name), &error)),
        }
    }

    /// Copies a local file of any size here.
    pub(crate) fn upload(&self, name: &str, path: &Path) -> Result<()> {
        let (key, reading) = (self.key(name)?, format!("cannot read {}", path.display()));
        let size = path.metadata().or_fail(&reading)?.len();
        if size <= PART_BYTES {
            return self.write(name, fs::read(path).or_fail(reading)?);
        }
        let (file, failed) =
            (File::open(path).or_fail(&reading)?, |error| failure("write", &self.address_of(name), &error));
        let part = PART_BYTES.max(size / MOST_PARTS);
        self.wait(async {
            let parts = self.store.put_multipart(&key).await.map_err(failed)?;
            let mut upload = WriteMultipart::new_with_chunk_size(parts, part as usize);
            for _ in 0..size.div_ceil(part) {
                let mut bytes = Vec::with_capacity(part as usize);
                let read = (&file).take(part).read_to_end(&mut bytes).or_fail(&reading);
                if let Err(error) = upload.wait_for_capacity(AT_ONCE / 2).await.map_err(failed).and(read) {
                    // The first failure is the one to tell.
                    let _ = upload.abort().await;
                    return Err(error);
                }
                upload.put(bytes.into());
            }
            upload.finish().await.map(drop).map_err(failed)
        })
    }

    /// One that is gone already is no fault.
    pub(crate) fn delete(&self, names: &[&str]) -> Result<()> {
        let keys: Vec<_> = names.iter().map(|name| self.key(name)).try_collect()?;
        let deleted: Vec<_> = self.wait(self.store.delete_stream(stream::iter(keys).map(Ok).boxed()).collect());
        let mut faults = deleted.into_iter().filter_map(Result::err);
        faults
            .find(|error| !matches!(error, object_store::Error::NotFound { .. }))
            .map_or(Ok(()), |error| Err(failure("delete in", &self.address, &error)))
    }

    /// For a folder whose files have all been deleted. In a bucket, it is gone with them.
    pub(crate) fn remove_empty_folders(&self) -> Result<()> {
        self.on_disk()
            .map_or(Ok(()), |folder| fs::remove_dir_all(folder).or_fail(format_args!("cannot remove {}", self.address)))
    }

    /// Makes a local folder that only `readers` can enter, waits until no other writer has it, and removes the half
    /// files that a killed one has left, which no listing shows. A bucket needs none of this.
    pub(crate) fn claim(&self, readers: Readers) -> Result<Option<File>> {
        let Some(folder) = self.on_disk() else { return Ok(None) };
        let doing = format!("cannot write in {}", folder.display());
        let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).or_fail(&doing)?;
        readers.confine(folder)?;
        if lock.lock().is_ok() {
            let halves = glob::glob(&format!("{}/**/*#[0-9]", glob::Pattern::escape(&self.address))).or_fail(&doing)?;
            halves.flatten().try_for_each(fs::remove_file).or_fail(&doing)?;
        }
        Ok(Some(lock))
    }
}

/// The path without links or `..`, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.file_name() {
        Some(name) => resolved(annals_core::fs::atomic::folder_of(path)).join(name),
        None => path.into(),
    })
}

fn failure(verb: &str, address: &str, error: &object_store::Error) -> Error {
    use object_store::Error::{Generic, PermissionDenied, Precondition, Unauthenticated};
    let failed = Error::failed(format!("cannot {verb} {address}: {}", without_secrets(&error.to_string())));
    match error {
        _ if location::url(Path::new(address)).is_none() => failed,
        PermissionDenied { .. } | Unauthenticated { .. } => {
            failed.with_hint("check the keys, and what they may do there")
        }
        Precondition { .. } => failed.with_hint("it changed while it was read. Load it again once it is complete"),
        // The client has tried again already.
        Generic { .. } => {
            failed.with_hint("check the bucket's name, region and endpoint, and the keys").transient().out_of_retries()
        }
        _ => failed,
    }
}

/// S3 quotes a request whose signature it refuses, session token and all. Azure's URLs may hold a signature.
pub(crate) fn without_secrets(message: &str) -> String {
    static SECRET: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"(?s)<(AWSAccessKeyId|StringToSign|CanonicalRequest|Token-0)>.*|\bsig=[^&\s]+"));
    SECRET.as_ref().map_or_else(|_| String::new(), |secret| secret.replace_all(message, "...").into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_quotes_no_token() {
        let said = "GET https://a/b?sv=1&sig=SECRET&se=2: <Code>Bad</Code><StringToSign>x\ntoken:SECRET</StringToSign>";
        assert_eq!(super::without_secrets(said), "GET https://a/b?sv=1&...&se=2: <Code>Bad</Code>...");
    }
}
