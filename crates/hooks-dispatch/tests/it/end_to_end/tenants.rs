//! Tenants and their isolation.

use std::time::Duration;

use futures_util::future::join_all;
use hooks_dispatch::{AttemptScope, DeliveryId, Dispatcher, Error, Seek, TenantConfig};

use super::fixture::{TestFixture, create_event, expect_one, get_only_delivery, get_sorted_paths};
use crate::backend::Backend;

test_every_store!(
    an_event_stays_within_its_tenant,
    no_call_reaches_what_another_tenant_owns,
    concurrent_nodes_create_a_new_tenant_once,
    an_unknown_tenant_cannot_publish,
    a_uid_formatted_like_an_id_does_not_select_that_tenant,
    a_removed_tenant_is_unknown_by_id,
    a_reassigned_uid_routes_to_its_new_tenant,
    a_removed_tenant_gets_no_requests_and_its_uid_inherits_nothing,
);

async fn an_event_stays_within_its_tenant(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/default").await;
    let acme = fixture
        .dispatcher
        .tenant("acme")
        .register(fixture.configure_endpoint("/acme"))
        .await
        .unwrap()
        .tenant;
    fixture
        .dispatcher
        .tenant("Acme")
        .register(fixture.configure_endpoint("/capital"))
        .await
        .unwrap();

    for (tenant, path) in [
        (fixture.dispatcher.clone(), "/default"),
        (fixture.dispatcher.tenant("acme"), "/acme"),
        (fixture.dispatcher.tenant(acme), "/acme"),
        (fixture.dispatcher.tenant("Acme"), "/capital"),
    ] {
        tenant.publish(create_event()).await.unwrap();
        assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), [path]);
    }
}

/// Makes every call that takes an endpoint, event or delivery id, and returns their errors.
async fn try_every_call(tenant: &Dispatcher, id: DeliveryId) -> Vec<Option<Error>> {
    let DeliveryId { event: event_id, endpoint } = id;
    let attempts_in = |scope| tenant.attempts_in(scope, None, Seek::oldest(9));
    vec![
        tenant.endpoint(endpoint).await.err(),
        tenant.event(event_id).await.err(),
        tenant.delivery(id).await.err(),
        tenant.deliveries_of(event_id, Seek::oldest(9)).await.err(),
        tenant.deliveries_to(endpoint, None, Seek::oldest(9)).await.err(),
        tenant.attempts(id).await.err(),
        attempts_in(AttemptScope::Event(event_id)).await.err(),
        attempts_in(AttemptScope::Endpoint(endpoint)).await.err(),
        tenant.outcome(id).await.err(),
        tenant.publish_to(endpoint, create_event()).await.err(),
        tenant.update_endpoint(endpoint, |_| Ok(())).await.err(),
        tenant.disable_endpoint(endpoint).await.err(),
        tenant.enable_endpoint(endpoint).await.err(),
        tenant.reset_breaker(endpoint).await.err(),
        tenant.rotate_secret(endpoint).await.err(),
        tenant.remove_endpoint(endpoint).await.err(),
    ]
}

async fn no_call_reaches_what_another_tenant_owns(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let owner = fixture.dispatcher.tenant("owner");
    let other_tenant = fixture.dispatcher.tenant("stranger");
    let endpoint = owner.register(fixture.configure_endpoint("/").uid("mine")).await.unwrap();
    let id = get_only_delivery(&owner.publish(create_event().uid("mine")).await.unwrap());
    expect_one(fixture.run_until_idle().await);
    let other_endpoint = other_tenant.register(fixture.configure_endpoint("/")).await.unwrap();

    for (call, error) in try_every_call(&other_tenant, id).await.into_iter().enumerate() {
        let unknown = matches!(error, Some(Error::UnknownEndpoint(_) | Error::UnknownEvent(_)));
        assert!(unknown, "call {call}: {error:?}");
    }
    assert!(other_tenant.delivery(DeliveryId { endpoint: other_endpoint.id, ..id }).await.is_err());
    assert_eq!(other_tenant.find_endpoint("mine").await.unwrap(), None);
    assert_eq!(other_tenant.find_event("mine").await.unwrap(), None);
    assert_eq!(other_tenant.events(Seek::oldest(9)).await.unwrap(), []);
    assert_eq!(other_tenant.count_endpoints().await.unwrap(), 1);
    assert_eq!(other_tenant.endpoints(Seek::oldest(9)).await.unwrap(), [other_endpoint]);

    assert_eq!(owner.endpoint(endpoint.id).await.unwrap(), endpoint);
    let errors = try_every_call(&owner, id).await;
    assert!(errors.iter().all(Option::is_none), "{errors:?}");
}

async fn concurrent_nodes_create_a_new_tenant_once(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let nodes = [
        fixture.dispatcher.tenant("acme"),
        fixture.build_other_node(&backend).await.tenant("acme"),
    ];
    let registered =
        join_all((0..16).map(|n| nodes[n % 2].register(fixture.configure_endpoint("/")))).await;

    let tenant = expect_one(fixture.dispatcher.tenants(Seek::oldest(9)).await.unwrap());
    assert!(registered.into_iter().all(|endpoint| endpoint.unwrap().tenant == tenant.id));
    assert_eq!(nodes[0].publish(create_event()).await.unwrap().endpoints.len(), 16);
}

async fn an_unknown_tenant_cannot_publish(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let acme = fixture.dispatcher.tenant("acme");
    assert!(matches!(acme.publish(create_event()).await, Err(Error::UnknownTenant(_))));
    assert!(matches!(
        expect_one(acme.publish_all([create_event()]).await),
        Err(Error::UnknownTenant(_))
    ));

    let other = fixture.build_other_node(&backend).await;
    other.create_tenant(TenantConfig::new("acme")).await.unwrap();
    acme.publish(create_event()).await.unwrap();
    let again = other.create_tenant(TenantConfig::new("acme")).await;
    assert!(matches!(again, Err(Error::UidTaken(_))));
}

async fn a_uid_formatted_like_an_id_does_not_select_that_tenant(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let acme = fixture.dispatcher.tenant("acme");
    let tenant_id = acme.register(fixture.configure_endpoint("/acme")).await.unwrap().tenant;
    // Publishing loads the tenant into the route cache.
    let id = get_only_delivery(&acme.publish(create_event()).await.unwrap());

    let slug = fixture.dispatcher.tenant(tenant_id.to_string());
    assert!(matches!(slug.publish(create_event()).await, Err(Error::UnknownTenant(_))));
    assert!(matches!(slug.erase_tenant().await, Err(Error::UnknownTenant(_))));
    assert!(matches!(
        slug.register(fixture.configure_endpoint("/slug")).await,
        Err(Error::Invalid(_))
    ));
    for error in try_every_call(&slug, id).await {
        assert!(matches!(error, Some(Error::UnknownTenant(_))), "{error:?}");
    }
    assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/acme"]);
}

async fn a_removed_tenant_is_unknown_by_id(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let endpoint =
        fixture.dispatcher.tenant("acme").register(fixture.configure_endpoint("/")).await.unwrap();
    let acme = fixture.dispatcher.tenant(endpoint.tenant);
    let id = get_only_delivery(&acme.publish(create_event()).await.unwrap());

    fixture.build_other_node(&backend).await.tenant("acme").remove_tenant().await.unwrap();
    for error in try_every_call(&acme, id).await {
        assert!(matches!(error, Some(Error::UnknownTenant(_))), "{error:?}");
    }
    assert!(matches!(acme.events(Seek::oldest(9)).await, Err(Error::UnknownTenant(_))));
    assert!(matches!(acme.ensure_tenant().await, Err(Error::UnknownTenant(_))));
    assert_eq!(acme.erase_tenant().await.unwrap(), endpoint.tenant);
    assert!(acme.is_erasing(endpoint.tenant).await.unwrap());
}

async fn a_reassigned_uid_routes_to_its_new_tenant(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let local_node = fixture.dispatcher.tenant("acme");
    let remote_node = fixture.build_other_node(&backend).await;
    local_node.register(fixture.configure_endpoint("/former")).await.unwrap();
    local_node.publish(create_event()).await.unwrap();
    assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/former"]);

    remote_node
        .tenant("acme")
        .update_tenant(|config| {
            config.uid = Some("zeta".into());
            Ok(())
        })
        .await
        .unwrap();
    remote_node.tenant("acme").register(fixture.configure_endpoint("/latter")).await.unwrap();
    local_node.publish(create_event()).await.unwrap();
    assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/latter"]);
    local_node.tenant("zeta").publish(create_event()).await.unwrap();
    assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/former"]);
}

async fn a_removed_tenant_gets_no_requests_and_its_uid_inherits_nothing(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let local_node = fixture.dispatcher.tenant("acme");
    let remote_node = fixture.build_other_node(&backend).await;
    fixture.receiver.respond_with_status(500);
    local_node.register(fixture.configure_endpoint("/former")).await.unwrap();
    let id = get_only_delivery(&local_node.publish(create_event()).await.unwrap());
    expect_one(fixture.run_until_idle().await);

    remote_node.tenant("acme").remove_tenant().await.unwrap();
    assert!(matches!(local_node.publish(create_event()).await, Err(Error::UnknownTenant(_))));
    assert!(fixture.run_after(Duration::from_hours(1)).await.is_empty());

    remote_node.tenant("acme").register(fixture.configure_endpoint("/latter")).await.unwrap();
    assert!(try_every_call(&local_node, id).await.iter().all(Option::is_some));
    local_node.publish(create_event()).await.unwrap();
    assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/latter"]);
}
