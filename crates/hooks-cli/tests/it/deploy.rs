//! The container image's layout, reproduced with its entry point and two temporary directories.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hooks_test_support::receiver::Receiver;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::receiver::SECRET;
use crate::server::{TestServer, build_serve_command};
use crate::support::{assert_output, build_hooks_command, run_command};

const CREDENTIAL_FILES: [&str; 2] = ["hooks.db.key", "hooks.db.token"];

struct Container {
    data: TempDir,
    secrets: TempDir,
    programs: TempDir,
}

impl Container {
    /// A stub `findmnt` reports that the secrets directory is on the mount `mount_point`.
    fn new(mount_point: &str) -> Self {
        let programs = tempdir().unwrap();
        let stub = programs.path().join("findmnt");
        fs::write(&stub, format!("#!/bin/sh\necho {mount_point}\n")).unwrap();
        fs::set_permissions(&stub, fs::Permissions::from_mode(0o755)).unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_hooks"), programs.path().join("hooks"))
            .unwrap();
        Self { data: tempdir().unwrap(), secrets: tempdir().unwrap(), programs }
    }

    fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.arg(get_repository_path("deploy/entrypoint.sh")).args(arguments.split_whitespace());
        command.current_dir(&self.data).env_clear().env("PATH", self.programs.path());
        command.env("HOOKS_SECRETS_DIR", self.secrets.path()).env("HOOKS_LISTEN", "127.0.0.1:0");
        command
    }
}

fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn list_credential_files(directory: &TempDir) -> Vec<&'static str> {
    CREDENTIAL_FILES.into_iter().filter(|name| directory.path().join(name).exists()).collect()
}

#[test]
fn the_image_and_the_unit_set_a_secrets_directory() {
    for path in ["Dockerfile", "deploy/hooks.service"] {
        let content = fs::read_to_string(get_repository_path(path)).unwrap();
        assert!(content.contains("HOOKS_SECRETS_DIR="), "{path}");
    }
}

#[test]
fn the_data_volume_holds_no_credential() {
    let container = Container::new("/secrets");
    let first_token = TestServer::start(&mut container.build_command("serve")).token.clone();
    assert_eq!(list_credential_files(&container.secrets), CREDENTIAL_FILES);
    assert!(list_credential_files(&container.data).is_empty());
    assert_eq!(TestServer::start(&mut container.build_command("serve")).token, first_token);

    // The client reads the token there too. Emptying it stops the client before it connects.
    fs::write(container.secrets.path().join("hooks.db.token"), "").unwrap();
    let mut status = build_hooks_command("status");
    status.current_dir(&container.data).env("HOOKS_SECRETS_DIR", container.secrets.path());
    assert_output(run_command(&mut status, ""), 2, "hooks.db.token holds no secret");
}

#[test]
fn a_start_without_the_secrets_directory_leaves_no_token() {
    let container = Container::new("/secrets");
    TestServer::start(&mut container.build_command("serve")).stop();

    let mut plain_serve = build_hooks_command("serve --listen 127.0.0.1:0");
    plain_serve.current_dir(&container.data);
    assert_output(run_command(&mut plain_serve, ""), 2, "the store is sealed");
    assert!(list_credential_files(&container.data).is_empty());
}

#[test]
fn no_key_is_generated_outside_a_volume() {
    let container = Container::new("/");
    assert_output(run_command(&mut container.build_command("serve"), ""), 2, "mount a volume");
    assert!(list_credential_files(&container.secrets).is_empty());
    assert!(list_credential_files(&container.data).is_empty());
    TestServer::start(&mut container.build_command("serve --store memory")).stop();
}

#[test]
fn a_volume_with_credentials_beside_the_store_gets_the_upgrade_step() {
    let container = Container::new("/secrets");
    let receiver = Receiver::start();
    let server = TestServer::start(&mut build_serve_command(
        container.data.path(),
        "--allow-network 127.0.0.1",
    ));
    server.register(&receiver.url("/in"));
    let token = server.token.clone();
    server.stop();

    let (status, output) = run_command(&mut container.build_command("serve"), "");
    assert_eq!(status, 2, "{output}");
    assert!(list_credential_files(&container.secrets).is_empty());
    let upgrade_step = output.split('`').nth(1).unwrap();
    assert_output(run_command(Command::new("sh").args(["-c", upgrade_step]), ""), 0, "");

    let server = TestServer::start(&mut container.build_command("serve"));
    assert_eq!(server.token, token);
    assert_eq!(server.call_ok("GET /app/shop/endpoint/main/secret", &Value::Null)["key"], SECRET);
    server.stop();

    // An empty secrets volume beside a sealed store gets no key either.
    fs::remove_file(container.secrets.path().join("hooks.db.key")).unwrap();
    assert_output(
        run_command(&mut container.build_command("serve"), ""),
        2,
        "the store is sealed: restore",
    );
    assert!(!container.secrets.path().join("hooks.db.key").exists());
}
