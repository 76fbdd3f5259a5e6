//! Loads the admin token and the master keys, or generates them in files that only their owner can
//! read.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hooks_dispatch::{Builder, Dispatcher, Error, KeyError, MasterKey};
use hooks_server::AdminToken;
use tempfile::{NamedTempFile, TempPath};

use super::role::NodeRole;
use crate::options::{GeneratedCredential, StoreLocation, check_secret, read_secret};

/// Secrets are taken as text and parsed later, since clap's errors quote the value.
#[derive(clap::Args)]
#[command(next_help_heading = "Credentials (other users of the machine can see arguments)")]
pub(super) struct CredentialOptions {
    /// The admin token: 16 or more characters [default: on SQLite, generated in --secrets-dir]
    #[arg(long, env = "HOOKS_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,

    /// A file that holds the admin token
    #[arg(long, env = "HOOKS_TOKEN_FILE", value_name = "PATH", conflicts_with = "token")]
    token_file: Option<PathBuf>,

    /// The key that seals secrets, from `hooks keygen master` [default: on SQLite, generated in
    /// --secrets-dir]
    #[arg(long, env = "HOOKS_MASTER_KEY", hide_env_values = true, value_name = "KEY")]
    master_key: Option<String>,

    /// A file that holds the master key
    #[arg(long, env = "HOOKS_MASTER_KEY_FILE", value_name = "PATH", conflicts_with = "master_key")]
    master_key_file: Option<PathBuf>,

    /// A key that the store may still be sealed under; repeat it for more
    #[arg(
        long,
        env = "HOOKS_OLD_MASTER_KEY",
        hide_env_values = true,
        value_name = "KEY",
        value_delimiter = ','
    )]
    old_master_key: Vec<String>,

    /// A file that holds such a key; repeat it for more
    #[arg(long, env = "HOOKS_OLD_MASTER_KEY_FILE", value_name = "PATH", value_delimiter = ',')]
    old_master_key_file: Vec<PathBuf>,

    /// SQLite: an existing directory for the generated admin token and master key, so that a copy
    /// of the store's directory holds neither [default: the store's directory]
    #[arg(long, env = "HOOKS_SECRETS_DIR", value_name = "PATH")]
    secrets_dir: Option<PathBuf>,
}

pub(super) struct LoadedToken {
    pub(super) admin: AdminToken,
    /// The file from which a client can read the token.
    pub(super) file: Option<PathBuf>,
    /// Deletes a temporary token's file when dropped.
    _temporary: Option<TempPath>,
    /// A file that this process generated for the store. It is deleted unless the store opens, or
    /// a later start would mistake it for the store's token.
    new_file: Option<TempPath>,
}

impl LoadedToken {
    pub(super) fn keep_new_file(&mut self) {
        if let Some(path) = &mut self.new_file {
            path.disable_cleanup(true);
        }
    }
}

pub(super) struct MasterKeys {
    master: MasterKey,
    old: Vec<MasterKey>,
    /// The master key's file, if this process created it.
    new_file: Option<PathBuf>,
}

impl CredentialOptions {
    /// Checks `--secrets-dir` before any credential is generated in it. A credential that is still
    /// beside the store is an error: a new one must not silently replace it.
    pub(super) fn check_secrets_directory(
        &self,
        location: &StoreLocation,
        role: NodeRole,
    ) -> Result<()> {
        let (Some(directory), StoreLocation::File(store)) = (&self.secrets_dir, location) else {
            return Ok(());
        };
        let mut generated = Vec::new();
        if self.master_key.is_none() && self.master_key_file.is_none() {
            generated.push(GeneratedCredential::MasterKey);
        }
        if self.token.is_none() && self.token_file.is_none() && role != NodeRole::Worker {
            generated.push(GeneratedCredential::AdminToken);
        }
        ensure!(
            generated.is_empty() || directory.is_dir(),
            "--secrets-dir {} is not a directory: create it, or in a container mount a volume for \
             the master key (`-v hooks-secrets:/secrets`), or give the master key and admin token",
            directory.display()
        );
        let mut misplaced_paths = Vec::new();
        for credential in generated {
            let beside_store = std::path::absolute(credential.get_path(store, None))?;
            if beside_store.exists()
                && beside_store.with_file_name("").canonicalize()? != directory.canonicalize()?
            {
                let destination = credential.get_path(store, Some(directory));
                ensure!(
                    !destination.exists(),
                    "both {} and {} exist: delete the one that is not in use",
                    beside_store.display(),
                    destination.display()
                );
                misplaced_paths.push(beside_store.display().to_string());
            }
        }
        ensure!(
            misplaced_paths.is_empty(),
            "the store's directory still holds credentials that belong in --secrets-dir: \
             run `mv {} {}`",
            misplaced_paths.join(" "),
            directory.display()
        );
        Ok(())
    }

    pub(super) fn load_token(
        &self,
        location: &StoreLocation,
        role: NodeRole,
    ) -> Result<LoadedToken> {
        let parse_token = |text: &str| {
            Ok(LoadedToken { admin: text.parse()?, file: None, _temporary: None, new_file: None })
        };
        let mut new_file = None;
        let (file, temporary) = match (&self.token, &self.token_file, location) {
            (Some(text), ..) => return parse_token(check_secret("--token or HOOKS_TOKEN", text)?),
            (_, Some(path), _) => (path.clone(), None),
            // A worker has no route that requires a token.
            _ if role == NodeRole::Worker => return parse_token(&AdminToken::generate()),
            (.., StoreLocation::File(store)) => {
                let path =
                    GeneratedCredential::AdminToken.get_path(store, self.secrets_dir.as_deref());
                if create_if_absent(&path, &AdminToken::generate())? {
                    new_file = Some(TempPath::try_from_path(&path)?);
                }
                (path, None)
            }
            (.., StoreLocation::Memory) => {
                let file = create_secret_file(&std::env::temp_dir(), &AdminToken::generate())?;
                (file.path().to_owned(), Some(file.into_temp_path()))
            }
            (.., StoreLocation::Postgres(_)) => {
                bail!("on Postgres, set HOOKS_TOKEN or --token-file; `hooks keygen` makes a token")
            }
        };
        Ok(LoadedToken {
            admin: parse_file(&file)?,
            file: Some(file),
            _temporary: temporary,
            new_file,
        })
    }

    pub(super) fn load_keys(&self, location: &StoreLocation) -> Result<MasterKeys> {
        let from_arguments = self
            .old_master_key
            .iter()
            .map(|text| parse_key("--old-master-key or HOOKS_OLD_MASTER_KEY", text));
        let from_files = self.old_master_key_file.iter().map(|path| parse_file(path));
        let old = from_arguments.chain(from_files).collect::<Result<_>>()?;
        let mut new_file = None;
        let master = match (
            &self.master_key,
            &self.master_key_file,
            self.get_generated_key_path(location),
        ) {
            (Some(text), ..) => parse_key("--master-key or HOOKS_MASTER_KEY", text)?,
            (_, Some(path), _) => parse_file(path)?,
            (.., Some(path)) => {
                if create_if_absent(&path, &MasterKey::generate().expose())? {
                    new_file = Some(path.clone());
                }
                parse_file(&path)?
            }
            _ if matches!(location, StoreLocation::Memory) => MasterKey::generate(),
            _ => bail!(
                "on Postgres, set HOOKS_MASTER_KEY or --master-key-file, the same on every node; \
                 `hooks keygen master` makes a key"
            ),
        };
        Ok(MasterKeys { master, old, new_file })
    }

    /// Returns the path of the generated master key, or `None` if the key is not generated in a
    /// file.
    pub(super) fn get_generated_key_path(&self, location: &StoreLocation) -> Option<PathBuf> {
        match (&self.master_key, &self.master_key_file, location) {
            (None, None, StoreLocation::File(store)) => {
                Some(GeneratedCredential::MasterKey.get_path(store, self.secrets_dir.as_deref()))
            }
            _ => None,
        }
    }

    pub(super) fn has_old_keys(&self) -> bool {
        !(self.old_master_key.is_empty() && self.old_master_key_file.is_empty())
    }
}

impl MasterKeys {
    pub(super) async fn build_dispatcher(self, builder: Builder) -> Result<Dispatcher> {
        let builder = self.old.into_iter().fold(builder, Builder::old_master_key);
        match (builder.master_key(self.master).build().await, self.new_file) {
            (Err(Error::Key(KeyError::Wrong)), Some(path)) => {
                // If it remained, the new file would be mistaken for the store's key.
                fs::remove_file(&path)?;
                bail!("the store is sealed: restore {}, or give --master-key-file", path.display())
            }
            (Err(Error::Key(KeyError::Wrong)), None) => {
                bail!(
                    "the store is sealed under another key: to move it, add --old-master-key-file"
                )
            }
            (built, _) => Ok(built?),
        }
    }
}

fn parse_key(source: &'static str, text: &str) -> Result<MasterKey> {
    check_secret(source, text)?.parse().context(source)
}

fn parse_file<T>(path: &Path) -> Result<T>
where
    T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    read_secret(path)?.parse().with_context(|| path.display().to_string())
}

/// Writes `secret` to `path` unless that exists, and returns whether it did. Creation is atomic,
/// even against a server that starts concurrently, and durable on return.
fn create_if_absent(path: &Path, secret: &str) -> Result<bool> {
    let create = || {
        if path.try_exists()? {
            return Ok(false);
        }
        let directory = std::path::absolute(path)?.with_file_name("");
        match create_secret_file(&directory, secret)?.persist_noclobber(path) {
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            persisted => drop(persisted?),
        }
        if cfg!(unix) {
            File::open(directory)?.sync_all()?;
        }
        io::Result::Ok(true)
    };
    create().with_context(|| format!("cannot create {}", path.display()))
}

/// Writes `secret` to a temporary file in `directory` that only its owner can read.
fn create_secret_file(directory: &Path, secret: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in("hooks-", directory)?;
    writeln!(file, "{secret}")?;
    file.as_file().sync_all()?;
    Ok(file)
}
