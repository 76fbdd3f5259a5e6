//! The stream of notices.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};
use hooks_core::Notice;
use tokio::sync::broadcast;
use tokio_stream::wrappers::BroadcastStream;
use tokio_stream::wrappers::errors::BroadcastStreamRecvError::Lagged;

const CHANNEL_CAPACITY: usize = 128;

pub(crate) struct Notifier(broadcast::Sender<Notice>);

impl Notifier {
    pub(crate) fn new() -> Self {
        Self(broadcast::Sender::new(CHANNEL_CAPACITY))
    }

    pub(crate) fn subscribe(&self) -> Notices {
        Notices(BroadcastStream::new(self.0.subscribe()))
    }

    pub(crate) fn send(&self, notice: Notice) {
        // Sending fails only if there is no subscriber.
        self.0.send(notice).ok();
    }
}

/// A [`Stream`] of notices. It buffers the last 128, so a slow reader never blocks a worker, and
/// gets a [`Notice::Missed`] for those that were discarded. For a complete record, read the store.
///
/// ```no_run
/// # async fn watch(dispatcher: hooks_dispatch::Dispatcher) {
/// let mut notices = dispatcher.notices();
/// while let Some(notice) = notices.recv().await {
///     eprintln!("{notice:?}");
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Notices(BroadcastStream<Notice>);

impl Notices {
    /// Waits for the next notice. Returns `None` once the dispatcher and its workers are dropped.
    pub async fn recv(&mut self) -> Option<Notice> {
        self.next().await
    }
}

impl Stream for Notices {
    type Item = Notice;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notice>> {
        let item = ready!(self.0.poll_next_unpin(cx));
        Poll::Ready(item.map(|item| item.unwrap_or_else(|Lagged(count)| Notice::Missed { count })))
    }
}
