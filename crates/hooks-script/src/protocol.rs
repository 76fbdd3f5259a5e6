//! The messages between a pool and an engine process.
//!
//! A message is a JSON head and a body of bytes, behind their two lengths. The engine sends an
//! empty message when it has started, and then one [`Reply`] for each [`Call`].

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, IoSlice, Read, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The maximum size of the JSON of [`Changes`]. A URL and headers take at most 8 KiB each.
pub(crate) const MAX_CHANGES_BYTES: usize = 32 << 10;

/// The limits of one run of a script.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) cpu_time: Duration,
    pub(crate) memory_bytes: usize,
}

/// The head of a call, whose body is the event's payload.
#[derive(Serialize, Deserialize)]
pub(crate) struct Call<'a> {
    pub(crate) tenant: i64,
    #[serde(borrow)]
    pub(crate) code: Cow<'a, str>,
    pub(crate) limits: Limits,
    /// The argument of `handler`, without its payload. `None` only loads the script.
    #[serde(borrow)]
    pub(crate) webhook: Option<&'a RawValue>,
    pub(crate) has_json_payload: bool,
    pub(crate) max_body_bytes: usize,
}

/// The head of a reply, whose body is the new payload.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(crate) result: Result<Changes, ScriptError>,
    pub(crate) cpu_time: Duration,
}

/// What `handler` returned. `prelude.js` writes this JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Changes {
    pub(crate) cancel: bool,
    pub(crate) method: Option<String>,
    pub(crate) url: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
    /// `None` if the payload is unchanged.
    pub(crate) payload_format: Option<PayloadFormat>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum PayloadFormat {
    Json,
    Text,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ScriptError {
    pub(crate) message: String,
    /// Whether the script may succeed under higher limits.
    pub(crate) is_over_limit: bool,
}

pub(crate) struct Message {
    pub(crate) head: Vec<u8>,
    pub(crate) body: Vec<u8>,
}

pub(crate) fn write_message(mut writer: impl Write, head: &[u8], body: &[u8]) -> io::Result<()> {
    let lengths = [head.len() as u64, body.len() as u64].map(u64::to_le_bytes);
    let mut parts = [lengths.as_flattened(), head, body].map(IoSlice::new);
    let mut remaining = &mut parts[..];
    while !remaining.is_empty() {
        let written_bytes = writer.write_vectored(remaining)?;
        IoSlice::advance_slices(&mut remaining, written_bytes);
    }
    Ok(())
}

/// Fails if the head or the body is longer than `max_bytes`.
pub(crate) fn read_message(mut reader: impl Read, max_bytes: usize) -> io::Result<Message> {
    let mut lengths = [[0; 8]; 2];
    reader.read_exact(lengths.as_flattened_mut())?;
    let mut read_part = |length| {
        let length = u64::from_le_bytes(length);
        if length > max_bytes as u64 {
            return Err(io::Error::other(format!("a message has {length} bytes")));
        }
        let mut part = vec![0; length as usize];
        reader.read_exact(&mut part).map(|()| part)
    };
    Ok(Message { head: read_part(lengths[0])?, body: read_part(lengths[1])? })
}
