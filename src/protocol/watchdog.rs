//! systemd's watchdog, which restarts a daemon that has hung.

use std::time::Duration;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// Never returns. `by_way_of` is to call what it is given on the thread whose health matters.
pub async fn feed(by_way_of: impl Fn(fn())) {
    let Some(patience) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        by_way_of(|| drop(sd_notify::notify(&[sd_notify::NotifyState::Watchdog])));
        tokio::time::sleep((patience / 3).max(SHORTEST_PAUSE)).await;
    }
}
