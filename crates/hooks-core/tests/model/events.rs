use hooks_core::policy::validation::check_tenant_config;
use hooks_core::{
    DeliveryStatus, Event, EventId, InvalidInput, Reason, TenantConfig, TenantId, TerminalState,
};

use crate::noon;

fn create_event() -> Event {
    Event::new("order.paid", "{}")
}

fn create_event_with_topics(count: usize) -> Event {
    (0..count).fold(create_event(), |event, n| event.topic(format!("/{n}")))
}

#[test]
fn an_event_at_every_limit_passes() {
    let mut event = create_event_with_topics(255).topic("t".repeat(2048)).uid("é".repeat(256));
    event.event_type = "t".repeat(256);
    assert_eq!(event.idempotency_key("k".repeat(512)).check(2), Ok(()));
    assert_eq!(Event::new("a", &b"\xff\xfe\0"[..]).check(3), Ok(()));
}

#[test]
fn an_error_names_the_field() {
    let with_type = |event_type: &str| Event::new(event_type, "");
    for (event, expected) in [
        (with_type(""), "event type"),
        (with_type("order paid"), "event type"),
        (with_type("order.*"), "event type"),
        (with_type("é"), "event type"),
        (with_type(&"t".repeat(257)), "event type"),
        (create_event().content_type("json"), "content type"),
        (create_event().content_type("text/plain\r\nhost: b"), "content type"),
        (create_event().topic(""), "topic"),
        (create_event().topic("/a\0"), "topic"),
        (create_event_with_topics(257), "topics"),
        (create_event().idempotency_key(""), "idempotency key"),
        (create_event().idempotency_key("k".repeat(513)), "idempotency key"),
        (create_event().uid("a\n"), "uid"),
        (create_event().uid(EventId(7).to_string()), "uid"),
    ] {
        let result = event.check(100);
        assert!(
            matches!(result, Err(InvalidInput::Field { field, .. }) if field == expected),
            "{result:?}"
        );
    }
    assert_eq!(create_event().check(1), Err(InvalidInput::PayloadTooLarge { size: 2, limit: 1 }));
}

#[test]
fn an_error_quotes_a_short_value_and_gives_the_size_of_any_other() {
    for (event, expected_suffix) in [
        (Event::new("order paid", ""), r#", got "order paid""#),
        (Event::new("*".repeat(65), ""), ", got 65 bytes"),
        (create_event().topic("/a\n"), r#", got "/a\n""#),
        (create_event().topic("/a\u{9b}"), ", got 4 bytes"),
        (create_event().idempotency_key("hunter2\n"), ", got 8 bytes"),
        (create_event_with_topics(257), ", got 257"),
    ] {
        let message = event.check(100).unwrap_err().to_string();
        assert!(message.ends_with(expected_suffix), "{message}");
    }
}

#[test]
fn a_repeat_may_differ_only_in_headers_and_time() {
    assert!(
        create_event().deliver_at(noon()).header("x-try", "2").unwrap().repeats(&create_event())
    );
    for other in [
        Event::new("order.paid", "{ }"),
        Event::new("order.sent", "{}"),
        create_event().content_type("text/plain"),
        create_event().topic("/a"),
        create_event().uid("a"),
    ] {
        assert!(!other.repeats(&create_event()), "{other:?}");
    }
}

#[test]
fn debug_leaves_out_the_payload_and_header_values() {
    let event = Event::new("a", "hunter2").header("x-token", "hunter2").unwrap();
    assert!(!format!("{event:?}").contains("hunter2"));
}

#[test]
fn a_tenants_settings_are_bounded() {
    let mut labelled = TenantConfig::new("acme");
    let mut annotated = TenantConfig::default();
    assert_eq!((check_tenant_config(&labelled), check_tenant_config(&annotated)), (Ok(()), Ok(())));
    labelled.label = "x".repeat(4097);
    annotated.metadata.insert("k".into(), "x".repeat(64 * 1024));
    for config in [labelled, annotated, TenantConfig::new(TenantId(7).to_string())] {
        assert!(check_tenant_config(&config).is_err());
    }
}

#[test]
fn terminal_states_round_trip_and_unknown_codes_are_failures() {
    for code in 0..=9 {
        let state = TerminalState::from_code(code);
        assert_eq!(state.code(), code);
        assert_eq!(
            state.to_delivery_state(noon()).status() == DeliveryStatus::Delivered,
            code == 0
        );
    }
    assert_eq!(TerminalState::from_code(-1), TerminalState::Failed(Reason::Unreadable));
}

#[test]
fn a_value_with_no_form_in_json_is_invalid_input() {
    assert_eq!(Event::json("order.paid", &[1, 2]).unwrap().payload, "[1,2]");
    let keyed_by_pairs = std::collections::BTreeMap::from([((1, 2), 3)]);
    assert!(matches!(Event::json("order.paid", &keyed_by_pairs), Err(InvalidInput::Json(_))));
}
