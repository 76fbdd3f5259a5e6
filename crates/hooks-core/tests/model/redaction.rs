//! An endpoint's credentials are redacted from what its receiver answers.

use hooks_core::{Endpoint, EndpointConfig, EndpointId, Health, RESPONSE_LIMIT_BYTES, TenantId};

use super::*;

const URL: &str = "https://operator:p%40ss%2Fword@example.com/webhooks/orders/T0KEN-in-path\
    ?key=a%2Fb+c%20d%C3%A9%F0%9F%98%80&v=2&YmFyZXRva2VuMQ==";

fn create_endpoint(config: EndpointConfig) -> Endpoint {
    Endpoint {
        id: EndpointId(1),
        tenant: TenantId(2),
        config,
        retired_secrets: Vec::new(),
        url_version: 0,
        updated_at: noon(),
        health: Health::default(),
    }
}

fn create_endpoint_with_credentials() -> Endpoint {
    let mut config =
        EndpointConfig::new(URL).expect("a valid URL").secret("whsec_c2lnbmluZy9rZXk=");
    for (name, value) in
        [("x-auth", "Bearer sk/live\"1234"), ("x-key", " k3y-value "), ("x-zone", "eu")]
    {
        config.headers.set(name, value).expect("a valid header");
    }
    create_endpoint(config)
}

fn redact_body(endpoint: &Endpoint, body: impl Into<Vec<u8>>) -> Vec<u8> {
    let Outcome::Answered(response) = create_response(500) else { unreachable!() };
    let outcome = Outcome::Answered(Response { body: body.into().into(), ..response });
    let Outcome::Answered(response) = endpoint.redact(outcome) else { unreachable!() };
    response.body.into()
}

fn redact_text(endpoint: &Endpoint, text: &str) -> String {
    String::from_utf8(redact_body(endpoint, text)).expect("UTF-8 stays valid")
}

#[test]
fn every_credential_is_redacted_in_every_encoding() {
    let endpoint = create_endpoint_with_credentials();
    let credentials = [
        "operator",
        "p@ss/word",
        "p%40ss%2Fword",
        "p%40ss%2fword",
        r"p\u0040ss\/word",
        "operator:p@ss/word",
        "b3BlcmF0b3I6cEBzcy93b3Jk",
        "T0KEN-in-path",
        "a%2Fb+c%20d%C3%A9%F0%9F%98%80",
        "a%252Fb%2Bc%2520d%25C3%25A9%25F0%259F%2598%2580",
        "a/b+c dé😀",
        "a/b c dé😀",
        r"a\/b c d\u00e9\ud83d\ude00",
        "YmFyZXRva2VuMQ==",
        "Bearer sk/live\"1234",
        r#"sk\/live\"1234"#,
        "k3y-value",
        "k3y-valuek3y-value",
        "whsec_c2lnbmluZy9rZXk=",
        r"c2lnbmluZy9rZXk\u003d",
    ];
    for credential in credentials {
        assert_eq!(redact_text(&endpoint, credential), "[redacted]", "{credential}");
        let text = format!("100% \\ <{credential}> and <{credential}>");
        assert_eq!(redact_text(&endpoint, &text), "100% \\ <[redacted]> and <[redacted]>");
    }
}

#[test]
fn ordinary_responses_are_unchanged() {
    let endpoint = create_endpoint_with_credentials();
    let texts = ["", "ok", r#"{"zone":"eu","v":2}"#, "Cannot POST /webhooks/orders", "use Bearer"];
    for text in texts {
        assert_eq!(redact_text(&endpoint, text), text);
    }
    assert_eq!(redact_body(&endpoint, *b"\xff\xfe\0%\\u12\xff%f"), b"\xff\xfe\0%\\u12\xff%f");
}

#[test]
fn headers_and_failure_text_are_redacted() {
    let endpoint = create_endpoint_with_credentials();
    let create_redirect = |token: &str| {
        let Outcome::Answered(response) = create_retry_after_response(307, token) else {
            unreachable!()
        };
        Outcome::Answered(Response { location: Some(format!("/login?to=%2F{token}")), ..response })
    };
    assert_eq!(endpoint.redact(create_redirect("T0KEN-in-path")), create_redirect("[redacted]"));
    let create_failure =
        |token| Outcome::failed(FailureKind::Protocol, format!("bad line {token}"));
    assert_eq!(endpoint.redact(create_failure("k3y-value")), create_failure("[redacted]"));
}

#[test]
fn a_credential_that_the_limit_truncates_is_redacted() {
    let endpoint = create_endpoint_with_credentials();
    for credential in ["T0KEN-in-path", "T0KEN%2Din%2Dpath", r"T0KEN\u002din\u002dpath"] {
        for kept_bytes in 4..=credential.len() {
            let padding = ".".repeat(RESPONSE_LIMIT_BYTES - kept_bytes);
            let redacted =
                redact_text(&endpoint, &format!("{padding}{}", &credential[..kept_bytes]));
            assert_eq!(redacted, format!("{padding}{}", &"[redacted]"[..kept_bytes.min(10)]));
        }
    }
}

#[test]
fn many_overlapping_credentials_share_one_marker() {
    let query: Vec<_> = (6..120).map(|length| "a".repeat(length)).collect();
    let url = format!("https://example.com/?{}", query.join("&"));
    let endpoint = create_endpoint(EndpointConfig::new(url).unwrap());
    assert_eq!(redact_text(&endpoint, &"a".repeat(1 << 20)), "[redacted]");
    assert_eq!(redact_text(&endpoint, &"aaaaaa ".repeat(1000)).len(), RESPONSE_LIMIT_BYTES);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_header_value_survives(
        values in prop::collection::vec("[ab]{6,9}", 1..6),
        text in r"([ab]{1,12}|%61|%z|\\u0062|\\ud83d|\\|é){0,40}",
    ) {
        let mut config = EndpointConfig::new("https://example.com/").expect("a valid URL");
        for (index, value) in values.iter().enumerate() {
            config.headers.set(&format!("x-{index}"), value).expect("a valid header");
        }
        let redacted = redact_text(&create_endpoint(config), &text);
        let decoded = redacted.replace(r"\\", "  ").replace(r"\u0062", "b").replace("%61", "a");
        for value in &values {
            prop_assert!(!redacted.contains(value) && !decoded.contains(value), "{redacted}");
        }
    }
}
