//! Reads from a receiver's frames what h2 does not report.
//!
//! h2 validates the frames. This file uses only the standard library, so that its fuzz target can
//! include it.

const HEADER_BYTES: usize = 9;
/// A frame's header, and as much of its payload as a `WINDOW_UPDATE` has.
const PREFIX_BYTES: usize = HEADER_BYTES + 4;

const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

/// A complete frame that concerns the whole connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConnectionFrame {
    Settings,
    GoAway,
    WindowUpdate { increment: u32 },
}

/// Finds frame boundaries (RFC 9113, section 4.1) in a stream of bytes.
#[derive(Default)]
pub(crate) struct FrameScanner {
    prefix: [u8; PREFIX_BYTES],
    /// How many bytes of the current frame have been scanned.
    offset: usize,
}

impl FrameScanner {
    /// Calls `handle_frame` for each [`ConnectionFrame`] that ends in `input`.
    pub(crate) fn scan(&mut self, mut input: &[u8], mut handle_frame: impl FnMut(ConnectionFrame)) {
        while !input.is_empty() {
            let length = input.len().min(self.get_known_length() - self.offset);
            let (chunk, rest) = input.split_at(length);
            for (slot, byte) in self.prefix.iter_mut().skip(self.offset).zip(chunk) {
                *slot = *byte;
            }
            self.offset += length;
            input = rest;
            if self.offset == self.get_known_length() {
                if let Some(frame) = self.parse_prefix() {
                    handle_frame(frame);
                }
                *self = Self::default();
            }
        }
    }

    /// Returns the length of the current frame, or of its header until that is complete.
    fn get_known_length(&self) -> usize {
        if self.offset < HEADER_BYTES {
            return HEADER_BYTES;
        }
        let [a, b, c, ..] = self.prefix;
        HEADER_BYTES + u32::from_be_bytes([0, a, b, c]) as usize
    }

    fn parse_prefix(&self) -> Option<ConnectionFrame> {
        // The high bit of a stream id and of an increment is reserved.
        let [_, _, _, kind, _flags, 0 | 0x80, 0, 0, 0, a, b, c, d] = self.prefix else {
            return None;
        };
        match kind {
            SETTINGS => Some(ConnectionFrame::Settings),
            GOAWAY => Some(ConnectionFrame::GoAway),
            WINDOW_UPDATE => {
                let increment = u32::from_be_bytes([a & 0x7f, b, c, d]);
                Some(ConnectionFrame::WindowUpdate { increment })
            }
            _ => None,
        }
    }
}
