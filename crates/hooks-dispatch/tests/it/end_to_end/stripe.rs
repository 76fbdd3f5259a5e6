//! Stripe's own library as the receiver's verifier.

use hooks_dispatch::{Clock, Dispatcher, Event, MemoryStore, SystemClock};
use hooks_test_support::receiver::ReceivedRequest;
use tokio::process::Command;

use super::fixture::{TestFixture, expect_one};

/// Prints `accepted` or `rejected` for each secret.
const SCRIPT: &str = "
import os, sys, stripe

body, header, *secrets = sys.argv[1:]
for secret in secrets:
    try:
        stripe.Webhook.construct_event(os.fsencode(body), header, secret)
        print('accepted')
    except stripe.SignatureVerificationError:
        print('rejected')
";

const PAYLOAD: &str = "{\"id\": \"evt_1\", \"object\": \"event\", \"note\": \"Grüße 🪝\"}\r\n";

async fn verify_with_stripe(request: &ReceivedRequest, secrets: [&str; 2]) -> Vec<String> {
    let python = std::env::var_os("HOOKS_TEST_PYTHON").expect("run cargo xtask test");
    let body = str::from_utf8(&request.body).unwrap();
    let mut command = Command::new(python);
    command.args(["-c", SCRIPT, body, request.get_header("webhook-signature")]).args(secrets);
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
}

#[tokio::test]
#[ignore = "needs Python: run cargo xtask test"]
async fn stripe_accepts_either_secret_of_a_rotation() {
    let fixture = TestFixture::with_builder(Dispatcher::builder(MemoryStore::new())).await;
    // Stripe checks the timestamp against the real time.
    fixture.clock.set(SystemClock.now());
    let send = async || {
        fixture.publish(Event::new("order.paid", PAYLOAD)).await;
        expect_one(fixture.run_until_idle().await)
    };
    let old = fixture.register_endpoint("/").await;
    let before = send().await;
    let new = fixture.dispatcher.rotate_secret(old.id).await.unwrap();
    let during = send().await;
    let altered = ReceivedRequest { body: PAYLOAD.trim_end().into(), ..during.clone() };

    let secrets = [old.secret(), new.secret()];
    assert_eq!(verify_with_stripe(&before, secrets).await, ["accepted", "rejected"]);
    assert_eq!(verify_with_stripe(&during, secrets).await, ["accepted", "accepted"]);
    assert_eq!(verify_with_stripe(&altered, secrets).await, ["rejected", "rejected"]);
}
