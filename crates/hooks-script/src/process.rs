//! The parent's handle of one engine process.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::protocol::{Message, read_message, write_message};

const START_TIMEOUT: Duration = Duration::from_secs(10);

/// The command that calls [`run_engine`](crate::run_engine).
#[derive(Clone, Debug)]
pub(crate) struct EngineCommand {
    pub(crate) program: OsString,
    pub(crate) args: Vec<OsString>,
}

/// The process is killed when this is dropped.
pub(crate) struct EngineProcess {
    child: Child,
    socket: BufReader<UnixStream>,
}

impl EngineProcess {
    /// Starts a process whose calls fail if it is silent for `call_timeout`.
    pub(crate) fn start(command: &EngineCommand, call_timeout: Duration) -> io::Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        let child = Command::new(&command.program)
            .args(&command.args)
            // The environment may hold the master key. `PATH` only finds the program.
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(OwnedFd::from(child_socket))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C goes to the whole group, and the parent needs its engines while it drains.
            .process_group(0)
            .spawn()?;
        let mut process = Self { child, socket: BufReader::new(socket) };
        process.socket.get_ref().set_read_timeout(Some(START_TIMEOUT))?;
        read_message(&mut process.socket, 0)?;
        process.socket.get_ref().set_read_timeout(Some(call_timeout))?;
        process.socket.get_ref().set_write_timeout(Some(call_timeout))?;
        Ok(process)
    }

    /// After an error the process must be dropped.
    pub(crate) fn call(
        &mut self,
        head: &[u8],
        body: &[u8],
        max_reply_bytes: usize,
    ) -> io::Result<Message> {
        write_message(self.socket.get_ref(), head, body)?;
        read_message(&mut self.socket, max_reply_bytes)
    }
}

impl Drop for EngineProcess {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
