//! cargo-fuzz on the stable toolchain.

use std::fs;
use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{Run, cargo, root};

const DEFAULT_SECONDS: u32 = 60;

#[derive(Debug, PartialEq)]
pub(crate) struct FuzzPlan {
    /// The fuzz target, or `None` for all.
    pub(crate) target: Option<String>,
    pub(crate) seconds: u32,
}

impl FuzzPlan {
    pub(crate) fn parse(mut args: &[&str]) -> Result<Self> {
        let mut plan = Self { target: None, seconds: DEFAULT_SECONDS };
        loop {
            args = match args {
                [] => return Ok(plan),
                ["--seconds", seconds, rest @ ..] => {
                    // libFuzzer takes zero to mean for ever.
                    let seconds = seconds.parse::<NonZeroU32>();
                    plan.seconds = seconds.context("--seconds must be a positive integer")?.get();
                    rest
                }
                [target, rest @ ..] if plan.target.is_none() && !target.starts_with('-') => {
                    plan.target = Some((*target).to_owned());
                    rest
                }
                [other, ..] => bail!("unexpected `{other}`; use `fuzz [TARGET] [--seconds N]`"),
            };
        }
    }

    pub(crate) fn run(&self) -> Result<()> {
        if !cargo("fuzz --version").succeeds() {
            cargo("install --locked cargo-fuzz").run()?;
        }
        let listed = cargo("fuzz list").read()?;
        let mut targets: Vec<_> = listed.lines().collect();
        let known = targets.join(", ");
        targets.retain(|&target| self.target.as_deref().is_none_or(|selected| selected == target));
        ensure!(!targets.is_empty(), "no such fuzz target; choose from: {known}");
        targets.into_iter().try_for_each(|target| self.fuzz(target))
    }

    /// New inputs go to the first corpus, under `target/`, so that the seeds stay as written.
    fn fuzz(&self, target: &str) -> Result<()> {
        let generated_corpus = root().join("target/fuzz-corpus").join(target);
        fs::create_dir_all(&generated_corpus)?;
        let seeds = Some(root().join("fuzz/corpus").join(target)).filter(|seeds| seeds.is_dir());
        // Sanitizers need nightly, and have little to find in safe code.
        cargo("fuzz run --sanitizer none")
            .arg(target)
            .arg(generated_corpus)
            .args(seeds)
            .args(["--", &format!("-max_total_time={}", self.seconds)])
            .run()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_and_the_time_come_in_either_order() {
        let plan = FuzzPlan { target: Some("header".into()), seconds: 5 };
        assert_eq!(FuzzPlan::parse(&["header", "--seconds", "5"]).unwrap(), plan);
        assert_eq!(FuzzPlan::parse(&["--seconds", "5", "header"]).unwrap(), plan);
    }

    #[test]
    fn other_arguments_are_rejected() {
        for args in [&["--seconds"][..], &["--seconds", "0"], &["a", "b"], &["--minutes", "1"]] {
            assert!(FuzzPlan::parse(args).is_err(), "{args:?}");
        }
    }
}
