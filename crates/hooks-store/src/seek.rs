//! Cursor paging.

use std::ops::{Bound, RangeBounds};

use hooks_core::{DeliveryId, EndpointId, EventId, Id as _, Timestamp};

/// One page of a listing in order of id. Ids begin with their time, so bounds serve both as cursors
/// and as time filters.
///
/// ```
/// use hooks_store::Seek;
/// use hooks_store::model::EventId;
///
/// # let last_seen = EventId(7);
/// let first_page = Seek::<EventId>::newest(50);
/// let next_page = Seek::newest(50).before(last_seen);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seek<Id> {
    /// The exclusive lower bound on ids.
    pub after: Option<Id>,
    /// The exclusive upper bound on ids.
    pub before: Option<Id>,
    /// Whether the page starts at the highest id and descends.
    pub newest_first: bool,
    /// The maximum number of entries.
    pub limit: usize,
}

impl<Id: Copy + Ord> Seek<Id> {
    /// Selects the oldest `limit` entries, in ascending order.
    pub fn oldest(limit: usize) -> Self {
        Self { after: None, before: None, newest_first: false, limit }
    }

    /// Selects the newest `limit` entries, in descending order.
    pub fn newest(limit: usize) -> Self {
        Self { newest_first: true, ..Self::oldest(limit) }
    }

    /// Excludes `id` and all lower ids.
    #[must_use]
    pub fn after(self, id: Id) -> Self {
        Self { after: self.after.max(Some(id)), ..self }
    }

    /// Excludes `id` and all higher ids.
    #[must_use]
    pub fn before(self, id: Id) -> Self {
        Self { before: Some(self.before.map_or(id, |before| before.min(id))), ..self }
    }

    /// Selects the page that follows one whose last entry was `id`.
    #[must_use]
    pub fn past(self, id: Id) -> Self {
        if self.newest_first { self.before(id) } else { self.after(id) }
    }
}

impl<Id: hooks_core::Id> Seek<Id> {
    /// Selects only the entry with `id`.
    pub fn only(id: Id) -> Self {
        Self { after: id.below(), before: id.above(), ..Self::oldest(1) }
    }

    /// Excludes entries created before `time`, with millisecond precision.
    #[must_use]
    pub fn since(self, time: Timestamp) -> Self {
        Id::first_at(time).below().map_or(self, |id| self.after(id))
    }

    /// Excludes entries created at or after `time`, with millisecond precision.
    #[must_use]
    pub fn until(self, time: Timestamp) -> Self {
        self.before(Id::first_at(time))
    }
}

impl Seek<DeliveryId> {
    /// Returns the seek over the events that can have deliveries within these bounds.
    pub fn events(self) -> Seek<EventId> {
        let after = self.after.and_then(|id| id.above().unwrap_or(id).event.below());
        let before = self.before.and_then(|id| id.below().unwrap_or(id).event.above());
        Seek { after, before, newest_first: self.newest_first, limit: self.limit }
    }

    /// Returns the seek over the endpoints of `event`, or `None` if `event` is out of bounds.
    pub fn to_endpoint_seek(self, event: EventId) -> Option<Seek<EndpointId>> {
        if !self.events().contains(&event) {
            return None;
        }
        let to_bound =
            |id: Option<DeliveryId>| id.filter(|id| id.event == event).map(|id| id.endpoint);
        Some(Seek {
            after: to_bound(self.after),
            before: to_bound(self.before),
            newest_first: self.newest_first,
            limit: self.limit,
        })
    }
}

impl<Id> RangeBounds<Id> for Seek<Id> {
    fn start_bound(&self) -> Bound<&Id> {
        self.after.as_ref().map_or(Bound::Unbounded, Bound::Excluded)
    }

    fn end_bound(&self) -> Bound<&Id> {
        self.before.as_ref().map_or(Bound::Unbounded, Bound::Excluded)
    }
}
