//! The phases of a run, and the checks that end it.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use hooks_test_support::WAIT_TIMEOUT;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::noisy_tenants::NoisyTenants;
use crate::options::RunOptions;
use crate::quiet_tenant::{Phase, QuietTenant};
use crate::report::{NoisyFigures, Report};
use crate::server::MonitoredServer;

const WARM_UP_DURATION: Duration = Duration::from_millis(300);
const BASELINE_DURATION: Duration = Duration::from_millis(1500);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The server and the tenants that a workload uses.
pub(crate) struct Fixture {
    pub(crate) server: MonitoredServer,
    pub(crate) noisy: NoisyTenants,
    quiet: QuietTenant,
    scale: f64,
    contended_phase: Mutex<ContendedPhase>,
}

#[derive(Default)]
struct ContendedPhase {
    set_up: NoisyFigures,
    /// `Some` while the phase is in progress.
    started_at: Option<Instant>,
    noisy: NoisyFigures,
    duration: Duration,
}

impl Fixture {
    /// Starts a server, measures the baseline, runs `workload`, and checks the guarantees.
    pub(crate) fn run(
        options: &RunOptions,
        workload: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<Report> {
        let quiet_runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let noisy_runtime = Builder::new_multi_thread().enable_all().build()?;
        let server = MonitoredServer::start(options)?;
        let quiet_handle = quiet_runtime.handle().clone();
        noisy_runtime.block_on(async {
            let create_client = || server.create_client(&server.admin_token);
            let noisy = NoisyTenants::start(create_client())?;
            let quiet = QuietTenant::new(quiet_handle, create_client(), options.quiet_rate);
            let contended_phase = Mutex::default();
            let fixture = Self { server, noisy, quiet, scale: options.scale, contended_phase };
            let result = tokio::select! {
                result = fixture.run_phases(options, workload) => result,
                failure = fixture.server.wait_for_failure() => Err(anyhow!(failure)),
            };
            fixture.end_contended_phase();
            // The server's failure comes first, because it also makes requests fail.
            let result = fixture.server.check_health().await.and(result);
            Ok(fixture.build_report(result.err()))
        })
    }

    /// Multiplies `count` by the scale, and rounds up.
    pub(crate) fn scale_count(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }

    /// Measures the quiet tenant while `load` runs. A workload calls this once, after its set-up.
    pub(crate) async fn measure(&self, load: impl Future<Output = Result<()>>) -> Result<()> {
        *self.contended_phase.lock() = ContendedPhase {
            set_up: self.noisy.take_figures(),
            started_at: Some(Instant::now()),
            ..ContendedPhase::default()
        };
        let result = self.quiet.publish_during(Phase::Contended, load).await;
        self.end_contended_phase();
        result?;
        // Otherwise a server that rejects the whole load would pass every check.
        let has_success = self.contended_phase.lock().noisy.has_success();
        ensure!(has_success, "every request of the noisy tenants was rejected");
        Ok(())
    }

    /// Waits until the noisy tenants' receiver has responded to every accepted delivery.
    pub(crate) async fn drain_noisy_backlog(&self) -> Result<()> {
        wait_until_drained("deliveries of the noisy tenants", || self.noisy.count_pending()).await
    }

    async fn run_phases(
        &self,
        options: &RunOptions,
        workload: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let drain_quiet_backlog =
            || wait_until_drained("events of the quiet tenant", || self.quiet.count_pending());
        self.quiet.register().await?;
        self.quiet.publish_during(Phase::WarmUp, sleep(WARM_UP_DURATION)).await;
        self.quiet.publish_during(Phase::Baseline, sleep(BASELINE_DURATION)).await;
        drain_quiet_backlog().await?;

        workload(self).await?;

        self.noisy.set_receiver_delay(Duration::ZERO);
        drain_quiet_backlog().await?;
        self.quiet.check_responses()?;
        if options.drains_noisy_backlog {
            self.drain_noisy_backlog().await?;
        }
        Ok(())
    }

    fn end_contended_phase(&self) {
        let mut phase = self.contended_phase.lock();
        if let Some(started_at) = phase.started_at.take() {
            phase.duration = started_at.elapsed();
            phase.noisy = self.noisy.take_figures();
        }
    }

    fn build_report(self, violation: Option<anyhow::Error>) -> Report {
        let ContendedPhase { set_up, noisy, duration, .. } = self.contended_phase.into_inner();
        Report {
            peak_memory_bytes: self.server.get_peak_bytes(),
            violation: violation.map(|error| format!("{error:#}")),
            baseline: self.quiet.compute_figures(Phase::Baseline),
            contended: self.quiet.compute_figures(Phase::Contended),
            set_up,
            noisy,
            duration,
        }
    }
}

/// Waits until `count_pending` returns zero. The timeout restarts whenever the count falls, so a
/// large backlog on a slow machine is not an error.
async fn wait_until_drained(description: &str, count_pending: impl Fn() -> usize) -> Result<()> {
    let mut pending_count = count_pending();
    let mut progress_at = Instant::now();
    while pending_count > 0 {
        ensure!(
            progress_at.elapsed() < WAIT_TIMEOUT,
            "{pending_count} {description} are undelivered, and none arrived for {WAIT_TIMEOUT:?}"
        );
        sleep(POLL_INTERVAL).await;
        let previous_count = std::mem::replace(&mut pending_count, count_pending());
        if pending_count < previous_count {
            progress_at = Instant::now();
        }
    }
    Ok(())
}
