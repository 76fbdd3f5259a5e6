//! Connecting from a child process, since all tests of a process share its environment.

use std::process::Command;
use std::{env, thread};

use hooks_postgres::testing::query_text;
use tokio::runtime::Builder;

const CONNECTION_STRING_VARIABLE: &str = "HOOKS_TEST_CHILD_CONNECTION_STRING";

/// Describes everything about a session that a connection parameter decides.
pub(crate) const SESSION_QUERY: &str = "
    select format('connected: user=%s db=%s port=%s socket=%s app=%s work_mem=%s tls=%s dn=%s;',
        session_user, current_database(), current_setting('port'), inet_server_addr() is null,
        nullif(nullif(current_setting('application_name'), 'psql'), 'hooks'),
        current_setting('work_mem'), coalesce(version, 'none'), client_dn)
    from pg_stat_ssl where pid = pg_backend_pid()";

/// In a child process of [`connect_in_child`], connects, prints the result and returns true. Every
/// test that calls that function must start with this one.
pub(crate) fn run_if_child() -> bool {
    let Ok(text) = env::var(CONNECTION_STRING_VARIABLE) else { return false };
    let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
    match runtime.block_on(query_text(&text, SESSION_QUERY)) {
        Ok(session) => println!("result: {session}"),
        Err(error) => println!("result: {error}"),
    }
    true
}

/// Reruns the current test with only `variables` in its environment. Returns the result of
/// [`SESSION_QUERY`], or the error message.
pub(crate) fn connect_in_child(
    text: &str,
    variables: &[(String, String)],
) -> Result<String, String> {
    let mut command = Command::new(env::current_exe().expect("the test's executable"));
    command.args(["--exact", "--include-ignored", "--nocapture"]).args(thread::current().name());
    command.env_clear().envs(variables.iter().cloned()).env(CONNECTION_STRING_VARIABLE, text);
    let output = command.output().expect("the child starts");
    let printed = String::from_utf8_lossy(&output.stdout);
    let Some((_, result)) = printed.split_once("result: ") else { panic!("{text}: {output:?}") };
    let result = result.lines().next().unwrap_or_default().to_owned();
    if result.starts_with("connected: ") { Ok(result) } else { Err(result) }
}
