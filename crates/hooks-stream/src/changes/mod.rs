//! Notifies subscribers of changes to a store of resources, such as a Solid pod.
//!
//! A subscription is an ordinary endpoint with a topic filter, so notifications are stored, signed
//! and retried like any other event.
//!
//! ```
//! use hooks_dispatch::testing::TestKit;
//! use hooks_stream::changes::{BaseUrl, Change, Notifier};
//!
//! # #[tokio::main] async fn main() -> Result<(), hooks_stream::Error> {
//! # let dispatcher = TestKit::new().await?.dispatcher;
//! let notifier = Notifier::new(dispatcher, BaseUrl::new("https://pod.example")?);
//! notifier.subscribe("/photos/", "https://app.example/inbox").await?;
//!
//! let published = notifier.notify(&Change::Created("/photos/cat.jpg".into())).await?;
//! assert_eq!(published.endpoints.len(), 1);
//! # Ok(()) }
//! ```

mod activity;
mod notifier;
mod pump;

pub use self::activity::{BaseUrl, Change};
pub use self::notifier::Notifier;
pub use self::pump::Pumped;
