//! [`Verified`] as an axum extractor.

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;

use crate::Verified;

const NO_LAYER: &str = "`Verified` is extracted on a route that has no `VerifyLayer`";

/// Runs another extractor, such as `Json<T>`, `Form<T>` or `Bytes`, on the body that a
/// [`VerifyLayer`](crate::VerifyLayer) has verified. Without that layer every request gets a 500.
impl<S: Send + Sync, T: FromRequest<S>> FromRequest<S> for Verified<T> {
    type Rejection = Response;

    async fn from_request(mut request: Request, state: &S) -> Result<Self, Response> {
        let Some(Verified { payload, claims }) =
            request.extensions_mut().remove::<Verified<Bytes>>()
        else {
            return Err((StatusCode::INTERNAL_SERVER_ERROR, NO_LAYER).into_response());
        };
        // Uses the verified bytes, even if an inner layer changed the body. Their size is already
        // limited.
        *request.body_mut() = Body::from(payload);
        DefaultBodyLimit::disable().apply(&mut request);
        let payload = T::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        Ok(Self { payload, claims })
    }
}
