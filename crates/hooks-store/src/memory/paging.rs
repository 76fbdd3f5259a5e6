//! Applying a [`Seek`] to in-memory collections.

use std::ops::RangeBounds;

use crate::Seek;

/// Returns a page of `get_range(seek)`, which yields the entries within the bounds, ascending.
pub(super) fn collect_page<Id: Ord, I: DoubleEndedIterator>(
    seek: Seek<Id>,
    get_range: impl FnOnce(Seek<Id>) -> I,
) -> Vec<I::Item> {
    // `BTreeMap::range` panics on an inverted range.
    if matches!((&seek.after, &seek.before), (Some(after), Some(before)) if after >= before) {
        return Vec::new();
    }
    let Seek { newest_first, limit, .. } = seek;
    let entries = get_range(seek);
    if newest_first { entries.rev().take(limit).collect() } else { entries.take(limit).collect() }
}

/// Merges `entries`, the concatenation of several pages for the same `seek`, into one page.
pub(super) fn merge_pages<T, Id: Ord>(
    seek: Seek<Id>,
    mut entries: Vec<T>,
    get_id: impl Fn(&T) -> Id,
) -> Vec<T> {
    entries.sort_by_key(get_id);
    collect_page(seek, |_| entries.into_iter())
}

/// Returns the part of `sorted_ids` within the bounds of `seek`.
pub(super) fn get_subslice<Id: Ord + Copy>(sorted_ids: &[Id], seek: Seek<Id>) -> &[Id] {
    let tail = &sorted_ids[sorted_ids.partition_point(|id| Some(*id) <= seek.after)..];
    &tail[..tail.partition_point(|id| seek.contains(id))]
}
