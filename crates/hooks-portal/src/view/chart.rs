//! Deliveries and failures over time, as stacked bars.

use std::time::Duration;

use askama::Template;
use askama::filters::HtmlSafe;
use hooks_dispatch::{DeliveryStats, Period, Timestamp};
use serde::Deserialize;

use super::text::{format_number, format_time};

#[derive(Deserialize)]
pub(crate) struct ChartQuery {
    #[serde(default)]
    pub(crate) span: ChartSpan,
}

/// The time range of a chart.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) enum ChartSpan {
    #[default]
    Hour,
    Day,
    Month,
}

impl ChartSpan {
    const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::Month];

    pub(crate) fn period(self) -> Period {
        if self == Self::Hour { Period::Minute } else { Period::Hour }
    }

    pub(crate) fn get_start_time(self, now: Timestamp) -> Timestamp {
        let hours = match self {
            Self::Hour => 1,
            Self::Day => 24,
            Self::Month => 30 * 24,
        };
        now - Duration::from_hours(hours) + self.period().length()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Hour => "Hour",
            Self::Day => "Day",
            Self::Month => "Month",
        }
    }
}

#[derive(Template)]
#[template(path = "chart.html")]
pub(crate) struct Chart {
    span: ChartSpan,
    /// The duration of one bar, as text.
    unit: &'static str,
    bars: Vec<DeliveryStats>,
    start: Timestamp,
    /// The count at the top of the scale.
    axis_max: u64,
    total: DeliveryStats,
}

impl HtmlSafe for Chart {}

impl Chart {
    pub(crate) fn new(span: ChartSpan, series: &[(Timestamp, DeliveryStats)]) -> Self {
        let (unit, periods_per_bar) = match span {
            ChartSpan::Hour => ("a minute", 1),
            ChartSpan::Day => ("an hour", 1),
            ChartSpan::Month => ("a day", 24),
        };
        let bars: Vec<_> = series.chunks(periods_per_bar).map(sum_stats).collect();
        let max_count = bars.iter().map(|bar| bar.delivered + bar.failed_attempts).max();
        let max_count = max_count.unwrap_or_default().max(1);
        let axis_max = max_count.next_multiple_of(10u64.pow(max_count.ilog10()));
        let start = series.first().map(|(start, _)| *start).unwrap_or_default();
        Self { span, unit, bars, start, axis_max, total: sum_stats(series) }
    }

    /// Returns the heights of `bar`'s two parts in percent. A nonzero count gets at least 1%.
    fn compute_heights(&self, bar: &DeliveryStats) -> (f64, f64) {
        let compute_height = |count: u64| match count {
            0 => 0.0,
            _ => (count as f64 * 1000.0 / self.axis_max as f64).round().max(10.0) / 10.0,
        };
        (compute_height(bar.delivered), compute_height(bar.failed_attempts))
    }
}

fn sum_stats(series: &[(Timestamp, DeliveryStats)]) -> DeliveryStats {
    let mut total = DeliveryStats::default();
    for (_, stats) in series {
        total += *stats;
    }
    total
}
