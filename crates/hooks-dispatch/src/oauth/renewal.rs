//! Gets a request its access token: from the cache, or from a renewal that requests share.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::scheduler::Job;
use hooks_core::{Endpoint, Failure, FailureKind, Secret};
use tracing::Instrument;

use super::cache::{RenewalReceiver, RenewalResult, RenewalSender, TokenKey, TokenLookup};
use super::refresh_tokens::{read_refresh_token, replace_refresh_token};
use super::token_request::{create_failure, request_token};
use crate::dispatcher::Shared;
use crate::{Dispatcher, Error};

const SAVE_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Ends the task of a dispatcher whose store never comes back.
const MAX_SAVE_DURATION: Duration = Duration::from_hours(24);

/// Returns an access token for the endpoint of `job`, or a redacted failure.
pub(crate) async fn get_token(shared: &Arc<Shared>, job: &Job) -> RenewalResult {
    let endpoint = job.endpoint();
    let key =
        TokenKey { tenant: endpoint.tenant, endpoint: endpoint.id, digest: job.get_oauth_digest() };
    match shared.tokens.look_up_token(key, shared.config.clocks.monotonic.now()) {
        TokenLookup::Ready(token) => Ok(token),
        TokenLookup::Wait(receiver) => wait_for_renewal(shared, receiver).await,
        TokenLookup::Busy => Err(create_local_failure("another token request is in progress")),
        TokenLookup::Renew { sender, receiver, current } => {
            let dispatcher = Dispatcher {
                shared: shared.clone(),
                scope: key.tenant.into(),
                creates_tenant: false,
            };
            let renewal = Renewal { dispatcher, key, sender };
            // A task of its own, so that an aborted request cannot lose a rotated refresh token.
            tokio::spawn(renewal.run(endpoint.clone()).in_current_span());
            wait_for_renewal(shared, receiver).await.or_else(|failure| {
                current
                    .filter(|token| token.is_usable(shared.config.clocks.monotonic.now()))
                    .ok_or(failure)
            })
        }
    }
}

/// The transport limits the token request to the timeout. The store gets as much again.
async fn wait_for_renewal(shared: &Shared, mut receiver: RenewalReceiver) -> RenewalResult {
    let deadline = shared.config.clocks.monotonic.sleep(shared.config.timeout.saturating_mul(2));
    let renewed = async { receiver.wait_for(Option::is_some).await.ok()?.clone() };
    tokio::select! {
        biased;
        result = renewed => result.unwrap_or_else(|| Err(create_failure("the transport panicked"))),
        () = deadline => Err(create_local_failure("the token request waits for the store")),
    }
}

fn create_local_failure(detail: &str) -> Failure {
    Failure { kind: FailureKind::Local, detail: detail.to_owned() }
}

/// An endpoint's one renewal in progress. Dropping it lets the next one start.
struct Renewal {
    /// Acts for the endpoint's tenant.
    dispatcher: Dispatcher,
    key: TokenKey,
    sender: RenewalSender,
}

impl Renewal {
    async fn run(self, endpoint: Endpoint) {
        let result = self.renew_token(&endpoint).await;
        let sender = self.sender.clone();
        drop(self);
        sender.send_replace(Some(result));
    }

    async fn renew_token(&self, endpoint: &Endpoint) -> RenewalResult {
        let shared = &self.dispatcher.shared;
        let oauth = endpoint.config.oauth.as_ref();
        let oauth = oauth.ok_or_else(|| create_failure("the endpoint has no OAuth client"))?;
        // Read every time, because another node may have rotated it.
        let refresh_token = match read_refresh_token(&self.dispatcher, endpoint).await {
            Ok(token) => token,
            Err(Error::Unreadable(_)) => {
                return Err(create_failure("the stored refresh token is corrupt: set a new one"));
            }
            Err(error) => return Err(create_local_failure(&error.to_string())),
        };
        let (result, next_token) =
            request_token(shared, endpoint, oauth, refresh_token.as_ref()).await;
        if let Some((spent, next)) = refresh_token.zip(next_token)
            && spent != next
        {
            self.save_refresh_token(endpoint, &spent, &next).await;
        }
        Ok(shared.tokens.insert_token(self.key, result?, shared.config.clocks.monotonic.now()))
    }

    /// Retries while the store fails, since `next` may be the only valid refresh token. Meanwhile
    /// the endpoint's requests spend no attempt.
    async fn save_refresh_token(&self, endpoint: &Endpoint, spent: &Secret, next: &Secret) {
        let clock = &self.dispatcher.shared.config.clocks.monotonic;
        let deadline = clock.now() + MAX_SAVE_DURATION;
        loop {
            let error = match replace_refresh_token(&self.dispatcher, endpoint, spent, next).await {
                Ok(()) | Err(Error::UnknownTenant(_)) => return,
                Err(error) => error,
            };
            if clock.now() >= deadline || matches!(error, Error::Unreadable(_)) {
                tracing::error!(endpoint = %endpoint.id, %error, "a rotated refresh token is lost");
                return;
            }
            let retry = clock.sleep(SAVE_RETRY_DELAY);
            let failure = create_local_failure("a rotated refresh token waits for the store");
            if self.sender.send_replace(Some(Err(failure))).is_none() {
                tracing::warn!(endpoint = %endpoint.id, %error, "retrying to save a refresh token");
            }
            retry.await;
        }
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.dispatcher.shared.tokens.end_renewal(self.key.endpoint);
    }
}
