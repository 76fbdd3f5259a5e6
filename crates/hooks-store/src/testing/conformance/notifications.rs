//! The optional capability `notifications`.

use std::time::Duration;

use super::fixture::*;
use crate::Result;

pub async fn notifications_carry_the_sender_id(fixture: ConformanceFixture) -> Result<()> {
    let notifications = fixture.notifications()?;
    notifications.notify(u64::MAX).await?;
    // A store may lose some notifications, but not all.
    let mut receiver = notifications.subscribe();
    loop {
        notifications.notify(u64::MAX).await?;
        let received = tokio::time::timeout(Duration::from_millis(50), receiver.recv()).await;
        if let Ok(Ok(sender)) = received {
            assert_eq!(sender, u64::MAX);
            return Ok(());
        }
    }
}
