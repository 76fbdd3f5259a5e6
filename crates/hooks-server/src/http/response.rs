//! Response types. Each fixes its status code, so that the OpenAPI document can be derived from it.

use std::marker::PhantomData;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use super::openapi::{Describe, Operation};
use crate::documents::encode_json;
use crate::limits::RequestBudget;

/// The room for the fields around the payloads, in the first allocation of an [`Encoded`].
const ENVELOPE_BYTES: usize = 512;

macro_rules! define_json_response {
    ($name:ident, $status:ident) => {
        #[doc = concat!("A JSON body with the status `", stringify!($status), "`.")]
        pub(crate) struct $name<T>(pub(crate) T);

        impl<T: Serialize> IntoResponse for $name<T> {
            fn into_response(self) -> Response {
                build_json_response(StatusCode::$status, encode_json(&self.0))
            }
        }

        impl<T: JsonSchema> Describe for $name<T> {
            fn describe(operation: &mut Operation<'_>) {
                operation.add_json_response::<T>(StatusCode::$status.as_str(), "Success");
            }
        }
    };
}

define_json_response!(Json, OK);
define_json_response!(Created, CREATED);
define_json_response!(Accepted, ACCEPTED);

/// A JSON body that may be large, and so was encoded within its request's budget.
pub(crate) struct Encoded<T, const STATUS: u16 = 200>(Response, PhantomData<fn() -> T>);

impl<T: Serialize + Send + 'static, const STATUS: u16> Encoded<T, STATUS> {
    /// Encodes `body`, which has about `size_bytes` of data.
    pub(crate) async fn new(budget: &RequestBudget, body: T, size_bytes: usize) -> Self {
        let encode = move || {
            // Growing the buffer would copy it.
            let mut json = Vec::with_capacity(size_bytes + size_bytes / 16 + ENVELOPE_BYTES);
            serde_json::to_writer(&mut json, &body).expect("every serialized map has string keys");
            json
        };
        let status = StatusCode::from_u16(STATUS).expect("the status code is valid");
        Self(build_json_response(status, budget.run_sized(size_bytes, encode).await), PhantomData)
    }

    /// Makes the response hold `budget` until it has been written, on a route without the
    /// admission middleware.
    pub(crate) fn hold_budget(self, budget: RequestBudget) -> Self {
        Self(budget.attach_to(self.0), PhantomData)
    }
}

impl<T, const STATUS: u16> IntoResponse for Encoded<T, STATUS> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<T: JsonSchema, const STATUS: u16> Describe for Encoded<T, STATUS> {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_json_response::<T>(&STATUS.to_string(), "Success");
    }
}

/// A JSON body with the status 201 if the resource is new, and otherwise 200.
pub(crate) struct Upserted<T> {
    pub(crate) body: T,
    pub(crate) is_new: bool,
}

impl<T: Serialize> IntoResponse for Upserted<T> {
    fn into_response(self) -> Response {
        let status = if self.is_new { StatusCode::CREATED } else { StatusCode::OK };
        build_json_response(status, encode_json(&self.body))
    }
}

impl<T: JsonSchema> Describe for Upserted<T> {
    fn describe(operation: &mut Operation<'_>) {
        Json::<T>::describe(operation);
        Created::<T>::describe(operation);
    }
}

/// Metrics in Prometheus's text format.
pub(crate) struct PrometheusText(pub(crate) String);

impl IntoResponse for PrometheusText {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], self.0).into_response()
    }
}

impl Describe for PrometheusText {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_text_response();
    }
}

pub(super) fn build_json_response(status: StatusCode, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
