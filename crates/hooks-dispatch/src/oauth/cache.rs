//! A node's access tokens, and its token requests in progress. Times are on the monotonic clock.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use hooks_core::oauth::AccessToken;
use hooks_core::{EndpointId, Failure, TenantId, Timestamp};
use parking_lot::RwLock;
use tokio::sync::watch;

/// The time between two failed renewals of a token that is still usable.
const RENEWAL_RETRY_DELAY: Duration = Duration::from_secs(5);
/// A receiver that rejects every token causes one token request in this time.
const REPLACEMENT_INTERVAL: Duration = Duration::from_secs(10);
/// The memory of a token's allocations and map entry, beside its text.
const TOKEN_OVERHEAD_BYTES: usize = 256;

pub(super) type RenewalResult = Result<Arc<CachedToken>, Failure>;
pub(super) type RenewalSender = watch::Sender<Option<RenewalResult>>;
pub(super) type RenewalReceiver = watch::Receiver<Option<RenewalResult>>;

/// Whose token it is, and the settings that it is valid for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TokenKey {
    pub(super) tenant: TenantId,
    pub(super) endpoint: EndpointId,
    pub(super) digest: [u8; 32],
}

pub(crate) struct CachedToken {
    pub(crate) token: AccessToken,
    key: TokenKey,
    received_at: Timestamp,
    /// Starts as the token's own time, and moves when a renewal starts.
    renew_at_micros: AtomicI64,
    /// Whether it replaced a token that got a 401, and has itself got nothing else yet.
    is_unproven: AtomicBool,
    is_rejected: AtomicBool,
}

impl CachedToken {
    /// Records a response other than 401.
    pub(crate) fn mark_accepted(&self) {
        if self.is_unproven.load(Relaxed) {
            self.is_unproven.store(false, Relaxed);
        }
    }

    /// Records a 401, and returns whether the token is to be replaced. It is not if replacing its
    /// predecessor has just failed to help.
    pub(crate) fn mark_rejected(&self, now: Timestamp) -> bool {
        if !self.is_unproven.load(Relaxed) || now >= self.received_at + REPLACEMENT_INTERVAL {
            self.is_rejected.store(true, Relaxed);
        }
        self.is_rejected.load(Relaxed)
    }

    pub(super) fn is_usable(&self, now: Timestamp) -> bool {
        now < self.token.usable_until && !self.is_rejected.load(Relaxed)
    }

    fn is_renewal_due(&self, now: Timestamp) -> bool {
        i64::from(now) >= self.renew_at_micros.load(Relaxed)
    }

    fn size_bytes(&self) -> usize {
        TOKEN_OVERHEAD_BYTES + self.token.authorization.len()
    }
}

/// What a request must do to get a token.
pub(super) enum TokenLookup {
    Ready(Arc<CachedToken>),
    /// Wait for the renewal in progress.
    Wait(RenewalReceiver),
    /// Start a renewal, and call [`TokenCache::end_renewal`] after it. `current` is still usable.
    Renew {
        sender: RenewalSender,
        receiver: RenewalReceiver,
        current: Option<Arc<CachedToken>>,
    },
    /// A renewal with the endpoint's other settings is in progress.
    Busy,
}

pub(crate) struct TokenCache {
    capacity_bytes: usize,
    state: RwLock<CacheState>,
}

#[derive(Default)]
struct CacheState {
    tokens: HashMap<EndpointId, Arc<CachedToken>>,
    size_bytes: usize,
    renewals: HashMap<EndpointId, (TokenKey, RenewalSender)>,
}

impl TokenCache {
    pub(crate) fn new(capacity_bytes: usize) -> Self {
        Self { capacity_bytes, state: RwLock::default() }
    }

    pub(super) fn look_up_token(&self, key: TokenKey, now: Timestamp) -> TokenLookup {
        if let Some(token) = self.state.read().find_usable_token(key, now)
            && !token.is_renewal_due(now)
        {
            return TokenLookup::Ready(token);
        }
        let mut state = self.state.write();
        let current = state.find_usable_token(key, now);
        match (current, state.renewals.get(&key.endpoint)) {
            (Some(token), renewal) if renewal.is_some() || !token.is_renewal_due(now) => {
                TokenLookup::Ready(token)
            }
            (_, Some((renewed, sender))) if *renewed == key => {
                TokenLookup::Wait(sender.subscribe())
            }
            (_, Some(_)) => TokenLookup::Busy,
            (current, None) => {
                if let Some(token) = &current {
                    token.renew_at_micros.store((now + RENEWAL_RETRY_DELAY).into(), Relaxed);
                }
                let (sender, receiver) = watch::channel(None);
                state.renewals.insert(key.endpoint, (key, sender.clone()));
                TokenLookup::Renew { sender, receiver, current }
            }
        }
    }

    pub(super) fn insert_token(
        &self,
        key: TokenKey,
        token: AccessToken,
        now: Timestamp,
    ) -> Arc<CachedToken> {
        let mut state = self.state.write();
        let previous = state.remove_token(key.endpoint).filter(|previous| previous.key == key);
        let token = Arc::new(CachedToken {
            key,
            received_at: now,
            renew_at_micros: AtomicI64::new(token.renew_at.into()),
            is_unproven: previous.is_some_and(|it| it.is_rejected.load(Relaxed)).into(),
            is_rejected: false.into(),
            token,
        });
        state.size_bytes += token.size_bytes();
        state.tokens.insert(key.endpoint, token.clone());
        if state.size_bytes > self.capacity_bytes {
            // Evicting an eighth at once spreads the cost of sorting over many insertions.
            state.evict_tokens(self.capacity_bytes / 8 * 7, now);
        }
        token
    }

    pub(super) fn end_renewal(&self, endpoint: EndpointId) {
        self.state.write().renewals.remove(&endpoint);
    }

    /// The number of requests that wait for a token request beside the first that does.
    pub(crate) fn count_extra_waiters(&self) -> usize {
        let state = self.state.read();
        state.renewals.values().map(|(_, sender)| sender.receiver_count().saturating_sub(1)).sum()
    }
}

impl CacheState {
    fn find_usable_token(&self, key: TokenKey, now: Timestamp) -> Option<Arc<CachedToken>> {
        let token = self.tokens.get(&key.endpoint)?;
        if token.key == key && token.is_usable(now) { Some(token.clone()) } else { None }
    }

    fn remove_token(&mut self, endpoint: EndpointId) -> Option<Arc<CachedToken>> {
        let token = self.tokens.remove(&endpoint)?;
        self.size_bytes -= token.size_bytes();
        Some(token)
    }

    /// Evicts the unusable tokens, and then the oldest of whichever tenant holds the most bytes.
    fn evict_tokens(&mut self, target_bytes: usize, now: Timestamp) {
        let mut tokens: Vec<_> = self.tokens.values().collect();
        tokens.sort_unstable_by_key(|token| Reverse((token.received_at, token.key.endpoint)));
        let mut tenant_bytes = HashMap::<TenantId, usize>::default();
        let mut ranked = Vec::with_capacity(tokens.len());
        for token in tokens {
            let mut rank = usize::MAX;
            if token.is_usable(now) {
                let held_bytes = tenant_bytes.entry(token.key.tenant).or_default();
                *held_bytes += token.size_bytes();
                rank = *held_bytes;
            }
            ranked.push((rank, token.key.endpoint));
        }
        // The sort is stable, so among equal ranks the oldest token is last.
        ranked.sort_by_key(|(rank, _)| *rank);
        while self.size_bytes > target_bytes
            && let Some((_, endpoint)) = ranked.pop()
        {
            self.remove_token(endpoint);
        }
    }
}
