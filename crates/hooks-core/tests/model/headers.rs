use hooks_core::Headers;
use proptest::prelude::*;

use crate::seeded;

#[test]
fn framing_and_signature_headers_are_rejected() {
    for name in ["Host", "content-length", "Transfer-Encoding", "WEBHOOK-SIGNATURE", "svix-id"] {
        let message = Headers::default().set(name, "x").unwrap_err().to_string();
        assert!(message.contains(name) && message.contains("sets this header"), "{message}");
    }
}

#[test]
fn illegal_text_is_rejected_without_repeating_the_value() {
    let names = ["", "a b", "a:", "a\r\nb", "é"].map(|name| (name, "hunter2"));
    let values = ["hunter2\r\nhost: b", "hunter2\n", "hunter2\0", "hunter2é"].map(|v| ("x-a", v));
    for (name, value) in names.into_iter().chain(values) {
        let mut headers = Headers::default();
        let message = headers.set(name, value).expect_err(name).to_string();
        assert!(!message.contains("hunter2") && !message.contains('\n'), "{message}");
        assert!(headers.is_empty());
    }
}

#[test]
fn a_name_has_one_value_whatever_its_case() {
    let mut headers = Headers::default();
    headers.set("Authorization", "old").unwrap();
    headers.set("AUTHORIZATION", "hunter2").unwrap();
    assert_eq!(Vec::from_iter(headers.iter()), [("authorization", "hunter2")]);
    assert_eq!(format!("{headers:?}"), r#"["authorization"]"#);
    headers.remove("AuthoriZation");
    assert!(headers.is_empty());
}

#[test]
fn the_size_limit_counts_a_replaced_value_once() {
    let mut headers = Headers::default();
    let largest_value = "x".repeat(8192 - "a: \r\n".len());
    headers.set("a", &largest_value).unwrap();
    headers.set("a", &largest_value).unwrap();
    let full = headers.clone();
    assert!(headers.set("b", "").is_err() && headers.set("a", &(largest_value + "x")).is_err());
    assert_eq!(headers, full);
}

#[test]
fn deserializing_validates_headers() {
    assert!(serde_json::from_str::<Headers>(r#"[["host", "a"]]"#).is_err());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn order_does_not_matter_and_storing_loses_nothing(
        pairs in prop::collection::btree_map("x-[a-z0-9!#~]{1,5}", "[ -~\t]{0,12}", 0..6),
    ) {
        let forwards = Headers::try_from(Vec::from_iter(pairs.clone()))?;
        let backwards = Headers::try_from(Vec::from_iter(pairs.into_iter().rev()))?;
        prop_assert_eq!(&forwards, &backwards);
        prop_assert_eq!(serde_json::from_str::<Headers>(&serde_json::to_string(&forwards)?)?, backwards);
    }
}
