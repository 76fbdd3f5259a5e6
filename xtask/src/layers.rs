//! Checks the dependency rules: the order of the crates, and the size of two dependency trees.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::workspace::{self, Package};

/// Unpublished, so a published crate may have it only as a dev-dependency. Its row keeps it below
/// `hooks-dispatch`, whose tests use it.
const TEST_SUPPORT: &str = "hooks-test-support";

/// A crate depends only on crates in the rows above its own.
const LAYERS: &[&[&str]] = &[
    &["hooks-verify", "hooks-tls", "hooks-postgres-schema", "hooks-sqlite-schema"],
    &["hooks-core"],
    &["hooks-cel", "hooks-store"],
    &["hooks-postgres", "hooks-sqlite"],
    &["hooks-transport", TEST_SUPPORT],
    &["hooks-dispatch"],
    &["hooks-script", "hooks-stream"],
    &["hooks-server"],
    &["hooks-portal"],
    &["hooks-cli", "hooks-noisy-tenants", "xtask"],
    &["hooks-chaos"],
];

/// A receiver depends on `hooks-verify` alone, so it must stay small. `hooks-core` does no I/O.
/// An outbox writer takes `hooks-postgres` alone, and needs no HTTP client. A sender compiles CEL
/// only by adding `hooks-cel`.
const BUDGETS: &[Budget] = &[
    Budget { package: "hooks-verify", max_crates: 16, banned: &["tokio", "hyper", "serde"] },
    Budget { package: "hooks-core", max_crates: usize::MAX, banned: &["tokio", "hyper"] },
    Budget { package: "hooks-postgres", max_crates: usize::MAX, banned: &["hyper"] },
    Budget { package: "hooks-dispatch", max_crates: usize::MAX, banned: &["cel", "antlr"] },
];

/// Limits on a package's tree under its default features, the package itself included.
struct Budget {
    package: &'static str,
    max_crates: usize,
    /// Name prefixes: `serde` also bans `serde_core`.
    banned: &'static [&'static str],
}

pub(crate) fn check_dependencies() -> Result<()> {
    eprintln!("Checking the dependencies between crates");
    let packages = workspace::list_packages()?;
    let mut violations: Vec<_> = packages.iter().flat_map(find_layer_violations).collect();
    for budget in BUDGETS {
        violations
            .extend(budget.find_violations(&workspace::list_default_dependencies(budget.package)?));
    }
    ensure!(violations.is_empty(), "violations of {}:\n{}", file!(), violations.join("\n"));
    Ok(())
}

fn find_layer_violations(package: &Package) -> Vec<String> {
    let find_layer = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    let name = &package.name;
    let mut violations = Vec::new();
    let Some(own_layer) = find_layer(name) else {
        if package.published {
            violations.push(format!("{name} is not in LAYERS"));
        }
        return violations;
    };
    for dependency in &package.workspace_dependencies {
        if package.published && dependency == TEST_SUPPORT {
            violations.push(format!("{name} may have {TEST_SUPPORT} only as a dev-dependency"));
        } else if find_layer(dependency).is_none_or(|layer| layer >= own_layer) {
            violations.push(format!("{name} depends on {dependency}, which is not above it"));
        }
    }
    violations
}

impl Budget {
    fn find_violations(&self, tree: &BTreeSet<String>) -> Vec<String> {
        let Self { package, max_crates, banned } = self;
        let mut violations = Vec::new();
        for dependency in tree {
            let prefix = dependency.split([' ', '-', '_']).next().unwrap_or_default();
            if banned.contains(&prefix) {
                violations.push(format!("{package} must not depend on {dependency}"));
            }
        }
        if tree.len() > *max_crates {
            violations.push(format!("{package} has {} crates, over {max_crates}", tree.len()));
        }
        violations
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_violations(name: &str, sibling: &str) -> usize {
        let workspace_dependencies = vec![sibling.to_owned()];
        find_layer_violations(&Package {
            name: name.into(),
            published: true,
            features: vec![],
            workspace_dependencies,
        })
        .len()
    }

    #[test]
    fn only_a_dependency_on_a_higher_row_passes() {
        assert_eq!(count_violations("hooks-store", "hooks-core"), 0);
        assert_eq!(count_violations("hooks-core", "hooks-store"), 1);
        assert_eq!(count_violations("hooks-sqlite", "hooks-postgres"), 1);
        assert_eq!(count_violations("hooks-cli", "hooks-benches"), 1);
        assert_eq!(count_violations("hooks-new", "hooks-core"), 1);
    }

    #[test]
    fn a_published_crate_cannot_depend_on_the_test_support() {
        assert_eq!(count_violations("hooks-dispatch", TEST_SUPPORT), 1);
        assert_eq!(count_violations(TEST_SUPPORT, "hooks-sqlite"), 0);
        assert_eq!(count_violations(TEST_SUPPORT, "hooks-dispatch"), 1);
    }

    #[test]
    fn a_tree_must_be_small_and_free_of_banned_crates() {
        let budget = Budget { package: "a", max_crates: 2, banned: &["serde"] };
        let count_violations =
            |tree: &[&str]| budget.find_violations(&tree.iter().map(|&c| c.into()).collect()).len();

        assert_eq!(count_violations(&["a v1", "serdect v1"]), 0);
        assert_eq!(count_violations(&["a v1", "serde_core v1"]), 1);
        assert_eq!(count_violations(&["a v1", "b v1", "b v2"]), 1);
    }
}
