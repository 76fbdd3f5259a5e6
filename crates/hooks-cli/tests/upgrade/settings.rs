//! Tenants, endpoints and the server's documents are as 0.1 stored them.

use std::time::Duration;

use hooks_dispatch::{
    EndpointConfig, EndpointStatus, Event, Jitter, KeyStatus, MessageSignature, Metadata, Policy,
    Rate, Seek, Signing, StandardVersion, UnavailableReason,
};
use hooks_server::service::{Caller, Capability};
use hooks_server::{AdminToken, Server, Settings};
use serde_json::json;

use crate::fixture::{
    Fixture, ONE_BYTE_SECRET, PRIVATE_KEY, PUBLIC_KEY, ROTATED_SECRET, SECRET, to_timestamp,
};

test_both_stores!(
    tenants_are_preserved,
    endpoint_settings_and_secrets_are_preserved,
    endpoint_health_is_preserved,
    event_type_and_portal_token_are_preserved,
);

async fn tenants_are_preserved(fixture: Fixture) {
    let tenants = fixture.acme.tenants(Seek::oldest(10)).await.unwrap();
    let uids: Vec<_> = tenants.iter().map(|tenant| tenant.config.uid.as_deref()).collect();
    assert_eq!(uids, [Some("acme"), Some("globex")]);
    assert_eq!(tenants[0].id.to_string(), fixture.ids.acme_tenant);
    assert_eq!(tenants[0].config.label, "Acme, Inc.");
    assert_eq!(tenants[0].config.metadata, Metadata::from([("plan".into(), "gold".into())]));
    assert_eq!(tenants[0].updated_at, to_timestamp(0));
    assert_eq!(fixture.acme.key_status().await.unwrap(), KeyStatus::Current);
}

fn build_config(uid: &str) -> EndpointConfig {
    EndpointConfig::new(format!("https://{uid}.example/hooks")).unwrap().uid(uid).secret(SECRET)
}

/// The endpoints of `acme`, in order of registration.
fn build_expected_configs() -> Vec<EndpointConfig> {
    let build_order_config = |uid| build_config(uid).event_types(["order.*"]);
    let mut native = build_order_config("native").label("Billing").secret(ROTATED_SECRET);
    native.url = "https://user:password@native.example/hooks?token=a%2Fb".parse().unwrap();
    native.headers.set("X-Team", "billing").unwrap();
    native.headers.set("X-Api-Key", "test-api-key").unwrap();
    native.metadata.insert("owner".into(), "finance".into());
    let mut disabled = build_config("disabled").event_types(["audit.*"]).topics(["eu"]);
    disabled.disabled = true;
    let hmac = MessageSignature {
        hmac: true,
        label: Some("custom".into()),
        key_id: Some("key-7".into()),
        ..MessageSignature::default()
    };
    let retry_once = Policy::table([Duration::from_secs(60)]).jitter(Jitter::None);
    vec![
        native,
        build_order_config("standard-v1")
            .signing(Signing::Standard(StandardVersion::V1))
            .policy(Policy::standard())
            .max_in_flight(4)
            .rate_limit(Rate::per_second(100)),
        build_order_config("standard-v1a")
            .signing(Signing::Standard(StandardVersion::V1a))
            .secret(PRIVATE_KEY),
        build_order_config("standard-v2a")
            .signing(Signing::Standard(StandardVersion::V2a))
            .secret(PRIVATE_KEY),
        build_order_config("rfc9421-ed25519")
            .signing(MessageSignature::default())
            .secret(PRIVATE_KEY),
        build_order_config("rfc9421-hmac").signing(hmac),
        build_order_config("unsigned").signing(Signing::DangerousUnsigned),
        build_order_config("one-byte")
            .signing(Signing::Standard(StandardVersion::V1))
            .secret(ONE_BYTE_SECRET),
        build_order_config("batched").batched(),
        build_order_config("at-most-once").at_most_once(),
        build_config("ordered").event_types(["ledger.*"]).ordered().policy(retry_once.clone()),
        build_config("failing").event_types(["invoice.*"]).policy(retry_once),
        build_config("replayed").event_types(["refund.*"]),
        disabled,
        build_config("unavailable").event_types(["legacy.*"]).policy(Policy::standard()),
    ]
}

async fn endpoint_settings_and_secrets_are_preserved(fixture: Fixture) {
    let endpoints = fixture.acme.endpoints(Seek::oldest(100)).await.unwrap();
    assert_eq!(endpoints.len(), 15);
    for (endpoint, expected) in endpoints.iter().zip(build_expected_configs()) {
        assert_eq!(endpoint.config, expected);
        let expected_public_key = expected.signing.is_asymmetric().then_some(PUBLIC_KEY);
        assert_eq!(endpoint.public_key().as_deref(), expected_public_key);
    }
    assert_eq!(fixture.acme.count_endpoints().await.unwrap(), 15);
    assert_eq!(fixture.acme.find_endpoint("removed").await.unwrap(), None);

    let endpoints = fixture.globex.endpoints(Seek::oldest(100)).await.unwrap();
    let configs: Vec<_> = endpoints.into_iter().map(|endpoint| endpoint.config).collect();
    assert_eq!(configs, [build_config("globex").ordered()]);

    // A stored secret that is too short for a new endpoint does not prevent other changes.
    let one_byte = fixture.find_endpoint("one-byte").await;
    let updated = fixture.acme.update_endpoint(one_byte, |config| {
        config.label = "Renamed".into();
        Ok(())
    });
    assert_eq!(updated.await.unwrap().secret(), ONE_BYTE_SECRET);
}

async fn endpoint_health_is_preserved(fixture: Fixture) {
    for endpoint in fixture.acme.endpoints(Seek::oldest(100)).await.unwrap() {
        let uid = endpoint.config.uid.as_deref().unwrap();
        let expected = match uid {
            "disabled" => EndpointStatus::Disabled,
            "unavailable" => EndpointStatus::Unavailable {
                since: to_timestamp(0),
                reason: UnavailableReason::Gone,
            },
            _ => EndpointStatus::Enabled,
        };
        assert_eq!(endpoint.status(), expected, "status of {uid}");
    }
    let failing = fixture.acme.endpoint(fixture.find_endpoint("failing").await).await.unwrap();
    let run = failing.health.run.unwrap();
    assert_eq!((run.failures, run.since, run.last), (3, to_timestamp(0), to_timestamp(90)));
}

async fn event_type_and_portal_token_are_preserved(fixture: Fixture) {
    let admin_token = AdminToken::generate().parse().unwrap();
    let settings = Settings::new(admin_token, "https://hooks.example").unwrap();
    let server = Server::new(fixture.acme.clone(), settings);

    let event_types = server.event_types().list(Seek::oldest(10)).await.unwrap();
    let [event_type] = &event_types[..] else { panic!("expected one: {event_types:?}") };
    assert_eq!(event_type.name, "order.paid");
    assert_eq!(event_type.description, "An order was paid");
    assert_eq!(
        event_type.get_latest_schema(),
        Some(&json!({"type": "object", "required": ["id"]}))
    );
    assert_eq!(event_type.group_name.as_deref(), Some("orders"));
    assert_eq!(event_type.feature_flags, ["beta".to_owned()].into());
    assert_eq!(event_type.created_at, to_timestamp(90));
    assert!(
        server.event_types().validate_event(&Event::new("order.paid", r#"{"id":1}"#)).await.is_ok()
    );
    assert!(server.event_types().validate_event(&Event::new("order.paid", "{}")).await.is_err());

    let caller = server.tokens().authenticate(fixture.ids.portal_token).await.unwrap();
    let Some(Caller::Customer { tenant, grant }) = caller else { panic!("got {caller:?}") };
    assert_eq!(tenant.to_string(), fixture.ids.acme_tenant);
    assert_eq!(grant.capabilities, [Capability::CreateAttempts, Capability::ManageEndpoint].into());
    assert_eq!(grant.feature_flags, ["beta".to_owned()].into());
    assert_eq!(grant.session_id.as_deref(), Some("session-1"));
    fixture.clock.set(to_timestamp(90) + Duration::from_hours(7 * 24));
    assert_eq!(server.tokens().authenticate(fixture.ids.portal_token).await.unwrap(), None);
}
