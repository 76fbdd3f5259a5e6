//! The measurements of a run, and the table that prints them.

use serde::{Deserialize, Serialize};

const HEADINGS: [&str; 6] =
    ["deliveries/s", "ceiling", "share", "CPU µs", "Postgres µs", "peak MB"];

/// A figure is missing where it does not apply or cannot be read.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Measurements {
    /// Deliveries a second.
    pub(crate) rate: Option<f64>,
    /// The ceiling's rate, just before and after.
    pub(crate) ceiling: Option<f64>,
    /// The rate over the ceiling's.
    pub(crate) share: Option<f64>,
    /// The CPU time of this process and its children, for each delivery.
    pub(crate) cpu_micros: Option<f64>,
    /// The CPU time of the database server, for each delivery.
    pub(crate) server_cpu_micros: Option<f64>,
    /// The peak resident memory of the process that sends.
    pub(crate) peak_mb: Option<f64>,
    pub(crate) notes: Vec<String>,
    /// Why the run failed, if it has figures all the same.
    pub(crate) failure: Option<String>,
}

impl Measurements {
    /// The median of each figure, with the notes of the run that had the median rate.
    pub(crate) fn median(runs: &[Self]) -> Self {
        let compute_median = |figure: fn(&Self) -> Option<f64>| {
            let mut values: Vec<_> = runs.iter().filter_map(figure).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len().saturating_sub(1) / 2).copied()
        };
        let rate = compute_median(|run| run.rate);
        let typical = runs.iter().find(|run| run.rate == rate);
        Self {
            rate,
            ceiling: compute_median(|run| run.ceiling),
            share: compute_median(|run| run.share),
            cpu_micros: compute_median(|run| run.cpu_micros),
            server_cpu_micros: compute_median(|run| run.server_cpu_micros),
            peak_mb: compute_median(|run| run.peak_mb),
            notes: typical.map(|run| run.notes.clone()).unwrap_or_default(),
            failure: runs.iter().find_map(|run| run.failure.clone()),
        }
    }

    /// Adds a note if `duplicates` is not zero. They are allowed, but without faults they are
    /// waste.
    pub(crate) fn note_duplicates(&mut self, duplicates: usize) {
        if duplicates > 0 {
            self.notes.push(format!("{duplicates} duplicates"));
        }
    }
}

/// A Markdown table that is printed row by row, as the figures come in.
pub(crate) struct Table {
    name_width: usize,
}

impl Table {
    pub(crate) fn start<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let name_width = names.chain(["scenario"]).map(str::len).max().unwrap_or_default();
        let table = Self { name_width };
        table.print_line("scenario", HEADINGS.map(String::from), "notes");
        let rules = HEADINGS.map(|heading| "-".repeat(heading.chars().count() - 1) + ":");
        table.print_line(&"-".repeat(name_width), rules, "-----");
        table
    }

    pub(crate) fn print_row(&self, name: &str, measurements: &Measurements) {
        let cells = [
            (measurements.rate, 0),
            (measurements.ceiling, 0),
            (measurements.share, 2),
            (measurements.cpu_micros, 1),
            (measurements.server_cpu_micros, 1),
            (measurements.peak_mb, 0),
        ];
        let cells = cells.map(|(figure, decimals)| {
            figure.map(|figure| format!("{figure:.decimals$}")).unwrap_or_default()
        });
        let failure = measurements.failure.iter().map(|failure| format!("FAILED: {failure}"));
        let notes: Vec<_> = failure.chain(measurements.notes.iter().cloned()).collect();
        self.print_line(name, cells, &notes.join("; "));
    }

    pub(crate) fn print_failure(&self, name: &str, error: &anyhow::Error) {
        self.print_line(name, Default::default(), &format!("FAILED: {error:#}"));
    }

    fn print_line(&self, name: &str, cells: [String; HEADINGS.len()], notes: &str) {
        print!("| {name:<0$} |", self.name_width);
        for (cell, heading) in cells.iter().zip(HEADINGS) {
            print!(" {cell:>0$} |", heading.chars().count());
        }
        println!(" {notes} |");
    }
}
