//! An endpoint's `retrySchedule`.

use std::time::Duration;

use hooks_dispatch::testing::Answer;
use serde_json::json;

use crate::fixture::TestFixture;

const ENDPOINT_PATH: &str = "/app/acme/endpoint/main";

#[tokio::test]
async fn retries_follow_the_schedule() {
    let fixture = TestFixture::new().await;
    fixture.kit.transport.answer_with(|_| Answer::status(500));
    for schedule in [vec![10, 600], vec![]] {
        let body = json!({"retrySchedule": schedule});
        fixture.admin.send_ok(&format!("PATCH {ENDPOINT_PATH}"), body).await;
        fixture.publish("a").await;
        fixture.kit.run_for(Duration::from_mins(20)).await;
        let sent = fixture.kit.transport.take_sent();
        assert_eq!(sent.len(), schedule.len() + 1);
        for (pair, seconds) in sent.windows(2).zip(schedule) {
            let ratio = pair[1].at.since(pair[0].at).as_secs_f64() / f64::from(seconds);
            assert!((0.89..1.11).contains(&ratio), "{ratio} times {seconds} s");
        }
    }
}

#[tokio::test]
async fn a_schedule_is_returned_with_the_preset_that_it_modifies() {
    let fixture = TestFixture::new().await;
    let url = "https://acme.example/hooks";
    let body = json!({"url": url, "retrySchedule": [5]});
    let created = fixture.admin.send_ok("POST /app/acme/endpoint", body).await;
    assert_eq!(created["retrySchedule"], json!([5]));
    for (method, body, expected) in [
        ("PATCH", json!({"retrySchedule": null}), json!(["standard", null])),
        ("PATCH", json!({"retrySchedule": [5, 60]}), json!(["standard", [5, 60]])),
        ("PUT", json!({"url": url}), json!(["standard", [5, 60]])),
        ("PATCH", json!({"policy": "persistent"}), json!(["persistent", null])),
        ("PATCH", json!({"retrySchedule": [1]}), json!(["persistent", [1]])),
        ("PUT", json!({"url": url, "retrySchedule": null}), json!(["persistent", null])),
        (
            "PATCH",
            json!({"policy": "exponential", "retrySchedule": []}),
            json!(["exponential", []]),
        ),
        ("PATCH", json!({"policy": null}), json!([null, null])),
        // The fixture's dispatcher has the default policy.
        ("PATCH", json!({"retrySchedule": [7]}), json!(["default", [7]])),
    ] {
        fixture.admin.send_ok(&format!("{method} {ENDPOINT_PATH}"), &body).await;
        let endpoint = fixture.admin.get(ENDPOINT_PATH).await;
        assert_eq!(json!([endpoint["policy"], endpoint["retrySchedule"]]), expected, "{body}");
    }
}

#[tokio::test]
async fn a_schedule_cannot_make_a_retry_storm() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer(json!({})).await;
    let route = format!("PATCH {ENDPOINT_PATH}");
    let largest = [vec![1; 10], vec![60; 40]].concat();
    for schedule in [largest, vec![30 * 86_400]] {
        customer.send_ok(&route, json!({"retrySchedule": schedule})).await;
    }
    for schedule in [vec![0], vec![59; 11], vec![60; 51], vec![30 * 86_400, 1], vec![u32::MAX; 2]] {
        let location =
            customer.get_error_location(&route, json!({"retrySchedule": schedule})).await;
        assert_eq!(location, "body.retrySchedule", "{schedule:?}");
    }
    for schedule in [json!([-1]), json!([0.5]), json!("5s")] {
        assert_eq!(customer.get_status(&route, json!({"retrySchedule": schedule})).await, 422);
    }
}
