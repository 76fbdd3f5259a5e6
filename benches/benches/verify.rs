//! Signing and verifying, beside the floor (one HMAC from a prepared key) and two other crates.
//!
//! Every verifier gets a valid request in an `http::HeaderMap`, and is set up outside the timing.
//! The other crates read the system clock; `stripe+clock` shows what that costs here.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use hmac::{Hmac, KeyInit, Mac};
use hooks_verify::{Message, Scheme, Signer, Verifier, now};
use http::{HeaderMap, HeaderName, HeaderValue};
use sha2::Sha256;
use webhook_verify::{Provider, Secret};

const SECRET: &str = "whsec_YmVuY2htYXJrLXNlY3JldC1vZi0zMi1ieXRlcy0hISE=";

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    for size in [256, 1 << 10, 64 << 10] {
        bench_verify(&mut criterion, &vec![b'x'; size]);
    }
    bench_sign(&mut criterion, &[b'x'; 1 << 10]);
    criterion.final_summary();
}

fn bench_verify(criterion: &mut Criterion, body: &[u8]) {
    let mut group = criterion.benchmark_group(format!("verify/{}", body.len()));
    group.throughput(Throughput::Bytes(body.len() as u64));
    let mut measure = |name: &str, passes: &dyn Fn(&[u8]) -> bool| {
        group.bench_function(name, |bencher| bencher.iter(|| assert!(passes(black_box(body)))));
    };

    let key = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes()).expect("any length is a key");
    measure("hmac", &|body| {
        !black_box(key.clone().chain_update(body).finalize().into_bytes()).is_empty()
    });

    for scheme in [Scheme::native(), Scheme::standard(), Scheme::github()] {
        let ((verifier, headers), now) = (build_signed_request(&scheme, body), now());
        measure(scheme.name(), &|body| verifier.verify(black_box(&headers), body, now).is_ok());
    }

    let (verifier, headers) = build_signed_request(&Scheme::stripe(), body);
    measure("stripe+clock", &|body| verifier.verify(black_box(&headers), body, now()).is_ok());
    let secret = Secret::new(SECRET);
    measure("webhook-verify", &|body| {
        let headers = black_box(&headers);
        webhook_verify::verify(Provider::Stripe, headers, body, &secret, Default::default()).is_ok()
    });

    let (_, headers) = build_signed_request(&Scheme::standard(), body);
    let webhook = standardwebhooks::Webhook::new(SECRET).expect("the secret is base64");
    measure("standardwebhooks", &|body| webhook.verify(body, black_box(&headers)).is_ok());
}

fn bench_sign(criterion: &mut Criterion, body: &[u8]) {
    let mut group = criterion.benchmark_group(format!("sign/{}", body.len()));
    for scheme in [Scheme::native(), Scheme::standard()] {
        let signer = Signer::new(scheme, [SECRET]).expect("the secret suits the scheme");
        let message = Message::new("dlv_1", now(), body);
        let mut headers = build_typical_headers();
        group.bench_function(signer.scheme().name(), |bencher| {
            bencher.iter(|| signer.sign(black_box(&message), &mut headers).expect("it signs"));
        });
    }
}

fn build_signed_request(scheme: &Scheme, body: &[u8]) -> (Verifier, HeaderMap) {
    let mut headers = build_typical_headers();
    let signer = Signer::new(scheme.clone(), [SECRET]).expect("the secret suits the scheme");
    let message = Message::new("msg_0193f0c1a7b27c3e8d4f5a6b7c8d9e0f", now(), body);
    signer.sign(&message, &mut headers).expect("it signs");
    (Verifier::new(scheme.clone(), [SECRET]).expect("the secret suits the scheme"), headers)
}

fn build_typical_headers() -> HeaderMap {
    let headers = [
        ("host", "example.com"),
        ("user-agent", "hooks"),
        ("content-type", "application/json"),
        ("content-length", "1024"),
        ("webhook-event", "order.paid"),
    ];
    let to_header =
        |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    headers.into_iter().map(to_header).collect()
}
