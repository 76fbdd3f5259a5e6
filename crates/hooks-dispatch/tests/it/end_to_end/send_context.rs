//! What the worker tells a transport about a request.

use hooks_dispatch::{
    Dispatcher, EndpointConfig, MemoryStore, Outcome, Request, SendContext, StatusCode, TenantId,
    Transport, async_trait,
};
use tokio::sync::mpsc;

use super::fixture::create_event;

struct TenantRecorder(mpsc::UnboundedSender<TenantId>);

#[async_trait]
impl Transport for TenantRecorder {
    async fn send(&self, _: Request) -> Outcome {
        Outcome::answered(StatusCode::OK)
    }

    async fn send_with_context(&self, request: Request, context: SendContext) -> Outcome {
        self.0.send(context.tenant).unwrap();
        self.send(request).await
    }
}

#[tokio::test]
async fn a_transport_is_told_the_tenant_of_each_request() {
    let (sender, mut tenants) = mpsc::unbounded_channel();
    let builder = Dispatcher::builder(MemoryStore::new()).transport(TenantRecorder(sender));
    let dispatcher = builder.build().await.unwrap();
    let worker = dispatcher.start_worker();

    for uid in ["first", "second"] {
        let tenant = dispatcher.tenant(uid);
        let config = EndpointConfig::new("https://shop.example/").unwrap();
        let endpoint = tenant.register(config).await.unwrap();
        tenant.publish(create_event()).await.unwrap();
        worker.idle().await;

        assert_eq!(tenants.try_recv(), Ok(endpoint.tenant));
    }
}
