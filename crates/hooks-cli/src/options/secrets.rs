//! Reads secrets from arguments, files or the environment.

use std::env::{self, VarError};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use hooks_verify::{Scheme, SecretProblem, Signer, check_secret_syntax};

use super::files::read_lines;

const SECRET_VARIABLE: &str = "HOOKS_SECRET";

/// Not `Debug`, so that it cannot be logged.
#[derive(clap::Args)]
pub(crate) struct SecretOptions {
    /// A secret, private key or public key; repeat it for a rotation, newest first
    ///
    /// Other users of the machine can see arguments. With neither this nor --secret-file, the
    /// secret is read from the environment variable HOOKS_SECRET.
    #[arg(long, allow_hyphen_values = true)]
    secret: Vec<String>,

    /// A file with one secret, PEM key or key pair; repeat it for a rotation, newest first
    #[arg(long, value_name = "PATH", conflicts_with = "secret")]
    secret_file: Vec<PathBuf>,
}

impl SecretOptions {
    /// Returns the secrets to sign with. Of a key pair, that is the private key.
    pub(crate) fn read(&self) -> anyhow::Result<Vec<String>> {
        self.read_keys(|pair| pair.private_key)
    }

    /// Returns the secrets to verify with. Of a key pair, that is the public key.
    pub(crate) fn read_for_verifying(&self) -> anyhow::Result<Vec<String>> {
        self.read_keys(|pair| pair.public_key)
    }

    fn read_keys(&self, select_key: fn(KeyPair) -> String) -> anyhow::Result<Vec<String>> {
        let texts = self.read_texts()?.into_iter();
        Ok(texts.map(|text| KeyPair::parse(&text).map_or(text, select_key)).collect())
    }

    fn read_texts(&self) -> anyhow::Result<Vec<String>> {
        if !self.secret_file.is_empty() {
            return self.secret_file.iter().map(|path| read_key_file(path)).collect();
        }
        if !self.secret.is_empty() {
            return self
                .secret
                .iter()
                .map(|text| Ok(check_secret("--secret", text)?.into()))
                .collect();
        }
        match env::var(SECRET_VARIABLE) {
            Ok(secret) => Ok(vec![check_secret(SECRET_VARIABLE, &secret)?.into()]),
            Err(VarError::NotPresent) => {
                bail!("give --secret or --secret-file, or set {SECRET_VARIABLE}")
            }
            Err(VarError::NotUnicode(_)) => bail!("{SECRET_VARIABLE} is not UTF-8"),
        }
    }
}

/// The two keys that `hooks keygen` prints for an asymmetric scheme.
struct KeyPair {
    private_key: String,
    public_key: String,
}

impl KeyPair {
    /// Returns `None` unless `text` is a private key followed by its own public key.
    fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split_whitespace().collect();
        let [private_key, public_key] = words[..] else { return None };
        let mut signers =
            Scheme::all().filter_map(|scheme| Signer::new(scheme, [private_key]).ok());
        if !signers.any(|signer| signer.public_keys().eq([public_key])) {
            return None;
        }
        Some(Self { private_key: private_key.into(), public_key: public_key.into() })
    }
}

/// Returns `text` unless it has quotes, `NAME=` or JSON around it. Every secret, token and key that
/// the binary reads passes through here. The error names `source`, and never quotes `text`.
pub(crate) fn check_secret<'a>(source: &str, text: &'a str) -> anyhow::Result<&'a str> {
    check_secret_syntax(text).map_err(|problem| anyhow!("{source} {problem}"))?;
    Ok(text)
}

/// Reads the single secret, PEM key or key pair in `path`.
fn read_key_file(path: &Path) -> anyhow::Result<String> {
    let lines = read_lines(path)?;
    let text = lines.join("\n");
    let is_pem = lines.iter().any(|line| line.starts_with("-----BEGIN"));
    if is_pem || KeyPair::parse(&text).is_some() {
        return Ok(text);
    }
    parse_secret_lines(path, &lines)
}

/// Reads the single secret in `path`.
pub(crate) fn read_secret(path: &Path) -> anyhow::Result<String> {
    parse_secret_lines(path, &read_lines(path)?)
}

/// Returns the only one of `lines`, which are from `path`. Other lines are an error: a title or
/// comment would otherwise become a guessable key.
fn parse_secret_lines(path: &Path, lines: &[String]) -> anyhow::Result<String> {
    let name = path.display();
    let text = lines.join("\n");
    match lines {
        [] => bail!("{name} holds no secret"),
        // Indented JSON is reported as JSON, below.
        [_, _, ..] if check_secret_syntax(&text) != Err(SecretProblem::Json) => {
            bail!("{name} has {} lines: keep the secret alone in its file", lines.len())
        }
        _ => Ok(check_secret(&format!("the content of {name}"), &text)?.to_owned()),
    }
}
