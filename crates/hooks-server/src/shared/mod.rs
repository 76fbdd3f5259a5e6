//! Types that the API and the portal share, beside [the service layer](crate::service).

mod scheme;

pub use self::scheme::Scheme;
pub use crate::limits::{BodyError, RequestBudget};
