//! The manual holds together.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(page)).expect("a page")
}

/// The Markdown files in a directory, from the root.
fn list_pages(directory: &str) -> Vec<String> {
    let entries = fs::read_dir(root().join(directory)).expect("a directory").flatten();
    let paths = entries.map(|entry| format!("{directory}{}", entry.file_name().display()));
    paths.filter(|path| path.ends_with(".md")).collect()
}

fn pages() -> Vec<String> {
    [list_pages(""), list_pages("docs/")].concat()
}

/// A page without its code blocks.
fn prose(page: impl AsRef<Path>) -> String {
    read(page).split("```").step_by(2).collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    prose(page).lines().filter(|line| line.starts_with('#')).any(|line| {
        let mut title = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        title.retain(|c| c.is_alphanumeric() || "-_".contains(c));
        title == anchor
    })
}

#[test]
fn every_rust_sample_is_compiled() {
    for page in pages().iter().filter(|page| read(page).contains("```rust")) {
        assert!(hooks_manual::COMPILED.contains(&&**page), "list {page} in hooks-manual's lib.rs");
        assert!(!read(page).contains("```rust,ignore"), "{page} has a sample that is ignored");
    }
}

#[test]
fn the_readme_is_short_and_lists_every_page() {
    let readme = read("README.md");
    assert!(readme.lines().count() <= 160, "the README is over 160 lines");
    for page in list_pages("docs/") {
        let lists = |line: &str| line.starts_with('|') && line.contains(&format!("]({page})"));
        assert!(readme.lines().any(lists), "add {page} to the README's table");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let here = root().join(&page);
            let target = if file.is_empty() { here } else { here.with_file_name(file) };
            if !(target.exists() && (anchor.is_empty() || has_heading(&target, anchor))) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
