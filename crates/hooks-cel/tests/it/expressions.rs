//! The results of expressions, and their errors.

use hooks_core::{Event, FilterMiss};

use crate::{evaluate_all, evaluate_filter, get_compile_error};

const ORDER: &str = r#"{
    "amount": 150, "price": 10.5, "whole": 100.0, "big": 18446744073709551615, "debt": -3,
    "currency": "EUR", "note": null, "paid": true, "a-b": 1, "caf\u00e9": "\u00e9",
    "customer": {"email": " Ann@Example.com", "token": "tok_secret"},
    "items": [{"sku": "a", "count": 2}, {"sku": "b", "count": 0.5}, {"gift": true}]
}"#;

#[test]
fn expressions_read_the_payload_the_type_and_the_topics() {
    for expression in [
        r#"payload.amount > 100 && payload.currency == "EUR""#,
        "payload.paid",
        "payload.note == null && has(payload.note) && !has(payload.refund)",
        "has(payload.customer) && has(payload.customer.email) && !has(payload.customer.name)",
        "has(payload.items) && has(payload.items[2].gift)",
        r#"payload["a-b"] == 1 && payload["café"] == "é" && "debt" in payload"#,
        r#"payload.currency in ["EUR", "USD"] && {"EUR": 1}[payload.currency] == 1"#,
        r#"payload.customer.email.trim().lowerAscii().endsWith("@example.com")"#,
        r#"payload.items[1].sku == "b" && size(payload.items) == 3"#,
        "payload.items.exists(item, item.gift)",
        "payload.items.exists_one(item, has(item.gift))",
        r#"payload.items.filter(i, has(i.sku)).map(i, i.sku + "!") == ["a!", "b!"]"#,
        "[1].all(payload, payload == 1)",
        r#"event_type.startsWith("order.") && "/eu/fr" in topics"#,
        "type(payload.amount) == int && type(payload.customer) == map",
        "payload.refund > 0 || payload.paid",
        "\u{feff}payload.paid\r\n\r\n  // a comment\r\n  && true\r\n",
    ] {
        assert_eq!(evaluate_filter(expression, ORDER), "true", "{expression}");
        let negation = format!("!({}\n)", expression.trim_start_matches('\u{feff}'));
        assert_eq!(evaluate_filter(&negation, ORDER), "false", "{negation}");
    }
}

#[test]
fn integers_and_floats_compare_and_combine() {
    for expression in [
        "payload.amount > 100.5 && payload.amount == 150.0 && 149.5 < payload.amount",
        "payload.price > 10 && payload.price < 11 && payload.price != 10",
        "payload.whole == 100 && payload.whole >= 100 && payload.whole in [100]",
        "payload.amount in [150.0] && [payload.whole] == [100]",
        "payload.big > 1 && payload.big > payload.debt && payload.big > 1.5",
        "payload.price * 2 == 21 && payload.amount * 0.5 == 75 && 1 + payload.price == 11.5",
        "payload.amount - 0.5 == 149.5 && payload.amount / 4.0 == 37.5",
        "payload.amount / 4 == 37 && payload.amount % 4 == 2",
    ] {
        assert_eq!(evaluate_filter(expression, ORDER), "true", "{expression}");
    }
}

#[test]
fn evaluation_errors_name_their_cause_and_quote_no_payload_value() {
    for (expression, expected) in [
        ("payload.refund > 0", r#"no such field "refund""#),
        ("payload.customer.address.city == 1", r#"no such field "address""#),
        ("payload[payload.customer.token] == 1", "no such field"),
        ("payload.customer.token > 1", "`>` does not apply to string and int"),
        ("payload.customer.token + 1 == 1", "`+` does not apply to string and int"),
        ("payload.items.sku == 1", "`.` does not apply to list and string"),
        ("int(payload.customer.token) == 1", "`int` does not accept the value of its argument"),
        ("payload.items[3] == 1", "list index out of range"),
        ("payload.amount / 0 == 1", "division by zero"),
        ("payload.amount * 9223372036854775807 == 1", "integer overflow"),
        ("payload.customer.token", "expected bool, got string"),
    ] {
        assert_eq!(evaluate_filter(expression, ORDER), expected, "{expression}");
    }
}

#[test]
fn only_a_filter_that_reads_the_payload_needs_json() {
    for payload in
        [&b""[..], b"\xff\xfe\0", b"{\"a\":1} x", b"{\"a\":1,", b"{\"a\":1,\"b\":\"\xff\"}"]
    {
        assert_eq!(evaluate_filter("payload.a == 1", payload), "the payload is not JSON");
        assert_eq!(evaluate_filter("event_type == 'order.paid' || payload.a", payload), "true");
        assert_eq!(evaluate_filter("payload.a && event_type == 'other'", payload), "false");
    }
    assert_eq!(evaluate_filter("payload.a == 2", "\u{feff}{\"a\":1, \"a\":2}\r\n"), "true");
    assert_eq!(evaluate_filter("payload[0] == 7", "[7]"), "true");
}

#[test]
fn filters_that_share_a_parse_keep_their_own_results() {
    let expressions = [
        "has(payload.customer)",
        "size(payload.customer) == 2",
        "payload.customer.email == ''",
        "payload.refund",
    ];
    let missing = FilterMiss::Error(r#"no such field "refund""#.to_owned());
    let results = evaluate_all(&expressions, &Event::new("a", ORDER));
    assert_eq!(results, [Ok(()), Ok(()), Err(FilterMiss::False), Err(missing)]);
}

#[test]
fn compile_errors_have_a_position() {
    for (expression, position, problem) in [
        ("", "1, column 1", ""),
        ("payload.amount >", "1, column 17", ""),
        ("payload.a == 'é' && )", "1, column 21", ""),
        ("payload.a == 1 &&\r\n  payload.b = 2", "2, column 13", "'='"),
        ("payload.a == 'open", "1, column 14", ""),
        ("payload.amount > 1 && amount < 2", "1, column 23", "unknown variable `amount`"),
        ("payload.l.all(x, x > 0) && y", "1, column 28", "unknown variable `y`"),
        ("payload.matches.matches('a')", "1, column 17", "unknown method `matches`"),
        ("true &&\ntimestamp(payload.at) > 1", "2, column 1", "unknown function `timestamp`"),
        ("event_type.startsWith()", "1, column 12", "with 0 argument(s)"),
        ("payload.a == Order{id: 1}", "1, column 14", "unknown message type"),
        ("has(payload)", "1, column 5", "has()"),
        ("payload.amount + 1", "1, column 1", "never true or false"),
        ("'payload.paid'", "1, column 1", "never true or false"),
    ] {
        let message = get_compile_error(expression);
        let prefix = format!("invalid filter at line {position}: ");
        assert!(
            message.starts_with(&prefix) && message.contains(problem),
            "{expression}: {message}"
        );
    }
}
