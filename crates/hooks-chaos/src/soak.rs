//! A long, steady load with a short retention, under which nothing may keep growing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::postgres::get_scratch_directory;

use crate::load::TrafficConfig;
use crate::process::{count_open_files, read_memory_mib};
use crate::scenario_run::{RunConfig, ScenarioOptions, ScenarioRun};
use crate::store::{DatabaseKind, ScenarioStore};

const SAMPLE_COUNT: u32 = 40;

/// The name of each sampled metric, and the absolute increase that is tolerated as noise.
const METRICS: [(&str, f64); 5] = [
    ("memory MiB", 8.0),
    ("files", 128.0),
    ("store MiB", 8.0),
    ("p50 ms", 10.0),
    ("p99 ms", 100.0),
];

#[derive(clap::Args)]
pub(crate) struct SoakArgs {
    /// The stores to soak, in turn
    #[arg(default_values = ["sqlite", "postgres"])]
    stores: Vec<DatabaseKind>,
    /// For each store. The retention is a fortieth of it
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1440))]
    minutes: u32,
    /// Events a second; each goes to four endpoints [default: half of a peak measured first]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

impl SoakArgs {
    pub(crate) fn run(self, options: &ScenarioOptions) -> Result<()> {
        self.stores.iter().try_for_each(|kind| self.soak_store(options, *kind))
    }

    fn soak_store(&self, options: &ScenarioOptions, kind: DatabaseKind) -> Result<()> {
        let rate = match self.rate {
            Some(rate) => rate,
            None => (self.measure_peak_rate(options, kind)? / 2).max(1),
        };
        println!("{kind:?}: {rate} events a second for {} minutes", self.minutes);
        let store = self.create_store(kind)?;
        let mut scenario_run =
            ScenarioRun::start(options, self.build_config(options, &store, Some(rate)))?;
        let started_at = Instant::now();
        let mut samples = Vec::new();
        println!("seconds{}", METRICS.map(|(name, _)| format!("{name:>12}")).concat());
        for _ in 0..SAMPLE_COUNT {
            sleep(self.get_sample_interval());
            let sample = take_sample(&mut scenario_run, &store)?;
            let columns = sample.map(|value| format!("{value:12.1}")).concat();
            println!("{:7}{columns}", started_at.elapsed().as_secs());
            samples.push(sample);
        }
        let actual_rate =
            scenario_run.tracker.lock().accepted_count as f64 / started_at.elapsed().as_secs_f64();
        println!("{actual_rate:.0} events a second: {}", scenario_run.audit(0)?);
        ensure!(
            actual_rate >= 0.9 * f64::from(rate),
            "the server accepted {actual_rate:.0} of {rate} events a second"
        );

        let mut growing = Vec::new();
        for (column, (name, noise)) in METRICS.into_iter().enumerate() {
            let (early, late) =
                compute_quarter_medians(samples.iter().map(|sample| sample[column]).collect());
            println!("{name}: {early:.1} in the second quarter, {late:.1} in the last");
            if !is_stable(early, late, noise) {
                growing.push(name);
            }
        }
        ensure!(growing.is_empty(), "metrics that kept growing: {}", growing.join(", "));
        Ok(())
    }

    /// Measures the peak events per second with unthrottled publishers. Uses a separate store,
    /// since files grown by this run would hide growth during the soak.
    fn measure_peak_rate(&self, options: &ScenarioOptions, kind: DatabaseKind) -> Result<u32> {
        let store = self.create_store(kind)?;
        let config = self.build_config(options, &store, None);
        let traffic = config.traffic;
        let mut scenario_run = ScenarioRun::prepare(options, config)?;
        let started_at = Instant::now();
        scenario_run.publish(traffic);
        sleep(Duration::from_secs(15));
        scenario_run.drain()?;
        let peak =
            scenario_run.tracker.lock().accepted_count as f64 / started_at.elapsed().as_secs_f64();
        println!("{kind:?}: the peak is {peak:.0} events a second");
        Ok(peak as u32)
    }

    fn get_sample_interval(&self) -> Duration {
        Duration::from_mins(self.minutes.into()) / SAMPLE_COUNT
    }

    fn create_store(&self, kind: DatabaseKind) -> Result<ScenarioStore> {
        // Postgres's default of a minute, but sooner in a shorter soak.
        let naptime =
            format!("autovacuum_naptime = {}", (2 * self.get_sample_interval().as_secs()).min(60));
        ScenarioStore::create(kind, &get_scratch_directory(), &[&naptime])
    }

    fn build_config(
        &self,
        options: &ScenarioOptions,
        store: &ScenarioStore,
        rate: Option<u32>,
    ) -> RunConfig {
        let config = options.build_config(store.location());
        let publishers = 64;
        let tenants = 25;
        let delay = Duration::ZERO;
        RunConfig {
            flags: vec![format!("--retention={}ms", self.get_sample_interval().as_millis())],
            traffic: TrafficConfig {
                rate,
                publishers,
                tenants,
                delay,
                catches_up: true,
                ..config.traffic
            },
            ..config
        }
    }
}

/// Samples the [`METRICS`]. Latency is from publish to receipt, since the previous sample.
fn take_sample(scenario_run: &mut ScenarioRun<'_>, store: &ScenarioStore) -> Result<[f64; 5]> {
    scenario_run.wait_until("a delivery", |scenario_run| {
        !scenario_run.tracker.lock().latencies.is_empty()
    })?;
    let mut latencies = std::mem::take(&mut scenario_run.tracker.lock().latencies);
    latencies.sort_unstable();
    let millis = |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1e3;
    let server = &scenario_run.servers[0].child;
    Ok([
        read_memory_mib(server, "VmRSS")?,
        count_open_files(server)? as f64,
        store.measure_size_mib()?,
        millis(50),
        millis(99),
    ])
}

/// Returns the medians of the second and last quarters of `series`. The first is warm-up.
fn compute_quarter_medians(mut series: Vec<f64>) -> (f64, f64) {
    let quarter = series.len() / 4;
    let mut median = |quarter_index: usize| {
        let part = &mut series[quarter_index * quarter..][..quarter];
        *part.select_nth_unstable_by(quarter / 2, f64::total_cmp).1
    };
    (median(1), median(3))
}

fn is_stable(early: f64, late: f64, noise: f64) -> bool {
    late <= 1.2 * early + noise
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_fails_while_warming_up_and_spikes_pass() {
        let passes = |value: fn(f64) -> f64| {
            let (early, late) =
                compute_quarter_medians((0..SAMPLE_COUNT).map(|n| value(n.into())).collect());
            is_stable(early, late, 8.0)
        };
        assert!(!passes(|n| 50.0 + 2.0 * n));
        assert!(passes(|n| 20.0 * n.min(10.0)));
        assert!(passes(|n| if n == 35.0 { 1000.0 } else { 50.0 }));
    }
}
