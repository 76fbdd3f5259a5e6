//! The three kinds of logic, behind one interface.

use hooks_core::log::LoggedEvent;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::LogicError;

/// How a processor recovers its state after a restart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StateRecovery {
    Stateless,
    Saved,
    Replayed,
}

pub(super) type SavedState = Option<Box<RawValue>>;

pub(super) trait ProcessorLogic<O>: Send {
    fn state_recovery(&self) -> StateRecovery;

    /// Returns the outputs for `event`. An error consumes the state, until `restore_state` is
    /// called.
    fn apply(&mut self, event: &LoggedEvent) -> Result<Vec<O>, LogicError>;

    fn save_state(&self) -> serde_json::Result<SavedState> {
        Ok(None)
    }

    fn restore_state(&mut self, _saved: &RawValue) -> serde_json::Result<()> {
        Ok(())
    }
}

pub(super) struct Stateless<F>(pub(super) F);

impl<O, I, F> ProcessorLogic<O> for Stateless<F>
where
    I: IntoIterator<Item: Into<O>>,
    F: FnMut(&LoggedEvent) -> Result<I, LogicError> + Send,
{
    fn state_recovery(&self) -> StateRecovery {
        StateRecovery::Stateless
    }

    fn apply(&mut self, event: &LoggedEvent) -> Result<Vec<O>, LogicError> {
        Ok((self.0)(event)?.into_iter().map(Into::into).collect())
    }
}

pub(super) struct Stateful<S, F> {
    pub(super) state: Option<S>,
    pub(super) logic: F,
}

impl<O, S: Send, I, F> ProcessorLogic<O> for Stateful<S, F>
where
    I: IntoIterator<Item: Into<O>>,
    F: FnMut(S, &LoggedEvent) -> Result<(S, I), LogicError> + Send,
{
    fn state_recovery(&self) -> StateRecovery {
        StateRecovery::Replayed
    }

    fn apply(&mut self, event: &LoggedEvent) -> Result<Vec<O>, LogicError> {
        let state = self.state.take().ok_or("an earlier error consumed the processor's state")?;
        let (next, outputs) = (self.logic)(state, event)?;
        self.state = Some(next);
        Ok(outputs.into_iter().map(Into::into).collect())
    }
}

pub(super) struct Persisted<S, F>(pub(super) Stateful<S, F>);

impl<O, S: Serialize + DeserializeOwned + Send, F: Send> ProcessorLogic<O> for Persisted<S, F>
where
    Stateful<S, F>: ProcessorLogic<O>,
{
    fn state_recovery(&self) -> StateRecovery {
        StateRecovery::Saved
    }

    fn apply(&mut self, event: &LoggedEvent) -> Result<Vec<O>, LogicError> {
        self.0.apply(event)
    }

    /// Wraps the state in an array, to distinguish a `null` state from no state.
    fn save_state(&self) -> serde_json::Result<SavedState> {
        self.0.state.as_ref().map(|state| to_raw_value(&[state])).transpose()
    }

    fn restore_state(&mut self, saved: &RawValue) -> serde_json::Result<()> {
        let [state]: [S; 1] = serde_json::from_str(saved.get())?;
        self.0.state = Some(state);
        Ok(())
    }
}
