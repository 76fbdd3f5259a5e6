//! Decodes JSON and percent escapes, and remembers where each decoded byte came from.

use std::ops::Range;

/// The length of a surrogate pair such as `\ud83d\ude00`, which is the longest escape.
const SURROGATE_PAIR_BYTES: usize = 12;
const UNICODE_ESCAPE_BYTES: usize = 6;

/// Text with some escapes decoded.
pub(super) struct DecodedText {
    bytes: Vec<u8>,
    /// For each byte, the index in the source text of the byte or escape that produced it.
    source_indexes: Vec<usize>,
    source_length: usize,
}

/// The result of parsing an escape at the start of some text.
enum Escape {
    /// An escaped character, and the length of the escape.
    Character(char, usize),
    /// An escaped byte, and the length of the escape.
    Byte(u8, usize),
    /// An escape that the end of the text truncates.
    Truncated,
    /// No valid escape.
    None,
}

impl DecodedText {
    /// `source`, with nothing decoded.
    pub(super) fn new(source: &[u8]) -> Self {
        let source_length = source.len();
        Self { bytes: source.to_vec(), source_indexes: (0..source_length).collect(), source_length }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Maps a non-empty range of [`bytes`](Self::bytes) to the source text. A range that reaches
    /// the end includes a truncated escape.
    pub(super) fn to_source_range(&self, range: Range<usize>) -> Range<usize> {
        let end = self.source_indexes.get(range.end).copied().unwrap_or(self.source_length);
        self.source_indexes[range.start]..end
    }

    pub(super) fn decode_json_escapes(&self) -> Self {
        self.decode_escapes(parse_json_escape)
    }

    pub(super) fn decode_percent_escapes(&self) -> Self {
        self.decode_escapes(parse_percent_escape)
    }

    fn decode_escapes(&self, parse_escape: fn(&[u8]) -> Escape) -> Self {
        let mut bytes = Vec::with_capacity(self.bytes.len());
        let mut source_indexes = Vec::with_capacity(self.bytes.len());
        let mut index = 0;
        while index < self.bytes.len() {
            let source_index = self.source_indexes[index];
            match parse_escape(&self.bytes[index..]) {
                Escape::Character(character, length) => {
                    bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    index += length;
                }
                Escape::Byte(byte, length) => {
                    bytes.push(byte);
                    index += length;
                }
                Escape::Truncated => break,
                Escape::None => {
                    bytes.push(self.bytes[index]);
                    index += 1;
                }
            }
            source_indexes.resize(bytes.len(), source_index);
        }
        Self { bytes, source_indexes, source_length: self.source_length }
    }
}

fn parse_json_escape(text: &[u8]) -> Escape {
    let length = match text {
        [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', ..] => {
            SURROGATE_PAIR_BYTES
        }
        [b'\\', b'u', ..] => UNICODE_ESCAPE_BYTES,
        [b'\\', ..] => 2,
        _ => return Escape::None,
    };
    let Some(escape) = text.get(..length) else { return Escape::Truncated };
    let mut quoted = [b'"'; SURROGATE_PAIR_BYTES + 2];
    quoted[1..=length].copy_from_slice(escape);
    match serde_json::from_slice(&quoted[..length + 2]) {
        Ok(character) => Escape::Character(character, length),
        Err(_) => Escape::None,
    }
}

fn parse_percent_escape(text: &[u8]) -> Escape {
    match text {
        [b'%', high, low, ..] => {
            let mut byte = [0];
            match data_encoding::HEXLOWER_PERMISSIVE.decode_mut(&[*high, *low], &mut byte) {
                Ok(_) => Escape::Byte(byte[0], 3),
                Err(_) => Escape::None,
            }
        }
        [b'%', ..] => Escape::Truncated,
        _ => Escape::None,
    }
}
