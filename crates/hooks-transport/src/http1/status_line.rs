//! Rewrites a malformed status line into the form that hyper parses.
//!
//! hyper rejects `HTTP/1.1  200 OK` and similar lines, which curl and browsers accept. This file
//! uses only the standard library, so that its fuzz target can include it.

/// Limits the bytes before the final status: blank lines and informational responses.
const MAX_PREAMBLE_BYTES: usize = 64 * 1024;
/// Limits a status line up to the end of its status code.
const MAX_LINE_PREFIX_BYTES: usize = 256;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const SWITCHING_PROTOCOLS: u16 = 101;

/// The response does not start with a status line.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct InvalidStatusLine;

/// Finds the final status line of one response. Its output is a well-formed status line without a
/// reason phrase, and then the rest of the response unchanged.
#[derive(Default)]
pub(crate) struct StatusLineNormalizer {
    state: State,
    status: Option<u16>,
    line_prefix: Vec<u8>,
    preamble_bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    StatusLine,
    /// In the head of a 1xx response, which is dropped.
    InformationalHead {
        is_line_empty: bool,
    },
    ReasonPhrase,
    PassThrough,
}

impl StatusLineNormalizer {
    /// Returns the final status, once it has been read.
    pub(crate) fn status(&self) -> Option<u16> {
        self.status
    }

    /// Consumes `input` and returns true if it needs no rewriting. Otherwise it must be passed to
    /// [`rewrite`](Self::rewrite).
    pub(crate) fn try_pass_through(&mut self, input: &[u8]) -> bool {
        if self.state == State::PassThrough {
            return true;
        }
        if self.preamble_bytes == 0
            && let Some(status) = parse_well_formed_line(input)
        {
            self.status = Some(status);
            self.state = State::PassThrough;
            return true;
        }
        false
    }

    /// Consumes `input`, and appends to `output`. An empty `input` is the end of the stream.
    pub(crate) fn rewrite(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
    ) -> Result<(), InvalidStatusLine> {
        if input.is_empty() && !self.line_prefix.is_empty() {
            return self.consume_byte(b'\n', output);
        }
        for (index, &byte) in input.iter().enumerate() {
            if self.state == State::PassThrough {
                output.extend_from_slice(&input[index..]);
                break;
            }
            self.consume_byte(byte, output)?;
        }
        Ok(())
    }

    fn consume_byte(&mut self, byte: u8, output: &mut Vec<u8>) -> Result<(), InvalidStatusLine> {
        self.preamble_bytes += 1;
        if self.preamble_bytes > MAX_PREAMBLE_BYTES {
            return Err(InvalidStatusLine);
        }
        if self.state == State::StatusLine {
            self.extend_line_prefix(byte, output)?;
        }
        // The byte that ends a status code may also end its line.
        self.state = match (self.state, byte) {
            (State::ReasonPhrase, b'\n') => State::PassThrough,
            (State::InformationalHead { is_line_empty: true }, b'\n') => State::StatusLine,
            (State::InformationalHead { .. }, _) if byte != b'\r' => {
                State::InformationalHead { is_line_empty: byte == b'\n' }
            }
            (state, _) => state,
        };
        Ok(())
    }

    fn extend_line_prefix(
        &mut self,
        byte: u8,
        output: &mut Vec<u8>,
    ) -> Result<(), InvalidStatusLine> {
        if self.line_prefix.is_empty() && byte.is_ascii_whitespace() {
            return Ok(());
        }
        self.line_prefix.push(byte);
        if self.line_prefix == BYTE_ORDER_MARK {
            self.line_prefix.clear();
        }
        if BYTE_ORDER_MARK.starts_with(&self.line_prefix) {
            return Ok(());
        }
        let Some((version, status)) = parse_line_prefix(&self.line_prefix)? else { return Ok(()) };
        self.line_prefix.clear();
        if status < 200 && status != SWITCHING_PROTOCOLS {
            self.state = State::InformationalHead { is_line_empty: false };
        } else {
            output.extend_from_slice(format!("HTTP/{version} {status}\r\n").as_bytes());
            self.status = Some(status);
            self.state = State::ReasonPhrase;
        }
        Ok(())
    }
}

/// Returns the status if `input` starts with a complete, final status line that hyper accepts.
fn parse_well_formed_line(input: &[u8]) -> Option<u16> {
    let [b'0' | b'1', b' ', rest @ ..] = input.strip_prefix(b"HTTP/1.")? else { return None };
    let (digits @ [b'2'..=b'9', b'0'..=b'9', b'0'..=b'9'], [b' ', reason @ ..]) =
        rest.split_first_chunk()?
    else {
        return None;
    };
    let reason_length = reason.iter().position(u8::is_ascii_control)?;
    reason[reason_length..].starts_with(b"\r\n").then(|| parse_digits(digits))
}

/// Parses `HTTP` in any case, an optional `/` and version, blanks, and three digits. Returns the
/// version to report and the status, or `None` if more bytes are needed.
fn parse_line_prefix(prefix: &[u8]) -> Result<Option<(&'static str, u16)>, InvalidStatusLine> {
    let (name, rest) = prefix.split_at(prefix.len().min(4));
    let (version, rest) = split_while(rest, |byte| matches!(byte, b'/' | b'.' | b'0'..=b'9'));
    let (blanks, rest) = split_while(rest, |byte| matches!(byte, b' ' | b'\t'));
    let (digits, rest) = split_while(rest, u8::is_ascii_digit);
    if prefix.len() > MAX_LINE_PREFIX_BYTES || !name.eq_ignore_ascii_case(&b"HTTP"[..name.len()]) {
        return Err(InvalidStatusLine);
    }
    match digits {
        _ if rest.is_empty() => Ok(None),
        [b'1'..=b'9', _, _] if !blanks.is_empty() => {
            // Any other version is read as 1.0, which does not keep the connection open.
            let version = if version == b"/1.1" { "1.1" } else { "1.0" };
            Ok(Some((version, parse_digits(digits))))
        }
        _ => Err(InvalidStatusLine),
    }
}

fn split_while(bytes: &[u8], predicate: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|byte| predicate(byte)).count())
}

fn parse_digits(digits: &[u8]) -> u16 {
    digits.iter().fold(0, |number, digit| number * 10 + u16::from(digit - b'0'))
}
