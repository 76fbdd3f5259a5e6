//! The child process: it reads calls, runs their scripts and writes replies.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::protocol::{Call, Changes, Reply, ScriptError, read_message, write_message};
use crate::script::Script;

/// Loading a script costs several runs, so the most recently used ones are kept, up to this size.
const MAX_CACHE_BYTES: usize = 32 << 20;
/// A script that retains more is loaded again for its next run.
const MAX_CACHED_SCRIPT_BYTES: usize = 2 << 20;

/// Serves a [`JavaScript`](crate::JavaScript) transformer on standard input, until that is closed.
///
/// This is all that the `hooks-script-engine` program does. To ship one executable, call it first in
/// your `main` under an argument of your choice, and pass that to [`JavaScript::with_args`].
/// The process can open no file or socket afterwards.
///
/// [`JavaScript::with_args`]: crate::JavaScript::with_args
pub fn run_engine() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    restrict_process()?;
    let mut reader = BufReader::new(&socket);
    let mut cache = ScriptCache::default();
    write_message(&socket, &[], &[])?;
    loop {
        let message = match read_message(&mut reader, usize::MAX) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            result => result?,
        };
        let call: Call<'_> = serde_json::from_slice(&message.head)?;
        let (reply, payload) = cache.run_call(&call, &message.body).map_err(io::Error::other)?;
        write_message(&socket, &serde_json::to_vec(&reply)?, payload.as_bytes())?;
    }
}

/// Limits the harm of a script that exploits a bug in the engine.
fn restrict_process() -> io::Result<()> {
    // A script in an endless built-in function would not notice that the socket has closed.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    for resource in [Resource::Nofile, Resource::Nproc, Resource::Fsize, Resource::Core] {
        setrlimit(resource, Rlimit { current: Some(0), maximum: Some(0) })?;
    }
    Ok(())
}

/// A tenant and the code of its script.
type ScriptKey = (i64, String);

#[derive(Default)]
struct ScriptCache {
    entries: HashMap<ScriptKey, CacheEntry>,
    size_bytes: usize,
    run_count: u64,
}

struct CacheEntry {
    script: Script,
    size_bytes: usize,
    last_run_index: u64,
}

impl ScriptCache {
    /// Returns the reply to `call`, and the new payload. Fails only if no runtime can be created.
    fn run_call(&mut self, call: &Call<'_>, payload: &[u8]) -> rquickjs::Result<(Reply, String)> {
        let key = (call.tenant, call.code.to_string());
        let mut script = match self.remove_script(&key) {
            Some(script) => script,
            None => Script::new()?,
        };
        let (result, cpu_time) = script.run(call, payload);
        // A script that failed may have left its globals in any state.
        if result.is_ok() {
            self.insert_script(key, script);
        }
        let (result, payload): (Result<Changes, ScriptError>, _) = match result {
            Ok((changes, payload)) => (Ok(changes), payload),
            Err(error) => (Err(error), String::new()),
        };
        Ok((Reply { result, cpu_time }, payload))
    }

    fn remove_script(&mut self, key: &ScriptKey) -> Option<Script> {
        let entry = self.entries.remove(key)?;
        self.size_bytes -= entry.size_bytes;
        Some(entry.script)
    }

    fn insert_script(&mut self, key: ScriptKey, script: Script) {
        let size_bytes = script.measure_memory() + key.1.len();
        if size_bytes > MAX_CACHED_SCRIPT_BYTES {
            return;
        }
        self.run_count += 1;
        self.size_bytes += size_bytes;
        self.entries.insert(key, CacheEntry { script, size_bytes, last_run_index: self.run_count });
        while self.size_bytes > MAX_CACHE_BYTES
            && let Some((oldest, _)) = self.entries.iter().min_by_key(|(_, it)| it.last_run_index)
        {
            self.remove_script(&oldest.clone());
        }
    }
}
