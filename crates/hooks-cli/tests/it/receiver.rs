//! Scripted status codes and signature checks for a [`Receiver`].

use hooks_test_support::receiver::Receiver;
use hooks_verify::{Scheme, Verifier};
use http::StatusCode;

pub(crate) const SECRET: &str = "whsec_5Jq0c1mX8vRkT2aZ7uHn4LwB9eYdG3sF";

/// Starts a receiver that calls `select_status` with each request's body and index.
pub(crate) fn start_scripted_receiver(select_status: fn(&[u8], usize) -> u16) -> Receiver {
    let receiver = Receiver::start();
    let mut request_count = 0;
    receiver.respond_with(move |request| {
        let status_code = select_status(&request.body, request_count);
        request_count += 1;
        Some(StatusCode::from_u16(status_code).unwrap())
    });
    receiver
}

/// Verifies every request with [`SECRET`], and returns the bodies in order of arrival.
pub(crate) fn get_verified_bodies(receiver: &Receiver, scheme: Scheme) -> Vec<String> {
    let verifier = Verifier::new(scheme, [SECRET]).unwrap();
    let mut bodies = Vec::new();
    for request in receiver.get_requests() {
        verifier.verify(&request.headers, &request.body, hooks_verify::now()).unwrap();
        bodies.push(String::from_utf8(request.body.into()).unwrap());
    }
    bodies
}
