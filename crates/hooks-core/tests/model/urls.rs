use hooks_core::{EndpointUrl, InvalidInput};
use proptest::prelude::*;

use crate::seeded;

fn parse(text: &str) -> Result<EndpointUrl, InvalidInput> {
    text.parse()
}

#[test]
fn display_and_debug_omit_credentials() {
    let url = parse("https://user:p%40ss@bücher.example/h?x=%2F#top").unwrap();
    assert_eq!(url.uri(), "https://xn--bcher-kva.example/h?x=%2F");
    assert_eq!(url.to_string(), "https://xn--bcher-kva.example/h?x=%2F");
    assert_eq!(format!("{url:?}"), r#"EndpointUrl { host: "xn--bcher-kva.example", .. }"#);
    assert_eq!(url.expose(), "https://user:p%40ss@xn--bcher-kva.example/h?x=%2F");
}

#[test]
fn a_pasted_url_is_trimmed() {
    let clean = parse("https://a.example/h").unwrap();
    for text in
        [" https://a.example/h\r\n", "\u{feff}https://a.example/h", "HTTPS://A.example:443/h\u{a0}"]
    {
        assert_eq!(parse(text).as_ref(), Ok(&clean), "{text:?}");
    }
}

#[test]
fn an_error_gives_the_reason_and_not_the_password() {
    let long = format!("https://me:hunter2@a.example/{}", "x".repeat(8192));
    let long_once_encoded = format!("https://me:hunter2@a.example/{}", "é".repeat(2000));
    for (text, reason) in [
        ("", "https://"),
        ("a.example/hunter2", "https://"),
        ("ftp://me:hunter2@a.example", "https://"),
        ("https://me:hunter2@", "host"),
        ("https://me:hunter2@a.example:99999", "port"),
        ("https://me:hunter2@a{b}.example", "HTTP cannot carry it"),
        ("https://me:hunter2@a.example/\nhttps://b.example/", "line break"),
        ("https://me:hunter2@a.example/h\tlabel", "tab"),
        (&long, "8 KiB"),
        (&long_once_encoded, "8 KiB"),
    ] {
        let message = parse(text).expect_err(text).to_string();
        assert!(message.contains(reason) && !message.contains("hunter2"), "{text}: {message}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_accepted_can_be_stored_and_sent(
        text in "https?://([ -~]{0,4}(:[ -~]{0,4})?@)?[a-zé0-9.]{1,8}(:[0-9]{0,5})?(/\\PC{0,12})?",
    ) {
        if let Ok(url) = parse(&text) {
            let stored: EndpointUrl = serde_json::from_str(&serde_json::to_string(&url)?)?;
            prop_assert_eq!(&stored, &url);
            prop_assert!(url.uri().authority().is_some_and(|host| !host.as_str().contains('@')));
        }
    }
}
