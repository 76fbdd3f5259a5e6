//! How long each page of the portal takes, on a store that [`crate::history`] has filled.

use std::time::Duration;

use anyhow::{Result, ensure};
use hooks_dispatch::{DeliveryId, Dispatcher, Repair};
use hooks_portal::Portal;
use hooks_server::service::Grant;
use hooks_server::{AdminToken, Server, Settings};
use http_body_util::BodyExt;
use hyper::Request;
use tower::ServiceExt;

use crate::timing::measure_median_ms;

const TOKEN_LIFETIME: Duration = Duration::from_hours(1);

/// The median time of each page, from its request to its last byte, with no socket between.
pub(crate) async fn time_pages(dispatcher: Dispatcher, id: DeliveryId) -> Result<Vec<String>> {
    let DeliveryId { event, endpoint } = id;
    let tenant = dispatcher.tenant("0").get_tenant().await?.id;
    let task = dispatcher.tenant("0").repair(endpoint, Repair::replay_failed()).await?.id;
    let settings = Settings::new(AdminToken::generate().parse()?, "https://example.com")?;
    let server = Server::new(dispatcher, settings);
    let customer = server.tokens().issue(tenant, &Grant::full(), TOKEN_LIFETIME).await?;
    let operator = server.tokens().issue_operator(TOKEN_LIFETIME).await?;
    let portal = Portal::new(server, "/")?;

    let customer_pages = [
        ("endpoints", "endpoints".to_owned()),
        ("add", "endpoints/new".to_owned()),
        ("endpoint", format!("endpoints/{endpoint}")),
        ("endpoint, month", format!("endpoints/{endpoint}?span=Month")),
        ("edit", format!("endpoints/{endpoint}/edit")),
        ("signing", format!("endpoints/{endpoint}/signing")),
        ("replay", format!("endpoints/{endpoint}/replay")),
        ("progress", format!("replays/{task}")),
        ("events", "events".to_owned()),
        ("events, older", format!("events?before={event}")),
        ("events, failed", "events?status=failed".to_owned()),
        ("events, no match", "events?event_type=never.*".to_owned()),
        ("event", format!("events/{event}")),
        ("event types", "event-types".to_owned()),
    ]
    .map(|(name, rest)| (name, format!("/t/{tenant}/{rest}"), &customer));
    let operator_pages = [
        ("overview", ""),
        ("overview, month", "?span=Month"),
        ("dead letters", "/dead-letters"),
        ("tenants", "/tenants"),
    ]
    .map(|(name, rest)| (name, format!("/operator{rest}"), &operator));

    let router = portal.router();
    let mut notes = Vec::new();
    for (name, path, token) in customer_pages.into_iter().chain(operator_pages) {
        let open = || async {
            let request = Request::get(&path).header("cookie", format!("hooks_portal={token}"));
            let response = router.clone().oneshot(request.body(String::new())?).await?;
            ensure!(response.status() == 200, "{path} returned {}", response.status());
            Ok(response.into_body().collect().await?)
        };
        notes.push(format!("page {name} {:.1} ms", measure_median_ms(open).await?));
    }
    Ok(notes)
}
