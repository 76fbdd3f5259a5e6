//! The choice of a server among several hosts and their addresses.
//!
//! They are tried in order, as in libpq. But libpq waits for each until `connect_timeout`, or
//! without it indefinitely, and a store call must end within its own timeout. So when an attempt
//! is slow, the next one starts beside it, and the first to succeed is used.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hooks_store::{NodeId, StoreError};
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::failure::{Failure, FailureKind};
use super::hosts::Address;
use super::session::{Session, Suitability};
use super::settings::{Credentials, Settings};
use crate::error::{ConnectError, describe_timeout};

/// How long an attempt runs alone, unless `connect_timeout` is set.
const DEFAULT_ATTEMPT_DELAY: Duration = Duration::from_secs(2);

/// How long a slow candidate is tried last, so that not every new connection waits for it.
const DEMOTION_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct HostSelector {
    settings: Arc<Settings>,
    /// The timeout of a store call.
    call_timeout: Duration,
    /// The candidates that were slow recently, each with the time of that attempt.
    demotions: Mutex<HashMap<Candidate, Instant>>,
}

/// An address to connect to, or a host whose name is not yet resolved.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Candidate {
    host_index: usize,
    address: Option<Address>,
}

enum Progress {
    Resolved(Vec<Address>),
    Connected(Box<Session>, Suitability),
}

impl HostSelector {
    pub(super) fn new(settings: Settings, call_timeout: Duration) -> Self {
        Self { settings: Arc::new(settings), call_timeout, demotions: Mutex::default() }
    }

    /// Opens a session on the first suitable server that responds.
    pub(super) async fn open_session(
        &self,
        notifications: Option<&broadcast::Sender<NodeId>>,
    ) -> Result<Session, ConnectError> {
        let credentials = self.load_credentials().await?;
        let hosts = self.settings.hosts.iter().enumerate();
        let hosts =
            hosts.map(|(host_index, it)| Candidate { host_index, address: it.address.clone() });
        let mut waiting = VecDeque::from(self.order_candidates(hosts.collect()));
        let mut running = FuturesUnordered::new();
        let mut fallback = None;
        let mut failures = Vec::new();
        loop {
            let newest = self.take_next(&mut waiting);
            if let Some(candidate) = newest.clone() {
                running.push(self.run_attempt(candidate, &credentials, notifications));
            }
            let delay = self.get_attempt_delay(running.len() + waiting.len());
            let Ok(finished) = tokio::time::timeout(delay, running.next()).await else {
                self.lock_demotions().extend(newest.map(|candidate| (candidate, Instant::now())));
                if waiting.is_empty() && fallback.is_some() {
                    break;
                }
                continue;
            };
            let Some((candidate, result)) = finished else { break };
            match result {
                Ok(Progress::Resolved(addresses)) => {
                    for address in self.order_candidates(addresses).into_iter().rev() {
                        waiting.push_front(Candidate { address: Some(address), ..candidate });
                    }
                }
                Ok(Progress::Connected(session, Suitability::Preferred)) => {
                    self.lock_demotions().remove(&candidate);
                    return Ok(*session);
                }
                Ok(Progress::Connected(session, Suitability::Fallback)) => {
                    fallback.get_or_insert(*session);
                }
                Err(failure) => failures.push((self.describe_candidate(&candidate), failure)),
            }
        }
        fallback.ok_or_else(|| combine_failures(&failures, &credentials.notes))
    }

    async fn load_credentials(&self) -> Result<Credentials, ConnectError> {
        let settings = self.settings.clone();
        let task = tokio::task::spawn_blocking(move || settings.load_credentials());
        let loaded = task.await.map_err(|error| StoreError::unavailable(&error))?;
        loaded.map_err(ConnectError::Settings)
    }

    async fn run_attempt(
        &self,
        candidate: Candidate,
        credentials: &Credentials,
        notifications: Option<&broadcast::Sender<NodeId>>,
    ) -> (Candidate, Result<Progress, Failure>) {
        let Candidate { host_index, address } = candidate.clone();
        let attempt = async {
            let Some(address) = address else {
                let host = &self.settings.hosts[host_index];
                let addresses = tokio::net::lookup_host((host.name.as_str(), host.port)).await?;
                return Ok(Progress::Resolved(addresses.map(Address::Tcp).collect()));
            };
            let session =
                Session::open(&self.settings, credentials, host_index, address, notifications)
                    .await?;
            let suitability = session.check_target().await?;
            Ok(Progress::Connected(Box::new(session), suitability))
        };
        let timeout = self.settings.connect_timeout.unwrap_or(self.call_timeout);
        let result = tokio::time::timeout(timeout, attempt).await.unwrap_or_else(|_| {
            self.lock_demotions().insert(candidate.clone(), Instant::now());
            Err(Failure::from_transient(describe_timeout(timeout)))
        });
        (candidate, result)
    }

    /// Returns a delay that leaves each of `candidate_count` candidates, and then the statement,
    /// an equal share of a call's timeout.
    fn get_attempt_delay(&self, candidate_count: usize) -> Duration {
        let share = self.call_timeout / u32::try_from(candidate_count + 1).unwrap_or(u32::MAX);
        self.settings.connect_timeout.unwrap_or(DEFAULT_ATTEMPT_DELAY).min(share)
    }

    /// Removes the first candidate that is not demoted, or else the first.
    fn take_next(&self, waiting: &mut VecDeque<Candidate>) -> Option<Candidate> {
        let mut demotions = self.lock_demotions();
        demotions.retain(|_, demoted_at| demoted_at.elapsed() < DEMOTION_PERIOD);
        let index = waiting.iter().position(|candidate| !demotions.contains_key(candidate));
        waiting.remove(index.unwrap_or(0))
    }

    /// Applies `load_balance_hosts`.
    fn order_candidates<T>(&self, mut candidates: Vec<T>) -> Vec<T> {
        if self.settings.shuffles_hosts {
            candidates.sort_by_cached_key(|_| RandomState::new().hash_one(0));
        }
        candidates
    }

    fn describe_candidate(&self, candidate: &Candidate) -> String {
        let name = &self.settings.hosts[candidate.host_index].name;
        match &candidate.address {
            None => format!("host {name:?}"),
            Some(Address::Tcp(address)) if address.ip().to_string() != *name => {
                format!("host {name:?} at {address}")
            }
            Some(address) => address.to_string(),
        }
    }

    fn lock_demotions(&self) -> MutexGuard<'_, HashMap<Candidate, Instant>> {
        self.demotions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One permanent failure makes the result permanent: `localhost` with a wrong password often also
/// has an IPv6 address that refuses the connection.
fn combine_failures(failures: &[(String, Failure)], notes: &[String]) -> ConnectError {
    let lines = failures.iter().map(|(server, failure)| format!("{server}: {}", failure.message));
    let mut lines: Vec<_> = lines.collect();
    if failures.iter().all(|(_, failure)| failure.kind == FailureKind::Transient) {
        return StoreError::Unavailable(lines.join(". ")).into();
    }
    lines.extend(notes.iter().map(|note| format!("Note: {note}")));
    ConnectError::Rejected(lines.join(". "))
}
