//! Checks a JSON file of RFC 9530 digests and Standard Webhooks challenges against this crate.
//!
//! `cargo run -p hooks-verify --example check_vectors -- FILE`

use std::error::Error;
use std::process::ExitCode;
use std::{env, fs};

use hooks_verify::rfc9421::digest;
use hooks_verify::{Scheme, Verifier, challenge};
use serde::Deserialize;

#[derive(Deserialize)]
struct Vector {
    name: String,
    headers: Vec<(String, String)>,
    valid: bool,
    #[serde(flatten)]
    kind: VectorKind,
}

#[derive(Deserialize)]
#[serde(tag = "scheme")]
enum VectorKind {
    #[serde(rename = "rfc9530")]
    Digest { body: String },
    #[serde(rename = "standard-webhooks-challenge")]
    Challenge {
        #[serde(alias = "secret")]
        key: String,
        endpoint_id: Option<String>,
        expected_response: String,
    },
}

impl Vector {
    fn is_accepted(&self) -> Result<bool, Box<dyn Error>> {
        match &self.kind {
            VectorKind::Digest { body } => {
                let matches_digest =
                    |body: &str| digest::verify(&self.headers, body.as_bytes()).is_ok();
                Ok(matches_digest(body) && !matches_digest(&format!("{body} ")))
            }
            VectorKind::Challenge { key, endpoint_id, expected_response } => {
                let scheme = match endpoint_id {
                    Some(id) => Scheme::standard().endpoint_id(id)?,
                    None => Scheme::standard(),
                };
                let mut headers = self.headers.iter();
                let (_, challenge) = headers
                    .find(|(name, _)| name.eq_ignore_ascii_case(challenge::REQUEST_HEADER))
                    .ok_or("a challenge vector has no challenge")?;
                let response = Verifier::new(scheme, [key])?.answer_challenge(challenge.as_bytes());
                Ok(response.as_ref() == Some(expected_response))
            }
        }
    }
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: check_vectors FILE")?;
    let vectors: Vec<Vector> = serde_json::from_slice(&fs::read(path)?)?;
    let mut passed_count = 0;
    for vector in &vectors {
        if vector.is_accepted()? == vector.valid {
            passed_count += 1;
        } else {
            println!("{} does not hold", vector.name);
        }
    }
    println!("{passed_count} of {} vectors hold", vectors.len());
    Ok(if passed_count > 0 && passed_count == vectors.len() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
