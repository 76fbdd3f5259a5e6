//! The store's state and capabilities. Each store trait is implemented in its own module.

use std::fmt;
use std::sync::Arc;

use hooks_store::{EventLog, Notifications, Outbox, Result, Statistics, Store, StoreError};

use crate::connection::{NotificationListener, PostgresPool};
use crate::staging::StagingBudget;

/// A store in a PostgreSQL database. Clones share their connections.
#[derive(Clone)]
pub struct PostgresStore {
    // Separate pools, so that one kind of call cannot take all the connections.
    pub(crate) publish_pool: PostgresPool,
    pub(crate) worker_pool: PostgresPool,
    pub(crate) general_pool: PostgresPool,
    pub(crate) staging_budget: Arc<StagingBudget>,
    /// `None` if notifications are turned off.
    pub(crate) listener: Option<Arc<NotificationListener>>,
}

impl Store for PostgresStore {
    fn outbox(&self) -> Result<&dyn Outbox> {
        Ok(self)
    }

    fn event_log(&self) -> Result<&dyn EventLog> {
        Ok(self)
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Ok(self)
    }

    fn notifications(&self) -> Result<&dyn Notifications> {
        match self.listener {
            Some(_) => Ok(self),
            None => Err(StoreError::Unsupported("notifications")),
        }
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}
