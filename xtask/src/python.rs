//! A virtual environment with the Python libraries that the tests check our signatures against.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, install_package, root};

/// Returns the environment's interpreter, building it unless it already matches the requirements.
pub(crate) fn ensure_installed() -> Result<PathBuf> {
    let requirements = root().join("xtask/requirements.txt");
    let venv = root().join("target/python");
    let python = venv.join("bin/python");
    let installed = venv.join("installed-requirements.txt");
    if python.exists() && fs::read(&installed).ok() == Some(fs::read(&requirements)?) {
        return Ok(python);
    }
    if !Command::new("python3").args(["-c", "import ensurepip, venv"]).succeeds() {
        install_package("python3-venv")?;
    }
    Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv).run()?;
    // The tests import few of the modules, and compiling them all takes longer than installing.
    Command::new(&python)
        .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"])
        .args(["--no-compile", "--requirement"])
        .arg(&requirements)
        .run()?;
    fs::copy(requirements, installed)?;
    Ok(python)
}
