//! The workspace's packages, from `cargo metadata`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{Run, cargo};

pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) published: bool,
    pub(crate) features: Vec<String>,
    /// The workspace's packages that it depends on, other than for its tests and examples.
    pub(crate) workspace_dependencies: Vec<String>,
}

pub(crate) fn list_packages() -> Result<Vec<Package>> {
    Ok(iterate_array(&read_metadata()?["packages"]).map(parse_package).collect())
}

pub(crate) fn target_directory() -> Result<PathBuf> {
    Ok(read_metadata()?["target_directory"]
        .as_str()
        .context("cargo names no target directory")?
        .into())
}

fn read_metadata() -> Result<Value> {
    Ok(serde_json::from_str(&cargo("metadata --no-deps --format-version 1").read()?)?)
}

fn parse_package(package: &Value) -> Package {
    let features = package["features"].as_object().into_iter().flat_map(|map| map.keys());
    let workspace_dependencies = iterate_array(&package["dependencies"])
        .filter(|dependency| dependency["path"].is_string() && dependency["kind"] != "dev");
    Package {
        name: get_name(package),
        published: package["publish"].is_null(),
        features: features.cloned().collect(),
        workspace_dependencies: workspace_dependencies.map(get_name).collect(),
    }
}

fn iterate_array(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn get_name(object: &Value) -> String {
    object["name"].as_str().unwrap_or_default().to_owned()
}

/// Every crate that a user of `package` compiles with default features, as `name version`.
pub(crate) fn list_default_dependencies(package: &str) -> Result<BTreeSet<String>> {
    let tree = cargo("tree --edges normal,build --prefix none --package").arg(package).read()?;
    Ok(tree.lines().map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect())
}
