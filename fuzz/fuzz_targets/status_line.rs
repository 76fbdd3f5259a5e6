//! The start of an HTTP/1 response. The input is the size of each read, and the response.

#![no_main]

#[path = "../../crates/hooks-transport/src/http1/status_line.rs"]
mod status_line;

use status_line::StatusLineNormalizer;

/// Returns the status and the bytes that hyper would read, or `None` for an invalid response.
fn normalize_response(response: &[u8], read_bytes: usize) -> Option<(u16, Vec<u8>)> {
    let mut normalizer = StatusLineNormalizer::default();
    let mut output = Vec::new();
    for input in response.chunks(read_bytes).chain([&[][..]]) {
        if normalizer.try_pass_through(input) {
            output.extend_from_slice(input);
        } else {
            normalizer.rewrite(input, &mut output).ok()?;
        }
    }
    Some((normalizer.status()?, output))
}

/// Returns the status, and what follows the status line.
fn remove_status_line((status, output): (u16, Vec<u8>)) -> (u16, Vec<u8>) {
    assert!(output.starts_with(b"HTTP/1.") && output[9..12] == *status.to_string().as_bytes());
    (status, output.into_iter().skip_while(|&byte| byte != b'\n').collect())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&read_bytes @ 1.., response)) = data.split_first() else { return };
    let in_reads = normalize_response(response, read_bytes.into()).map(remove_status_line);
    assert_eq!(in_reads, normalize_response(response, 1).map(remove_status_line));
});
