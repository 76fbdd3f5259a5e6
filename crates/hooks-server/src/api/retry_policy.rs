//! An endpoint's retry policy as the API shows it: a preset, and optionally other delays.

use std::time::Duration;

use hooks_dispatch::{InvalidInput, Policy, Schedule};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::service::{EndpointEditor, replace_delays};

/// A retry policy, by name.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Preset {
    Default,
    Standard,
    Exponential,
    Persistent,
}

impl Preset {
    const ALL: [Self; 4] = [Self::Default, Self::Standard, Self::Exponential, Self::Persistent];

    pub(super) fn to_policy(self) -> Policy {
        match self {
            Self::Default => Policy::default(),
            Self::Standard => Policy::standard(),
            Self::Exponential => Policy::exponential(),
            Self::Persistent => Policy::persistent(),
        }
    }

    /// Returns the preset that equals `policy`, apart from its [own delays](get_own_delays).
    pub(super) fn from_policy(policy: &Policy) -> Option<Self> {
        let own_delays = get_own_delays(policy);
        Self::ALL.into_iter().find(|preset| match own_delays {
            Some(delays) => replace_delays(preset.to_policy(), delays) == *policy,
            None => preset.to_policy() == *policy,
        })
    }
}

/// Returns the table of delays of `policy`, unless `policy` is a preset.
fn get_own_delays(policy: &Policy) -> Option<&[Duration]> {
    let is_preset = Preset::ALL.into_iter().any(|preset| preset.to_policy() == *policy);
    match &policy.schedule {
        Schedule::Table(delays) if !is_preset => Some(delays),
        _ => None,
    }
}

/// Returns the `retrySchedule` of `policy`. An embedding sender's fractions are rounded up.
pub(super) fn to_retry_schedule(policy: &Policy) -> Option<Vec<u32>> {
    Some(get_own_delays(policy)?.iter().map(|delay| delay.as_secs_f64().ceil() as u32).collect())
}

/// Sets the endpoint's `retrySchedule` to `seconds`. `None` restores the delays of its preset.
pub(super) fn apply_retry_schedule(
    editor: &mut EndpointEditor,
    seconds: Option<Vec<u32>>,
) -> Result<(), InvalidInput> {
    let policy = editor.config.policy.as_ref();
    // Writing back what was read changes nothing, even if an embedding sender exceeded the limits.
    if seconds == policy.and_then(to_retry_schedule) {
        return Ok(());
    }
    let Some(seconds) = seconds else {
        editor.config.policy = policy.and_then(Preset::from_policy).map(Preset::to_policy);
        return Ok(());
    };
    let delays = seconds.into_iter().map(|seconds| Duration::from_secs(seconds.into()));
    editor.set_retry_schedule(&Vec::from_iter(delays))
}
