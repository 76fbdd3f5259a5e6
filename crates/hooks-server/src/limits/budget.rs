//! One request's part of the memory budget.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use hooks_dispatch::{FairSemaphore, Permit, ShareKey};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::slots::Slot;
use crate::error::{Error, Result};
use crate::server::Server;

/// The memory for what a handler reads from the store, apart from payloads.
const HANDLER_BYTES: usize = 512 << 10;
/// The memory for each byte of a body of settings, which is parsed into many small values.
const SETTINGS_SIZE_FACTOR: usize = 16;
/// Work on more data than this is moved off the runtime's threads.
const MAX_INLINE_BYTES: usize = 64 << 10;
/// A response up to this size goes to the socket's buffer at once, and needs no budget.
const MAX_UNBUDGETED_RESPONSE_BYTES: usize = 64 << 10;
/// A response to a portal token counts as one more request for each multiple of this size.
const RESPONSE_BYTES_PER_REQUEST: usize = 256 << 10;

/// The memory and the turn of one request, from [`Server::admit_request`]. They are released when
/// the last clone is dropped.
///
/// A request never waits for memory while it holds any, so requests cannot deadlock. Each wait
/// ends after [`Settings::body_timeout`](crate::Settings::body_timeout), with
/// [`Error::MemoryExhausted`].
///
/// ```
/// # use hooks_dispatch::testing::TestKit;
/// # use hooks_server::{AdminToken, Server, Settings};
/// use hooks_server::service::Caller;
///
/// # #[tokio::main] async fn main() -> hooks_server::Result<()> {
/// # let settings = Settings::new(AdminToken::generate().parse()?, "https://hooks.example")?;
/// # let server = Server::new(TestKit::new().await?.dispatcher, settings);
/// let budget = server.admit_request(Some(&Caller::Admin), None).await?;
/// budget.reserve_for_payloads(1 << 20).await?;
/// assert!(server.dispatcher().resources().call_memory().used() > 1 << 20);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RequestBudget(Arc<BudgetState>);

#[derive(Debug)]
struct BudgetState {
    server: Server,
    key: ShareKey,
    is_customer: bool,
    slot: Mutex<Option<Slot>>,
    /// One permit for each of the request's semaphores, or none.
    permits: Mutex<Vec<Permit>>,
}

impl RequestBudget {
    /// Only a customer's request has a `slot`.
    pub(crate) fn new(server: Server, key: ShareKey, slot: Option<Slot>) -> Self {
        Self(Arc::new(BudgetState {
            server,
            key,
            is_customer: slot.is_some(),
            slot: Mutex::new(slot),
            permits: Mutex::default(),
        }))
    }

    /// Reserves memory to load `byte_count` bytes of payloads, and to copy them into the response.
    pub async fn reserve_for_payloads(&self, byte_count: usize) -> Result<()> {
        self.reserve(HANDLER_BYTES + 2 * byte_count).await
    }

    /// Runs `work` on `byte_count` bytes of data. If that is many, it runs outside the runtime's
    /// threads, in its tenant's turn.
    pub async fn run_sized<T: Send + 'static>(
        &self,
        byte_count: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if byte_count <= MAX_INLINE_BYTES {
            return work();
        }
        // The work outlives a cancelled request, and must keep its memory reserved.
        let budget = self.clone();
        let work = move || {
            let _budget = budget;
            work()
        };
        // Boxed to keep this future small on the publish path.
        Box::pin(self.server().dispatcher().resources().run_blocking(self.0.key, work)).await
    }

    /// Runs `handle` on `request`, and returns a response that holds its memory until it has been
    /// written. [Read the request's body](Self::read_settings) first, if it has one.
    ///
    /// The size of a response is not known in advance. If that of a safe request, such as a GET,
    /// does not fit, it is dropped, and `handle` runs again once there is memory for it.
    pub async fn run_handler<F: Future<Output = Response>>(
        self,
        request: Request,
        handle: impl Fn(Request) -> F,
    ) -> Result<Response> {
        self.reserve(HANDLER_BYTES).await?;
        if !request.method().is_safe() {
            return Ok(self.attach_to(handle(request).await));
        }
        let (parts, _) = request.into_parts();
        let mut response = handle(Request::from_parts(parts.clone(), Body::empty())).await;
        let byte_count = count_body_bytes(&response);
        if !self.try_reserve(byte_count) {
            drop(response);
            self.reserve(byte_count).await?;
            response = handle(Request::from_parts(parts, Body::empty())).await;
        }
        Ok(self.attach_to(response))
    }

    /// Reads a `body` of up to `max_bytes` that holds settings, as JSON or as a form.
    pub async fn read_settings(&self, body: Body, max_bytes: usize) -> Result<Bytes> {
        self.read_body(body, max_bytes, |length| HANDLER_BYTES + SETTINGS_SIZE_FACTOR * length)
            .await
    }

    /// Releases all but the memory of `response`, which holds that until it has been written.
    pub(crate) fn attach_to(self, response: Response) -> Response {
        let byte_count = count_body_bytes(&response);
        if byte_count <= MAX_UNBUDGETED_RESPONSE_BYTES {
            return response;
        }
        if let Some(slot) = &mut *self.0.slot.lock() {
            slot.finish_running();
            let limiter = &self.server().limits().portal_requests;
            limiter.add_debt(&slot.tenant, byte_count / RESPONSE_BYTES_PER_REQUEST);
        }
        self.resize(byte_count);
        response.map(|body| self.send_body(body, byte_count))
    }

    /// Raises the reservation to at least `byte_count`.
    pub(crate) async fn reserve(&self, byte_count: usize) -> Result<()> {
        if self.try_reserve(byte_count) {
            return Ok(());
        }
        self.0.permits.lock().clear();
        let acquire_permits = async {
            let _waiter = WaiterGuard::new(&self.server().limits().memory_waiter_count);
            let mut permits = Vec::new();
            for semaphore in self.list_semaphores() {
                permits
                    .push(semaphore.acquire(self.0.key, limit_amount(semaphore, byte_count)).await);
            }
            permits
        };
        let permits = timeout(self.server().settings().body_timeout, acquire_permits).await;
        *self.0.permits.lock() = permits.map_err(|_| Error::MemoryExhausted { byte_count })?;
        Ok(())
    }

    /// Sets the reservation, if there is one, to the `byte_count` that is in use already.
    pub(super) fn resize(&self, byte_count: usize) {
        for permit in self.0.permits.lock().iter_mut() {
            permit.resize(byte_count);
        }
    }

    pub(super) fn server(&self) -> &Server {
        &self.0.server
    }

    /// Raises an existing reservation to at least `byte_count`, unless that needs a wait.
    fn try_reserve(&self, byte_count: usize) -> bool {
        let mut permits = self.0.permits.lock();
        !permits.is_empty()
            && permits.iter_mut().zip(self.list_semaphores()).all(|(permit, semaphore)| {
                let amount = limit_amount(semaphore, byte_count);
                permit.amount() >= amount || permit.try_resize(amount)
            })
    }

    /// Returns the semaphores in the order in which every request acquires them.
    fn list_semaphores(&self) -> impl Iterator<Item = &FairSemaphore> {
        let server = self.server();
        let semaphores =
            [&server.limits().customer_memory, server.dispatcher().resources().call_memory()];
        semaphores.into_iter().skip(if self.0.is_customer { 0 } else { 1 })
    }
}

/// An amount over a share would be granted only when no other request is in progress.
fn limit_amount(semaphore: &FairSemaphore, byte_count: usize) -> usize {
    byte_count.min(semaphore.capacity() / 4 * 3)
}

fn count_body_bytes(response: &Response) -> usize {
    response.body().size_hint().lower() as usize
}

/// Counts a request as waiting for memory until it is dropped.
struct WaiterGuard<'a>(&'a AtomicUsize);

impl<'a> WaiterGuard<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
