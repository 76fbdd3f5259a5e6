//! The service layer: each operation that the API and the portal both offer, written once with its
//! authorization and validation. A front end only parses a request and renders the result.
//!
//! | for | start from |
//! |---|---|
//! | authenticating a caller, and issuing or revoking tokens | [`Server::tokens`] |
//! | the limits that a front end applies to each request | [`Server::authenticate_request`] |
//! | a tenant's endpoints, secrets, deliveries and replays | [`Server::open_tenant`] |
//! | the catalog of event types | [`Server::event_types`] |

mod authentication;
mod caller;
mod deliveries;
mod endpoint_editor;
mod endpoints;
mod event_type;
mod event_types;
pub(crate) mod operational;
mod quotas;
mod replays;
mod retry_schedule;
#[cfg(feature = "api")]
mod schemas;
mod secrets;
mod selection;
mod tenant;
mod tokens;
mod transformations;
mod visibility;

pub use self::authentication::{AuthenticationSummary, OAuthGrantType, OAuthMethod, OAuthSummary};
pub use self::caller::{Caller, Capability, Grant};
pub use self::deliveries::{DeliveryExplanation, RedactedAttempt};
pub use self::endpoint_editor::EndpointEditor;
pub use self::event_type::EventType;
pub use self::event_types::EventTypes;
pub use self::operational::OPERATIONS_TENANT;
pub use self::replays::{IndexedTask, ReplayRequest, TaskKind};
#[cfg(feature = "api")]
pub(crate) use self::retry_schedule::replace_delays;
pub use self::selection::parse_selection;
pub use self::tenant::{TenantService, parse_tenant_ref};
pub use self::tokens::Tokens;
pub(crate) use self::tokens::parse_token_owner;
pub use self::visibility::{get_userinfo, is_sensitive_header};
#[cfg(doc)]
use crate::Server;
