//! A caller's access to one tenant.

use hooks_dispatch::{Dispatcher, ShareKey, TenantRef};

use super::caller::Caller;
use super::operational::OPERATIONS_TENANT;
use crate::error::{Error, Result};
use crate::server::Server;

/// The operations on one tenant, on behalf of a caller who may access it. Each operation checks
/// the capability that it requires.
///
/// ```
/// # use hooks_dispatch::{TenantConfig, testing::TestKit};
/// # use hooks_server::{AdminToken, Server, Settings};
/// use hooks_server::service::{Caller, Grant};
///
/// # #[tokio::main] async fn main() -> hooks_server::Result<()> {
/// # let settings = Settings::new(AdminToken::generate().parse()?, "https://hooks.example")?;
/// # let server = Server::new(TestKit::new().await?.dispatcher, settings);
/// let tenant = server.dispatcher().create_tenant(TenantConfig::new("acme")).await?.id;
/// let admin = server.open_tenant(Caller::Admin, tenant).await?;
/// let endpoint = admin.create_endpoint("https://acme.example/hooks", |_| Ok(())).await?;
///
/// let viewer = Caller::Customer { tenant, grant: Grant::read_only() };
/// let viewer = server.open_tenant(viewer, "acme").await?;
/// assert!(viewer.remove_endpoint(endpoint.id).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TenantService {
    pub(super) server: Server,
    pub(super) caller: Caller,
    pub(super) dispatcher: Dispatcher,
    share_key: ShareKey,
}

impl Server {
    /// Returns the operations on `tenant` for `caller`. No operation creates the tenant.
    ///
    /// A customer gets [`Error::NotFound`] for every tenant but their own, whether or not it
    /// exists. The store is read only when a customer passes a uid.
    pub async fn open_tenant(
        &self,
        caller: Caller,
        tenant: impl Into<TenantRef>,
    ) -> Result<TenantService> {
        let tenant = tenant.into();
        let is_allowed = match (&tenant, caller.tenant()) {
            (TenantRef::Uid(uid), _) if &**uid == OPERATIONS_TENANT => false,
            (_, None) => true,
            (TenantRef::Id(id), Some(own_id)) => *id == own_id,
            (TenantRef::Uid(uid), Some(own_id)) => {
                // Boxed to keep this future small on the publish path.
                let own = Box::pin(self.dispatcher().existing_tenant(own_id).get_tenant()).await?;
                own.config.uid.as_deref() == Some(&**uid)
            }
        };
        if !is_allowed {
            return Err(Error::not_found("application", tenant));
        }
        let tenant = caller.tenant().map_or(tenant, TenantRef::Id);
        let share_key = caller.get_share_key(Some(&tenant));
        let dispatcher = self.dispatcher().existing_tenant(tenant);
        Ok(TenantService { server: self.clone(), caller, dispatcher, share_key })
    }

    /// Returns the operations on [`OPERATIONS_TENANT`], which is created with its first endpoint.
    /// `caller` must be [`Caller::Admin`].
    pub fn open_operations_tenant(&self, caller: Caller) -> Result<TenantService> {
        caller.require_admin()?;
        let dispatcher = self.dispatcher().tenant(OPERATIONS_TENANT);
        let share_key = caller.get_share_key(None);
        Ok(TenantService { server: self.clone(), caller, dispatcher, share_key })
    }
}

impl TenantService {
    /// Returns the server.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Returns the caller on whose behalf the operations run.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Returns the tenant's dispatcher, for reads that every token may make. The dispatcher checks
    /// no capability and redacts nothing.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    pub(crate) fn share_key(&self) -> ShareKey {
        self.share_key
    }
}

/// Parses a request parameter that is documented to take a tenant's id or uid.
///
/// Text in the form of an id is an id. Do not use this for a name that a customer chose, which
/// converts with `TenantRef::from`.
pub fn parse_tenant_ref(id_or_uid: &str) -> TenantRef {
    match id_or_uid.parse() {
        Ok(id) => TenantRef::Id(id),
        Err(_) => TenantRef::from(id_or_uid),
    }
}
