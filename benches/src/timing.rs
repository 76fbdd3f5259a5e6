//! The median duration of a repeated call.

use std::time::Instant;

const CALL_COUNT: usize = 21;

/// Runs `call` [`CALL_COUNT`] times in sequence, and returns its median duration in milliseconds.
pub(crate) async fn measure_median_ms<T, E, F>(call: impl Fn() -> F) -> Result<f64, E>
where
    F: Future<Output = Result<T, E>>,
{
    let mut times = Vec::new();
    for _ in 0..CALL_COUNT {
        let started_at = Instant::now();
        call().await?;
        times.push(started_at.elapsed());
    }
    times.sort();
    Ok(times[CALL_COUNT / 2].as_secs_f64() * 1e3)
}
