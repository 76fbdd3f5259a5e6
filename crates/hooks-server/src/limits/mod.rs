//! What keeps one client from taking what others need: rate limits, turns and the memory budget.
//!
//! A front end [authenticates](crate::Server::authenticate_request) a request,
//! [admits](crate::Server::admit_request) it, and then reads its body and runs its handler through
//! its [`RequestBudget`].

mod admission;
mod budget;
mod peer;
mod rate;
mod slots;
mod state;
mod transfer;

pub use self::budget::RequestBudget;
#[cfg(feature = "api")]
pub(crate) use self::peer::Peer;
pub use self::rate::RateLimit;
pub(crate) use self::state::LimitState;
pub use self::transfer::BodyError;
