//! The size limit of listings, and the result of a search.

use hooks_store::Seek;

/// The maximum number of entries that a listing returns.
pub(super) const MAX_PAGE_SIZE: usize = 1000;

/// A [`Page`] of events or endpoints ends with the entry at which it takes this much memory.
pub const MAX_SEARCH_PAGE_BYTES: usize = 2 << 20;

/// The size at which a listing of payloads or endpoints ends, so that only an empty page is the last.
pub(super) const MAX_LISTING_BYTES: usize = 16 << 20;

pub(super) fn limit_page_size<Id>(seek: Seek<Id>) -> Seek<Id> {
    Seek { limit: seek.limit.min(MAX_PAGE_SIZE), ..seek }
}

/// One page of a search. A search scans a bounded number of entries and bytes, so a page can be
/// short or empty without being the last.
///
/// ```
/// # use hooks_dispatch::{Filter, Seek, testing::TestKit};
/// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
/// # let dispatcher = TestKit::new().await?.dispatcher;
/// let refunds = Filter { event_types: vec!["refund.*".into()], topics: vec![] };
/// let mut next = Some(Seek::newest(50));
/// while let Some(seek) = next {
///     let page = dispatcher.search_events(&refunds, seek).await?;
///     for event in &page.items {
///         println!("{}", event.id);
///     }
///     next = page.resume.map(|last| seek.past(last));
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T, Id> {
    /// The entries that matched.
    pub items: Vec<T>,
    /// The id to pass to [`Seek::past`] for the next page, or `None` if the search is complete.
    pub resume: Option<Id>,
}

impl<T, Id> Page<T, Id> {
    /// Truncates `items` to `limit`. If that drops any, the search resumes after the last item that
    /// is kept, and otherwise after `scanned_to`.
    pub(super) fn new(
        mut items: Vec<T>,
        limit: usize,
        scanned_to: Option<Id>,
        get_id: fn(&T) -> Id,
    ) -> Self {
        if items.len() <= limit {
            return Self { items, resume: scanned_to };
        }
        items.truncate(limit);
        Self { resume: items.last().map(get_id), items }
    }
}
