//! Tasks that read a bounded number of pages ahead of a consumer.
//!
//! Reads run in tasks so that a consumer that stops polling never leaves one suspended while it
//! holds a store connection.

use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};
use hooks_core::log::LoggedEvent;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::Result;
use crate::reader::{EventPage, LogReader};

/// Receives the pages that its tasks read. Dropping it aborts the tasks.
#[derive(Debug)]
pub(crate) struct Prefetcher {
    pages: mpsc::Receiver<Result<EventPage>>,
    tasks: JoinSet<()>,
}

impl Prefetcher {
    pub(crate) fn from_readers(readers: Vec<LogReader>) -> Self {
        // The channel grants capacity in FIFO order, so no log starves another.
        let (sender, pages) = mpsc::channel(2);
        let mut tasks = JoinSet::new();
        for reader in readers {
            let sender = sender.clone();
            tasks.spawn(async move {
                if let Err(error) = reader.send_pages(&sender).await {
                    sender.send(Err(error)).await.ok();
                }
            });
        }
        Self { pages, tasks }
    }

    pub(crate) fn from_stream(
        events: impl Stream<Item = Result<LoggedEvent>> + Send + 'static,
    ) -> Self {
        let (sender, pages) = mpsc::channel(256);
        let forward = async move {
            let mut events = std::pin::pin!(events);
            while let Ok(permit) = sender.reserve().await
                && let Some(event) = events.next().await
            {
                permit.send(
                    event.map(|event| EventPage { events: vec![event], read_position: None }),
                );
            }
        };
        Self { pages, tasks: JoinSet::from_iter([forward]) }
    }

    pub(crate) fn poll_page(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<EventPage>>> {
        let page = ready!(self.pages.poll_recv(cx));
        // Propagates a task's panic, which would otherwise look like the end of the events.
        while page.is_none()
            && let Some(result) = ready!(self.tasks.poll_join_next(cx))
        {
            if let Err(Ok(panic)) = result.map_err(|error| error.try_into_panic()) {
                std::panic::resume_unwind(panic);
            }
        }
        Poll::Ready(page)
    }

    /// Returns the next page if it has already been read.
    pub(crate) fn try_take_page(&mut self) -> Option<Result<EventPage>> {
        self.pages.try_recv().ok()
    }
}
