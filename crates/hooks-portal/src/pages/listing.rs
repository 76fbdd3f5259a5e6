//! Paging and concurrent reads for the pages that list rows.

use futures_util::{StreamExt, TryStreamExt, stream};

pub(super) const PAGE_SIZE: usize = 25;
const MAX_CONCURRENT_READS: usize = 4;

/// Runs `reads` with bounded concurrency, and returns their results in order.
pub(super) fn run_reads<T, E, F: Future<Output = Result<T, E>>>(
    reads: Vec<F>,
) -> impl Future<Output = Result<Vec<T>, E>> {
    stream::iter(reads).buffered(MAX_CONCURRENT_READS).try_collect()
}

/// Truncates `rows`, which were read with a limit of `PAGE_SIZE + 1`, to one page. Returns the last
/// row if another page follows.
pub(super) fn truncate_page<T>(rows: &mut Vec<T>) -> Option<&T> {
    if rows.len() <= PAGE_SIZE {
        return None;
    }
    rows.truncate(PAGE_SIZE);
    rows.last()
}
