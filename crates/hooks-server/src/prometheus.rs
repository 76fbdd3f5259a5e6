//! The Prometheus exporter.

use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::error::{Error, Result};

const HISTOGRAM_BUCKETS_SECONDS: [f64; 12] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The process's metrics, for [`Settings::metrics`](crate::Settings::metrics).
#[derive(Clone, Debug)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Installs the global Prometheus recorder. Call it before building the dispatcher, and start
    /// [the background tasks](crate::Server::start_chores), which fold samples into histograms
    /// between scrapes.
    pub fn install() -> Result<Self> {
        let builder = PrometheusBuilder::new().set_buckets(&HISTOGRAM_BUCKETS_SECONDS);
        let handle = builder.and_then(PrometheusBuilder::install_recorder);
        handle.map(Self).map_err(|_| Error::RecorderInstalled)
    }

    pub(crate) fn render_text(&self) -> String {
        self.0.render()
    }

    pub(crate) async fn run_upkeep(self) {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            self.0.run_upkeep();
        }
    }
}
