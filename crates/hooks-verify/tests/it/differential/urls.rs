//! Variants of the URL, and of the proxy in front of the layer, for the providers that sign it.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::http::{Request, Response};
use futures_util::FutureExt;
use hooks_verify::{Error, Refusal, Verifier, VerifyLayer};
use sha2::{Digest, Sha256};
use tower::{Layer, ServiceExt, service_fn};

use super::generator::Generator;
use super::library::Library;
use crate::support::{NOW, TestRequest, build_verifier};

const KEY: &str = "0123456789abcdef0123456789abcdef";
const CASE_COUNT: usize = 300;
const TWILIO_SETTINGS_HEADER: &str = "x-twilio-webhooks-signature-settings";

/// The parts of the URL that a provider is configured with.
#[derive(Clone, Copy, Debug)]
struct ConfiguredUrl {
    scheme: &'static str,
    credentials: &'static str,
    host: &'static str,
    port: &'static str,
    path: &'static str,
    query: &'static str,
}

impl ConfiguredUrl {
    fn generate(generator: &mut Generator) -> Self {
        let (scheme, default_port) = generator.choose(&[("https", ":443"), ("http", ":80")]);
        Self {
            scheme,
            credentials: generator.choose(&["", "", "", "user:p%40ss@"]),
            host: generator.choose(&[
                "shop.example",
                "a_b.example",
                "[2001:db8::1]",
                "Shop.Example",
            ]),
            port: generator.choose(&["", "", default_port, ":8443"]),
            path: generator.choose(&["", "/", "/hooks", "/a%2Fb/", "/o'brien", "/caf%C3%A9"]),
            query: generator.choose(&[
                "",
                "",
                "?",
                "?b=2&a=1&b=",
                "?name=o'brien",
                "?name=o%27brien",
                "?to=a%40b%3Ac%20d+e",
            ]),
        }
    }

    fn format_origin(&self) -> String {
        format!("{}://{}{}{}", self.scheme, self.credentials, self.host, self.port)
    }

    fn format_url(&self) -> String {
        [&self.format_origin(), self.path, self.query].concat()
    }

    /// The `Host` header that a client sends.
    fn format_host(&self) -> String {
        self.host.to_lowercase() + if self.port == ":8443" { self.port } else { "" }
    }
}

/// Sends `request` through the layer. The error is the refusal, followed by its explanation.
fn send_through_layer(verifier: Verifier, request: &TestRequest) -> Result<(), String> {
    let result = Arc::new(Mutex::new(Ok(())));
    let recorded = result.clone();
    let layer = VerifyLayer::new(verifier).clock(|| NOW).on_refusal(move |refusal| {
        let Refusal::Unverified(request) = refusal else { panic!("{refusal}") };
        *recorded.lock().unwrap() = Err(format!("{refusal}\n{}", request.explain()));
    });
    let mut builder = Request::post(&request.url);
    for (name, value) in &request.headers {
        builder = builder.header(name, value);
    }
    let body = String::from_utf8(request.body.clone()).unwrap();
    let service = layer.layer(service_fn(|_| async { Ok::<_, Infallible>(Response::new(())) }));
    service.oneshot(builder.body(body).unwrap()).now_or_never().unwrap().unwrap();
    result.lock().unwrap().clone()
}

fn sign_url(library: &mut Library, request: TestRequest) -> TestRequest {
    let request = library.sign_locally(request, KEY, NOW);
    library.sign(request, KEY, NOW)
}

/// The library is given the configured URL, as its documentation says. The layer gets the request
/// as a client writes it and a proxy forwards it.
fn compare_deployments(name: &str) {
    let mut library = Library::start(name);
    let mut generator = Generator::new();
    let verifier = build_verifier(library.scheme.clone(), KEY);
    let with_public_url = |url: &str| verifier.clone().public_url(url).unwrap();
    for _ in 0..CASE_COUNT {
        let url = ConfiguredUrl::generate(&mut generator);
        let signed = sign_url(&mut library, TestRequest::new("a=1").with_url(&url.format_url()));
        assert!(library.accepts(&signed, KEY), "{url:?}");

        let path = if url.path.is_empty() { "/" } else { url.path };
        let query = url.query.replace('\'', generator.choose(&["'", "%27"]));
        let build_request = |host: &str, path: &str| {
            signed.clone().with_url(&format!("{path}{query}")).with_header("host", host)
        };

        let rewritten = build_request("127.0.0.1:3000", path);
        for public_url in [url.format_origin(), url.format_url()] {
            let result = send_through_layer(with_public_url(&public_url), &rewritten);
            assert_eq!(result, Ok(()), "{url:?} as {public_url}");
        }
        let public_url = with_public_url(&[&url.format_origin(), path].concat());
        let result = send_through_layer(public_url, &build_request("app", "/internal"));
        assert_eq!(result, Ok(()), "{url:?}");

        let mut preserved = build_request(&url.format_host(), path);
        if generator.choose(&[true, false]) {
            preserved = preserved.with_header("x-forwarded-proto", url.scheme);
        }
        let result = send_through_layer(verifier.clone(), &preserved);
        if !url.credentials.is_empty() || url.host != url.host.to_lowercase() {
            // No request shows these.
            assert!(result.unwrap_err().contains("set `public_url`"), "{url:?}");
            continue;
        }
        assert_eq!(result, Ok(()), "{url:?}");

        // A forwarded host is not trusted, but the explanation has the URL to configure.
        let (header, value) = generator.choose(&[
            ("x-forwarded-host", "HOST"),
            ("x-forwarded-host", "HOST, inner"),
            ("forwarded", "for=192.0.2.1;Host=\"HOST\""),
        ]);
        let forwarded = rewritten.with_header(header, &value.replace("HOST", &url.format_host()));
        let error = send_through_layer(verifier.clone(), &forwarded).unwrap_err();
        let expected = format!("signed \"{}://{}{path}\"", url.scheme, url.format_host());
        assert!(error.contains(&expected), "{url:?}: {error}");

        for (host, target) in [
            ("other.example".into(), format!("{path}{query}")),
            (url.format_host(), format!("{path}x{query}")),
            (url.format_host(), format!("{path}?forged=1")),
        ] {
            let forged = signed.clone().with_url(&format!("{}://{host}{target}", url.scheme));
            assert!(!library.accepts(&forged, KEY), "{forged:?}");
            assert_eq!(forged.verify(&verifier), Err(Error::Mismatch), "{url:?}: {forged:?}");
        }
    }
}

#[test]
#[ignore = "needs Python: run cargo xtask test"]
fn hubspot_in_every_deployment() {
    compare_deployments("hubspot");
}

#[test]
#[ignore = "needs Python: run cargo xtask test"]
fn square_in_every_deployment() {
    compare_deployments("square");
}

#[test]
#[ignore = "needs Node.js: run cargo xtask test"]
fn twilio_in_every_deployment() {
    compare_deployments("twilio");
}

/// Twilio's library is given the received URL, and itself tries other spellings of it.
#[test]
#[ignore = "needs Node.js: run cargo xtask test"]
fn twilio_accepts_every_spelling_that_its_library_does() {
    const ORIGINS: &[&str] = &[
        "https://a.example",
        "https://a.example:443",
        "https://a.example:81",
        "HTTPS://A.example",
    ];
    const PATHS: &[&[&str]] = &[
        &["", "/"],
        &["/sms"],
        &["/café \"{x}\"", "/caf%C3%A9%20%22%7Bx%7D%22"],
        &["/a^b|`<>", "/a%5Eb|%60%3C%3E"],
    ];
    const QUERIES: &[&[&str]] = &[
        &["", "?"],
        &["?n=o'b", "?n=o%27b"],
        &["?n='a b'", "?n=%27a+b%27", "?n='a%20b'", "?n=%27a%20b%27"],
        &["?u=a@b:c/d,é", "?u=a@b:c/d,%C3%A9", "?u=a%40b%3Ac%2Fd%2C%C3%A9"],
        &["?x=%7e%2a%28", "?x=~*("],
        &["?b=1&a&b=2&&7=c&3=d", "?3=d&7=c&b=1&b=2&a="],
    ];
    let mut library = Library::start("twilio");
    let mut generator = Generator::new();
    let verifier = build_verifier(library.scheme.clone(), KEY);
    let mut respelled_count = 0;
    for _ in 0..6 * CASE_COUNT {
        let paths = generator.choose(PATHS);
        let queries = generator.choose(QUERIES);
        let is_json = generator.choose(&[true, false]);
        let body: String = if is_json {
            generator.generate(r#"\{"text":"[a-z é🪝]{0,9}"\}"#)
        } else {
            generator.generate(
                "((To|to|Body|%C3%A9|a[.%ａ🪝]b)(=([ab+éａ🪝]|%2B|%26|%0D%0A){0,3})?&){0,6}",
            )
        };
        let [signed_url, received_url] = [(); 2].map(|()| {
            let url = [ORIGINS, paths, queries].map(|values| generator.choose(values)).concat();
            let separator = if url.contains('?') { '&' } else { '?' };
            let hash = const_hex::encode(Sha256::digest(&body));
            if is_json { format!("{url}{separator}bodySHA256={hash}") } else { url }
        });
        let mut request = TestRequest::new(&body).with_url(&signed_url);
        if let Some(algorithm) = generator.choose(&[None, Some("HMAC_SHA1"), Some("HMAC_SHA256")]) {
            let settings = format!("key=webhooks_sharedkey_1,algorithm={algorithm}");
            request = request.with_header(TWILIO_SETTINGS_HEADER, &settings);
        }
        let request = sign_url(&mut library, request).with_url(&received_url);
        if library.accepts(&request, KEY) {
            assert_eq!(request.verify(&verifier), Ok(()), "{signed_url} as {received_url}: {body}");
            respelled_count += usize::from(signed_url != received_url);
        }
    }
    assert!(respelled_count > 300, "{respelled_count}");

    let request = sign_url(&mut library, TestRequest::new("").with_url("https://a.example/sms"));
    let with_dot_segments = request.with_url("https://a.example/voice/../sms");
    assert!(library.accepts(&with_dot_segments, KEY));
    let explanation = with_dot_segments.explain(&verifier).to_string();
    assert!(explanation.contains("signed \"https://a.example/sms\""), "{explanation}");
}
