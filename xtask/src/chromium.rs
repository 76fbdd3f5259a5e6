//! The browser for the portal's tests.

use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, install_package};

/// Installs Chromium, unless `chromium` or `google-chrome` is on `PATH`.
pub(crate) fn ensure_installed() -> Result<()> {
    let is_installed = |name| Command::new(name).arg("--version").succeeds();
    if is_installed("chromium") || is_installed("google-chrome") {
        Ok(())
    } else {
        install_package("chromium")
    }
}
