//! The code that customers copy, run on requests that the dispatcher really signs.

use std::collections::BTreeMap;
use std::env;
use std::process::Command;

use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{Clock, EndpointConfig, Event, Signing, StandardVersion, SystemClock};
use serde_json::json;

const PYTHON: &str = "
import json, sys
secret, headers, body = json.loads(sys.argv[1])
print(json.dumps(is_valid(secret, headers, body.encode())))";
const NODE: &str = "console.log(JSON.stringify(isValid(...JSON.parse(process.argv[1]))))";

#[tokio::test]
#[ignore = "needs Python and Node.js: run `cargo xtask test`"]
async fn each_snippet_accepts_both_secrets_of_a_rotation_and_rejects_anything_else() {
    let python = env::var("HOOKS_TEST_PYTHON").expect("HOOKS_TEST_PYTHON names an interpreter");
    let standard = Signing::Standard(StandardVersion::V1);
    for (scheme, signing) in [("native", Signing::Native), ("standard", standard)] {
        let kit = TestKit::new().await.unwrap();
        let config = EndpointConfig::new("https://example.com").unwrap().signing(signing);
        let old = kit.dispatcher.register(config).await.unwrap();
        let send = async || {
            kit.dispatcher.publish(Event::new("a", "\"é\"")).await.unwrap();
            kit.run_until_idle().await;
            let headers = kit.transport.take_sent().remove(0).headers;
            let pairs = headers.iter().map(|(name, text)| (name.as_str(), text.to_str().unwrap()));
            json!(BTreeMap::from_iter(pairs))
        };
        let stale = send().await;
        kit.clock.set(SystemClock.now());
        let new = kit.dispatcher.rotate_secret(old.id).await.unwrap();
        let fresh = send().await;

        for (case, expected) in [
            (json!([old.secret(), fresh, "\"é\""]), "true\n"),
            (json!([new.secret(), fresh, "\"é\""]), "true\n"),
            (json!([new.secret(), fresh, "\"e\""]), "false\n"),
            (json!([old.secret(), stale, "\"é\""]), "false\n"),
            (json!([new.secret(), {}, "\"é\""]), "false\n"),
        ] {
            for (program, flags, extension, driver) in [
                (&*python, &["-c"][..], "py", PYTHON),
                ("node", &["--input-type=module", "-e"], "mjs", NODE),
            ] {
                let file = format!("assets/snippets/{scheme}.{extension}");
                let code = std::fs::read_to_string(&file).unwrap() + driver;
                let run = Command::new(program).args(flags).args([code, case.to_string()]).output();
                assert_eq!(
                    String::from_utf8_lossy(&run.unwrap().stdout),
                    expected,
                    "{file} {case}"
                );
            }
        }
    }
}
