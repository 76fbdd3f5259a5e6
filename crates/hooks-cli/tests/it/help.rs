//! `--help` and shell completions.

use crate::support::{assert_output, build_hooks_command, run_command};

#[test]
fn help_shows_no_secret_from_the_environment() {
    let secrets = ["STORE", "TOKEN", "MASTER_KEY", "OLD_MASTER_KEY", "PROXY", "SECRET", "SERVER"];
    for command in ["serve", "send", "status", "why", "replay", "migrate"] {
        let variables = secrets.map(|name| (format!("HOOKS_{name}"), "hunter2"));
        let (status, text) =
            run_command(build_hooks_command(&format!("{command} --help")).envs(variables), "");
        assert!(status == 0 && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn every_flag_of_serve_has_a_variable_and_is_in_the_manual() {
    let manual = std::fs::read_to_string("../../docs/reference.md").unwrap();
    let (_, help) = run_command(&mut build_hooks_command("serve --help"), "");
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let flags: Vec<_> = flags.collect();
    assert!(flags.contains(&"listen"), "{help}");
    for flag in flags {
        let variable = format!("[env: HOOKS_{}", flag.to_uppercase().replace('-', "_"));
        assert!(help.contains(&variable), "--{flag} has no variable");
        assert!(manual.contains(&format!("`--{flag}")), "--{flag} is not in the manual");
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert_output(
            run_command(&mut build_hooks_command(&format!("completions {shell}")), ""),
            0,
            "retry-schedule",
        );
    }
}
