//! A provider's library, in a Python or Node.js process.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use hooks_verify::{Scheme, Signer};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::{NOW, TestRequest};

const NODE_SCHEMES: [&str; 7] = ["discord", "github", "linear", "svix", "twilio", "twitch", "zoom"];
const DELIVERY_ID: &str = "msg_1";

pub(super) struct Library {
    pub(super) scheme: Scheme,
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Library {
    /// Starts the library of the scheme `name`, with its clock fixed at [`NOW`].
    pub(super) fn start(name: &str) -> Self {
        let read_variable = |name| env::var_os(name).expect("cargo xtask test sets the variable");
        let mut command;
        if NODE_SCHEMES.contains(&name) {
            command = Command::new("node");
            command.env("NODE_PATH", read_variable("HOOKS_TEST_NODE_MODULES"));
            command.args(["--eval", include_str!("libraries.cjs")]);
        } else {
            command = Command::new(read_variable("HOOKS_TEST_PYTHON"));
            command.args(["-c", include_str!("libraries.py")]);
        }
        command.args([name, &NOW.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self { scheme: name.parse().unwrap(), process, output }
    }

    /// Signs `request` with this crate.
    pub(super) fn sign_locally(&self, request: TestRequest, key: &str, time: i64) -> TestRequest {
        request.signed_with(DELIVERY_ID, time, &Signer::new(self.scheme.clone(), [key]).unwrap())
    }

    /// Replaces the signature of a request from [`Self::sign_locally`] with the library's.
    pub(super) fn sign(&mut self, request: TestRequest, key: &str, time: i64) -> TestRequest {
        let arguments = json!({"action": "sign", "key": key, "id": DELIVERY_ID, "time": time});
        let signature: String = self.call(arguments, &request);
        request.replace_header(self.get_signature_header(), &signature)
    }

    pub(super) fn accepts(&mut self, request: &TestRequest, key: &str) -> bool {
        self.call(json!({"action": "verify", "key": key}), request)
    }

    pub(super) fn get_signature_header(&self) -> &'static str {
        self.scheme.recipe().unwrap().signature_header
    }

    fn call<T: DeserializeOwned>(&mut self, mut arguments: Value, request: &TestRequest) -> T {
        let headers = request.headers.iter();
        arguments["headers"] =
            headers.map(|(name, value)| (name.to_lowercase(), &**value)).collect();
        arguments["url"] = request.url.as_str().into();
        arguments["body"] = str::from_utf8(&request.body).unwrap().into();
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{arguments}\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("the library failed on {arguments}"))
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // Waiting closes the process's standard input, which ends it.
        self.process.wait().ok();
    }
}
