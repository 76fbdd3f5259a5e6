//! Invalid input is rejected with an error that names it, and nothing is stored. No worker runs
//! here, so no connection is opened.

use std::fmt::{Debug, Display};
use std::time::Duration;

use hooks_dispatch::{
    Dispatcher, EndpointConfig, Error, Event, HeaderName, HeaderNames, InvalidInput, MemoryStore,
    Seek,
};

use super::fixture::{create_event, expect_one};
use crate::backend::Backend;

test_every_store!(
    an_invalid_endpoint_is_neither_registered_nor_updated,
    a_private_address_is_rejected_unless_its_network_is_allowed,
    an_invalid_event_is_rejected_and_not_stored,
    a_lookup_by_an_invalid_uid_finds_nothing,
);

#[track_caller]
fn assert_error_contains<T: Debug>(result: Result<T, impl Display>, cause: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(cause), "{message:?} does not mention {cause:?}");
}

fn configure_endpoint() -> EndpointConfig {
    EndpointConfig::new("https://example.com/hooks").unwrap()
}

#[test]
fn an_invalid_url_is_rejected_with_the_reason() {
    for (url, cause) in [
        ("", "https://"),
        ("example.com/hooks", "https://"),
        ("ftp://example.com/", "https://"),
        ("https://", "empty host"),
        ("https://example.com:99999/", "port"),
        ("https://exa{mple.com/", "HTTP cannot carry it"),
        (&format!("https://example.com/{}", "a".repeat(9000)), "8 KiB"),
    ] {
        assert_error_contains(EndpointConfig::new(url), "invalid URL");
        assert_error_contains(EndpointConfig::new(url), cause);
    }
}

#[test]
fn an_invalid_header_is_rejected_by_name() {
    for (name, value) in [
        ("webhook-signature", "t=1"),
        ("content-length", "0"),
        ("transfer-encoding", "chunked"),
        ("host", "example.org"),
        ("x-note", "one\r\nx-other: two"),
        ("x-note", "nul\0"),
        ("x note", "a"),
    ] {
        assert_error_contains(configure_endpoint().header(name, value), name);
        assert_error_contains(create_event().header(name, value), name);
    }
}

#[tokio::test]
async fn invalid_settings_are_rejected_by_build() {
    let builder = || Dispatcher::builder(MemoryStore::new());
    assert_error_contains(builder().timeout(Duration::ZERO).build().await, "timeout");
    assert_error_contains(builder().max_in_flight(0).build().await, "max_in_flight");
    for name in ["content-length", "webhook-signature", "user-agent", "authorization"] {
        let names = HeaderNames { event: HeaderName::from_static(name), ..HeaderNames::default() };
        assert_error_contains(builder().header_names(names).build().await, name);
    }
}

async fn an_invalid_endpoint_is_neither_registered_nor_updated(backend: Backend) {
    let dispatcher = backend.create_builder().build().await.unwrap();
    let valid_endpoint = dispatcher.register(configure_endpoint()).await.unwrap();
    for (invalid_value, cause) in [
        (configure_endpoint().secret(""), "secret"),
        (configure_endpoint().secret(" \n"), "secret"),
        (configure_endpoint().secret("whsec_"), "secret"),
        (configure_endpoint().event_types(["order*"]), "event type filter"),
        (configure_endpoint().topics([""]), "topic"),
        (configure_endpoint().uid("a\0b"), "uid"),
        (configure_endpoint().max_in_flight(0), "max_in_flight"),
    ] {
        assert_error_contains(dispatcher.register(invalid_value.clone()).await, cause);
        let change = |config: &mut EndpointConfig| {
            config.clone_from(&invalid_value);
            Ok(())
        };
        assert_error_contains(dispatcher.update_endpoint(valid_endpoint.id, change).await, cause);
    }
    let emptied =
        dispatcher.rotate_secret_to(valid_endpoint.id, Some("".into()), Duration::ZERO).await;
    assert_error_contains(emptied, "secret");
    assert_eq!(dispatcher.endpoints(Seek::oldest(9)).await.unwrap(), [valid_endpoint]);
}

async fn a_private_address_is_rejected_unless_its_network_is_allowed(backend: Backend) {
    let allowed_network = "10.1.0.0/16".parse().unwrap();
    let dispatcher = backend.create_builder().allow_network(allowed_network).build().await.unwrap();
    let valid_endpoint =
        dispatcher.register(EndpointConfig::new("http://10.1.2.3/").unwrap()).await.unwrap();
    for host in [
        "127.0.0.1",
        "127.1",
        "2130706433",
        "0.0.0.0",
        "10.2.0.1",
        "100.64.0.1",
        "169.254.1.1",
        "[::1]",
        "[fe80::1]",
        "[::ffff:10.0.0.1]",
        "[64:ff9b::a00:1]",
        "[2002:a00:1::]",
    ] {
        let private = EndpointConfig::new(format!("http://{host}/")).unwrap();
        let registered = dispatcher.register(private.clone()).await;
        assert!(matches!(registered, Err(Error::Blocked(_))), "{host}: {registered:?}");
        let change = |config: &mut EndpointConfig| {
            config.url = private.url.clone();
            Ok(())
        };
        assert_error_contains(
            dispatcher.update_endpoint(valid_endpoint.id, change).await,
            "allow_network",
        );
    }
    assert_eq!(dispatcher.endpoints(Seek::oldest(9)).await.unwrap(), [valid_endpoint]);
}

async fn an_invalid_event_is_rejected_and_not_stored(backend: Backend) {
    let dispatcher = backend.create_builder().build().await.unwrap();
    for (invalid_value, cause) in [
        (Event::new("big", vec![0; (4 << 20) + 1]), "4194305 bytes and the limit is 4194304"),
        (Event::new("", "{}"), "event type"),
        (Event::new("order\npaid", "{}"), "event type"),
        (create_event().content_type("json\r\n"), "content type"),
        (create_event().topic("a\0b"), "topic"),
        (create_event().idempotency_key(""), "idempotency key"),
        (create_event().uid("x".repeat(513)), "uid"),
    ] {
        assert_error_contains(dispatcher.publish(invalid_value).await, cause);
    }

    let strict = backend.create_builder().payload_limit(2).build().await.unwrap();
    let oversized_result = strict.publish(Event::new("small", "123")).await;
    let expected = InvalidInput::PayloadTooLarge { size: 3, limit: 2 };
    assert!(matches!(oversized_result, Err(Error::Invalid(invalid)) if invalid == expected));
    let fits = strict.publish(Event::new("small", "12")).await.unwrap();
    assert_eq!(expect_one(dispatcher.events(Seek::oldest(9)).await.unwrap()).id, fits.id);
}

async fn a_lookup_by_an_invalid_uid_finds_nothing(backend: Backend) {
    let dispatcher = backend.create_builder().build().await.unwrap();
    for name in ["", "a\0b", "a\nb", &"x".repeat(10_000)] {
        assert_eq!(dispatcher.find_endpoint(name).await.unwrap(), None);
        assert_eq!(dispatcher.find_event(name).await.unwrap(), None);
        assert_error_contains(
            dispatcher.tenant(name).publish(create_event()).await,
            "there is no tenant",
        );
        assert_error_contains(dispatcher.tenant(name).register(configure_endpoint()).await, "uid");
    }
}

#[tokio::test]
async fn a_tenant_has_a_limited_number_of_endpoints() {
    use hooks_dispatch::{Dispatcher, MemoryStore};

    let builder = Dispatcher::builder(MemoryStore::new()).endpoint_limit(Some(1));
    let dispatcher = builder.build().await.unwrap();
    let config = EndpointConfig::new("https://example.com").unwrap();
    let first = dispatcher.register(config.clone()).await.unwrap();
    let rejected = dispatcher.register(config.clone()).await;
    assert!(matches!(rejected, Err(Error::Invalid(InvalidInput::TooManyEndpoints { limit: 1 }))));

    dispatcher.tenant("other").register(config.clone()).await.unwrap();
    dispatcher.remove_endpoint(first.id).await.unwrap();
    dispatcher.register(config).await.unwrap();
}

#[tokio::test]
async fn an_endpoint_in_a_denied_network_cannot_be_registered() {
    use hooks_dispatch::testing::TestKit;
    use hooks_dispatch::{Dispatcher, EndpointConfig, Error, MemoryStore};

    let create_builder =
        || Dispatcher::builder(MemoryStore::new()).deny_network("127.0.0.2/32".parse().unwrap());
    let builder = create_builder().allow_network("127.0.0.0/8".parse().unwrap());
    let dispatcher = builder.build().await.unwrap();
    // Registering checks the address, and connects to nothing.
    dispatcher.register(EndpointConfig::new("http://127.0.0.1/").unwrap()).await.unwrap();
    let denied = dispatcher.register(EndpointConfig::new("http://127.0.0.2/").unwrap()).await;
    assert!(matches!(denied, Err(Error::Blocked(_))), "{denied:?}");

    let with_own_transport = TestKit::with(create_builder()).await;
    assert!(with_own_transport.unwrap_err().to_string().contains("deny_network"));
}

#[tokio::test]
async fn https_only_rejects_an_http_url_at_registration_and_update() {
    let create_builder = || Dispatcher::builder(MemoryStore::new()).https_only(true);
    let dispatcher = create_builder().build().await.unwrap();
    let plain = EndpointConfig::new("http://example.com/hooks").unwrap();
    let endpoint = dispatcher.register(configure_endpoint()).await.unwrap();

    let updated = dispatcher.update_endpoint(endpoint.id, |config| {
        config.url = plain.url.clone();
        Ok(())
    });
    assert_error_contains(updated.await, "starts with https://");
    assert_error_contains(dispatcher.register(plain).await, "starts with https://");
    assert_error_contains(
        hooks_dispatch::testing::TestKit::with(create_builder()).await,
        "https_only",
    );
}
