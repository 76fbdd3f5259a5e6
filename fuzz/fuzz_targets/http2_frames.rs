//! The frames of an HTTP/2 receiver. The input is the size of each read, and the frames.

#![no_main]

#[path = "../../crates/hooks-transport/src/http2/frames.rs"]
mod frames;

use frames::{ConnectionFrame, FrameScanner};

fn scan_frames(bytes: &[u8], read_bytes: usize) -> Vec<ConnectionFrame> {
    let mut scanner = FrameScanner::default();
    let mut frames = Vec::new();
    for input in bytes.chunks(read_bytes) {
        scanner.scan(input, |frame| frames.push(frame));
    }
    frames
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&read_bytes @ 1.., bytes)) = data.split_first() else { return };
    assert_eq!(scan_frames(bytes, read_bytes.into()), scan_frames(bytes, usize::MAX));
});
