//! Cursor paging. An `iterator` is an entry's id to page forward, or `-` and an id to page
//! backward.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use hooks_dispatch::{Page, Seek};
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{ApiError, Result};
use super::extract::Query;
use super::openapi::{Describe, Operation};
use crate::wire::List;

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 250;
/// A page ends before its entries exceed this size, unless its first entry alone does.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// The maximum number of store reads for one page of a filtered listing.
const MAX_READS_PER_PAGE: usize = 8;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    Ascending,
    Descending,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PageQuery {
    #[schemars(range(min = 1, max = 250))]
    limit: Option<usize>,
    iterator: Option<String>,
    order: Option<Order>,
}

/// The requested page. As an extractor, it serves listings that have no other query parameter.
pub(crate) struct Paging<Id> {
    cursor: Option<Id>,
    is_backward: bool,
    is_descending: bool,
    limit: usize,
}

impl<Id: Clone + Display + FromStr, S: Sync> FromRequestParts<S> for Paging<Id> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(query) = Query::<PageQuery>::from_request_parts(parts, state).await?;
        Self::new(query.limit, query.iterator.as_deref(), query.order)
    }
}

impl<Id> Describe for Paging<Id> {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_query_parameters::<PageQuery>();
    }
}

impl<Id: Clone + Display + FromStr> Paging<Id> {
    /// Validates the paging parameters of a query. The default `order` is descending.
    pub(crate) fn new(
        limit: Option<usize>,
        iterator: Option<&str>,
        order: Option<Order>,
    ) -> Result<Self> {
        let limit = limit.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&limit) {
            let message = format_args!("limit is {limit}, and must be from 1 to {MAX_PAGE_SIZE}");
            return Err(ApiError::invalid(["query", "limit"], message));
        }
        let iterator = iterator.filter(|text| !text.is_empty());
        let backward_cursor = iterator.and_then(|text| text.strip_prefix('-'));
        let parse_cursor = |text: &str| {
            let message = format_args!("iterator {text:?} was not returned by this listing");
            text.parse().map_err(|_| ApiError::invalid(["query", "iterator"], message))
        };
        Ok(Self {
            cursor: backward_cursor.or(iterator).map(parse_cursor).transpose()?,
            is_backward: backward_cursor.is_some(),
            is_descending: order != Some(Order::Ascending),
            limit,
        })
    }

    /// Reads the page through `read_entries`, which returns each id with its entry, or with `None`
    /// if a filter excludes it. After [`MAX_READS_PER_PAGE`] reads, a short page is returned.
    pub(crate) async fn read_page<T, F>(
        self,
        read_entries: impl Fn(Seek<Id>) -> F,
    ) -> Result<List<T>>
    where
        F: Future<Output = Result<Vec<(Id, Option<T>)>>>,
    {
        let read_batch = |seek: Seek<Id>| {
            let limit = seek.limit;
            let entries = read_entries(seek);
            async move {
                let items = entries.await?;
                Ok(Page { resume: items.get(limit - 1).map(|(id, _)| id.clone()), items })
            }
        };
        self.read_sized_page(read_batch, |_| 0).await
    }

    /// Like [`read_page`](Self::read_page), but also ends the page at [`MAX_PAGE_BYTES`].
    /// `count_bytes` returns the size of an entry, with any payload that will be loaded for it. A
    /// read may be short, and is the last if it has no `resume`.
    pub(crate) async fn read_sized_page<T, F>(
        self,
        read_entries: impl Fn(Seek<Id>) -> F,
        count_bytes: impl Fn(&T) -> usize,
    ) -> Result<List<T>>
    where
        F: Future<Output = Result<Page<(Id, Option<T>), Id>>>,
    {
        let mut data = Vec::new();
        let mut first_id = None;
        let mut last_id = self.cursor.clone();
        let mut byte_count = 0;
        let mut done = false;
        // The extra entry shows whether another page follows.
        let mut read_limit = self.limit + 1;
        'reading: for _ in 0..MAX_READS_PER_PAGE {
            let batch = read_entries(self.build_seek(last_id.clone(), read_limit)).await?;
            let is_short = batch.items.len() < read_limit;
            for (id, entry) in batch.items {
                if let Some(entry) = entry {
                    byte_count += count_bytes(&entry);
                    if data.len() == self.limit || (byte_count > MAX_PAGE_BYTES && !data.is_empty())
                    {
                        break 'reading;
                    }
                    data.push(entry);
                }
                first_id.get_or_insert_with(|| id.clone());
                last_id = Some(id);
            }
            if batch.resume.is_none() {
                done = true;
                break;
            }
            last_id = batch.resume;
            // The read reached its own limit in bytes, so another would only add to the memory.
            if is_short && !data.is_empty() {
                break;
            }
            read_limit = MAX_PAGE_SIZE;
        }
        let mut first_id = first_id.or(self.cursor);
        if self.is_backward {
            data.reverse();
            std::mem::swap(&mut first_id, &mut last_id);
        }
        let iterator = last_id.map(|id| id.to_string());
        Ok(List { data, iterator, prev_iterator: first_id.map(|id| format!("-{id}")), done })
    }

    fn build_seek(&self, cursor: Option<Id>, limit: usize) -> Seek<Id> {
        let newest_first = self.is_descending != self.is_backward;
        let (after, before) = if newest_first { (None, cursor) } else { (cursor, None) };
        Seek { after, before, newest_first, limit }
    }
}

impl<T> List<T> {
    /// Returns the same page with each entry replaced by the result of `load_entry`.
    pub(crate) async fn map_entries<U, F>(mut self, load_entry: impl Fn(T) -> F) -> Result<List<U>>
    where
        F: Future<Output = Result<U>>,
    {
        let mut data = Vec::new();
        for entry in std::mem::take(&mut self.data) {
            data.push(load_entry(entry).await?);
        }
        Ok(self.with_data(data))
    }

    pub(crate) fn with_data<U>(self, data: Vec<U>) -> List<U> {
        List { data, iterator: self.iterator, prev_iterator: self.prev_iterator, done: self.done }
    }
}
