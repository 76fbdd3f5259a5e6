use std::sync::Arc;
use std::time::Duration;

use hooks_core::{
    CachedEndpoint, Endpoint, EndpointConfig, EndpointId, Event, Filter, Health, MessageSignature,
    Policy, Rate, RecordVersion, RetiredSecret, RouteTarget, Routes, TenantId, Timestamp,
    Transformation,
};

const VERSION: RecordVersion = RecordVersion { revision: 1, size_bytes: 1 };

fn create_endpoint(config: EndpointConfig) -> Endpoint {
    Endpoint {
        id: EndpointId(1),
        tenant: TenantId(2),
        config,
        retired_secrets: Vec::new(),
        url_version: 0,
        updated_at: Timestamp::from_micros(3),
        health: Health::default(),
    }
}

#[test]
fn a_cached_endpoint_round_trips_and_shows_no_secret() {
    let plain = EndpointConfig::new("https://me:hush@bücher.example/hush?x=%2F").unwrap();
    let mut full = (plain.clone().uid("a").label("b").secret("hush").header("x-key", "hush"))
        .unwrap()
        .event_types(["order.*"])
        .topics(["/eu"])
        .signing(MessageSignature { hmac: true, ..Default::default() })
        .ordered()
        .max_in_flight(7)
        .rate_limit(Rate { requests: 3, per: Duration::from_millis(1500) })
        .policy(Policy::persistent());
    full.metadata.insert("plan".into(), "gold".into());
    full.disabled = true;
    let full = Endpoint {
        retired_secrets: vec![RetiredSecret { secret: "hush".into(), until: Timestamp::MAX }],
        url_version: 0,
        health: Health { resets: 4, ..Health::default() },
        ..create_endpoint(full)
    };
    for (endpoint, enabled) in [(create_endpoint(plain), true), (full, false)] {
        let cached = CachedEndpoint::new(endpoint.clone(), VERSION);
        assert_eq!((cached.endpoint(), cached.is_enabled()), (Some(&endpoint), enabled));
        assert!(!format!("{cached:?}").contains("hush"));
    }
}

fn create_target(filter: &Filter) -> RouteTarget {
    let mut config = EndpointConfig::new("https://example.com/").expect("a valid URL");
    config.filter = filter.clone();
    RouteTarget::Live(Arc::new(CachedEndpoint::new(create_endpoint(config), VERSION)))
}

/// Returns every text of 1 to 4 characters of `alphabet`.
fn list_texts(alphabet: &str) -> Vec<String> {
    let mut texts = vec![String::new()];
    let mut index = 0;
    while texts[index].chars().count() < 4 {
        let prefix = texts[index].clone();
        texts.extend(alphabet.chars().map(|character| format!("{prefix}{character}")));
        index += 1;
    }
    texts.split_off(1)
}

#[test]
fn a_cached_filter_matches_the_same_events_as_the_filter() {
    let event_types = list_texts("ab.");
    let topics = list_texts("aé/");
    let patterns = event_types.iter().flat_map(|text| [text.clone(), format!("{text}.*")]);
    let mut filters = Vec::new();
    for pattern in patterns.chain(["*".into()]) {
        filters.push(Filter { event_types: vec![pattern], topics: Vec::new() });
    }
    for topic in &topics {
        filters.push(Filter { event_types: Vec::new(), topics: vec![topic.clone()] });
        filters.push(Filter {
            event_types: vec!["b".into(), "a.*".into()],
            topics: vec![topic.clone(), "/é".into()],
        });
    }
    let ids = || (1..).map(EndpointId);
    let endpoints = ids().zip(filters.iter().map(create_target)).collect();
    let routes = Routes { tenant: TenantId(2), uid: None, revision: 1, endpoints };
    for (event_type, topic) in event_types.iter().zip(&topics) {
        let plain = Event::new(event_type, "");
        for event in [plain.clone().topic(topic), plain.clone().topic("a").topic(topic), plain] {
            let matching =
                ids().zip(&filters).filter(|(_, filter)| filter.matches(event_type, &event.topics));
            let expected = Vec::from_iter(matching.map(|(id, _)| id));
            assert_eq!(routes.route_event(&event).0, expected, "{event:?}");
        }
    }
}

#[test]
fn a_cached_filter_takes_eight_bytes_for_each_entry() {
    let topics = (0..4096).map(|number| format!("/{number:0200}")).collect();
    let target = create_target(&Filter { event_types: Vec::new(), topics });
    assert_eq!(target.size_bytes() - create_target(&Filter::default()).size_bytes(), 8 * 4096);
}

#[test]
fn large_metadata_is_cached_only_for_a_transformer() {
    let mut plain = EndpointConfig::new("https://example.com/").unwrap();
    plain.metadata.insert("notes".into(), "a".repeat(8192));
    let transformed = plain.clone().transformation(Transformation::new("slack"));
    for (config, is_cached) in [(plain, false), (transformed, true)] {
        let cached = CachedEndpoint::new(create_endpoint(config), VERSION);
        assert_eq!(cached.endpoint(), None);
        assert_eq!(RouteTarget::Live(Arc::new(cached)).size_bytes() > 8192, is_cached);
    }
}
