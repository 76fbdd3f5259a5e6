//! `--demo`: a sample application, its receivers, and periodic events.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::routing::{MethodRouter, post};
use hooks_dispatch::{
    Blocked, Builder, Dispatcher, Endpoint, Event, HttpTransport, InvalidInput, IpNet, Outcome,
    Policy, Request, SendContext, TenantConfig, Transport, async_trait,
};
use hooks_portal::Portal;
use hooks_server::Server;
use hooks_server::service::Tokens;
use hooks_verify::{Scheme, Verifier, VerifyLayer};
use http::{StatusCode, Uri};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};

use super::banner::Banner;

const APPLICATION: &str = "acme";
const EVENT_TYPES: [&str; 4] = ["order.paid", "order.shipped", "invoice.sent", "order.refunded"];
const EVENT_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Demo {
    /// Serves the healthy receiver and the flaky one.
    listener: TcpListener,
    /// Reserves a port without listening on it, so that connections to it fail.
    closed_socket: TcpSocket,
}

impl Demo {
    pub(super) async fn bind() -> Result<Self> {
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let closed_socket = TcpSocket::new_v4()?;
        closed_socket.bind(any_port)?;
        Ok(Self { listener: TcpListener::bind(any_port).await?, closed_socket })
    }

    /// Exempts the receivers from the address guard, and shortens the retry delays.
    pub(super) fn configure(&self, builder: Builder, guarded: HttpTransport) -> Result<Builder> {
        let receivers = [self.listener.local_addr()?, self.closed_socket.local_addr()?];
        let local = HttpTransport::builder().allow_network(IpNet::from(receivers[0].ip()));
        Ok(builder
            .transport(DemoTransport { receivers, local: local.build()?, guarded })
            .policy(Policy::standard().waits([1, 3, 5].map(Duration::from_secs)))
            .retention(Duration::from_hours(1)))
    }

    /// Starts the receivers and the publisher, which run until the process exits.
    pub(super) async fn start(
        self,
        server: &Server,
        portal: &Portal,
        banner: &mut Banner,
    ) -> Result<()> {
        let mut config = TenantConfig::new(APPLICATION);
        config.label = "Acme".into();
        register_event_types(server).await?;
        let tenant = server.dispatcher().create_tenant(config).await?;
        let tenant = server.dispatcher().tenant(tenant.id);
        let register = async |address: SocketAddr, name: &str, label: &str| {
            let config = server.new_endpoint(&format!("http://{address}/{name}"))?;
            anyhow::Ok(tenant.register(config.uid(name).label(label)).await?)
        };
        let open_address = self.listener.local_addr()?;
        let healthy = register(open_address, "healthy", "Accepts every message").await?;
        let flaky = register(open_address, "flaky", "Fails three requests in five").await?;
        register(self.closed_socket.local_addr()?, "dead", "Accepts no connection").await?;

        let receivers = Router::new()
            .route("/healthy", build_receiver(&healthy, 0)?)
            .route("/flaky", build_receiver(&flaky, 3)?);
        tokio::spawn(async move {
            let _reserved = self.closed_socket;
            axum::serve(self.listener, receivers).await
        });
        tenant.publish(build_order_event(1)?).await?;
        tokio::spawn(publish_periodically(tenant));

        banner.add_row("demo", "the application acme, with the endpoints healthy, flaky and dead");
        let token = server.tokens().issue_operator(Tokens::MAX_LIFETIME).await?;
        banner.add_row("open this", portal.link(&token));
        banner.suggest_command("hooks status");
        banner.suggest_command("hooks why acme order-1");
        banner.suggest_command("hooks replay acme flaky --since 1h");
        banner.suggest_post(
            "/app/acme/msg",
            r#"{"eventType": "order.paid", "payload": {"order": 42}}"#,
        );
        Ok(())
    }
}

async fn register_event_types(server: &Server) -> Result<()> {
    for name in EVENT_TYPES {
        let number = json!({"type": "integer", "minimum": 1});
        let properties = json!({"type": {"const": name}, "order": number, "cents": number});
        let stored = server.event_types().put(name, |entry, _| {
            entry.description = format!("An {}.", name.replace('.', " was "));
            entry.schemas.insert("1".into(), json!({"type": "object", "properties": properties}));
            Ok(())
        });
        stored.await?;
    }
    Ok(())
}

/// Builds a handler that verifies each request, then fails `failure_count` of every five.
fn build_receiver(endpoint: &Endpoint, failure_count: usize) -> Result<MethodRouter> {
    let request_count = Arc::new(AtomicUsize::new(0));
    let handle_request = move || {
        std::future::ready(match request_count.fetch_add(1, Ordering::Relaxed) % 5 {
            index if index < failure_count => {
                (StatusCode::INTERNAL_SERVER_ERROR, "simulated failure")
            }
            _ => (StatusCode::OK, "accepted"),
        })
    };
    let verifier = Verifier::new(Scheme::standard(), [endpoint.secret()])?;
    Ok(post(handle_request).layer(VerifyLayer::new(verifier)))
}

fn build_order_event(number: usize) -> Result<Event> {
    let event_type = EVENT_TYPES[(number - 1) % EVENT_TYPES.len()];
    let payload = json!({"type": event_type, "order": number, "cents": 500 + number * 731 % 9000});
    Ok(Event::json(event_type, &payload)?.uid(format!("order-{number}")))
}

/// Publishes an event every [`EVENT_INTERVAL`], until the application is deleted.
async fn publish_periodically(tenant: Dispatcher) -> Result<()> {
    for number in 2.. {
        tokio::time::sleep(EVENT_INTERVAL).await;
        match tenant.publish(build_order_event(number)?).await {
            Ok(_) | Err(hooks_dispatch::Error::UidTaken(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Exempts only the demo's receivers from the address guard, by address and port. Allowing loopback
/// would expose every local service to anyone who can add an endpoint.
struct DemoTransport {
    receivers: [SocketAddr; 2],
    local: HttpTransport,
    guarded: HttpTransport,
}

impl DemoTransport {
    fn select_transport(&self, uri: &Uri) -> &HttpTransport {
        match uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
            Some(address) if self.receivers.contains(&address) => &self.local,
            _ => &self.guarded,
        }
    }
}

#[async_trait]
impl Transport for DemoTransport {
    async fn send(&self, request: Request) -> Outcome {
        self.select_transport(&request.uri).send(request).await
    }

    async fn send_with_context(&self, request: Request, context: SendContext) -> Outcome {
        self.select_transport(&request.uri).send_with_context(request, context).await
    }

    fn supports_endpoint_tls(&self) -> bool {
        true
    }

    fn check_scheme(&self, uri: &Uri) -> Result<(), InvalidInput> {
        self.select_transport(uri).check_scheme(uri)
    }

    fn check(&self, uri: &Uri) -> Result<(), Blocked> {
        self.select_transport(uri).check(uri)
    }
}
