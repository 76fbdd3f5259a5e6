//! Host names, hosts files and `resolv.conf`, against curl and the C library.
//!
//! Each test runs in its own mount and network namespace. There it has temporary files in place of
//! the machine's, only a loopback interface, and port 53.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use hooks_core::Outcome;
use hooks_transport::{Builder, HttpTransport, Transport};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::{assert_no_differences, run_curl};
use crate::dns::{NXDOMAIN, REFUSED, SERVFAIL, encode_response, get_question, is_ipv4_question};
use crate::process::run_with_command;
use crate::support::{TEST_TIMEOUT, build_post, create_builder};

const DIRECTORY_VARIABLE: &str = "HOOKS_TEST_ETC";
/// The C library would ask the machine's name service cache before it reads any file.
const NAMESPACE_SCRIPT: &str = r#"
    set -e
    PATH="$PATH:/usr/sbin:/sbin"
    ip link set lo up
    for name in hosts resolv.conf nsswitch.conf; do
        mount --bind "$HOOKS_TEST_ETC/$name" "/etc/$name"
    done
    if [ -d /run/nscd ]; then mount -t tmpfs none /run/nscd; fi
    exec "$@"
"#;

/// The records of the name server at 127.0.1.1. It resolves any name under `any.test` too.
const ZONE: &[(&str, &str)] = &[
    ("shop.test", "127.0.0.10"),
    ("shop.test.corp.test", "127.0.0.11"),
    ("api.corp.test", "127.0.0.12"),
    ("api.my_team.test", "127.0.0.13"),
    ("db.corp.test", "127.0.0.14"),
    ("v6.test", "::1"),
];

fn run_in_namespace(test: impl Future<Output = ()>) {
    let directory = tempfile::tempdir().unwrap();
    let create_command = || {
        for (name, text) in
            [("hosts", ""), ("resolv.conf", ""), ("nsswitch.conf", "hosts: files dns\n")]
        {
            fs::write(directory.path().join(name), text).unwrap();
        }
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "--net", "sh", "-c", NAMESPACE_SCRIPT, "sh"]);
        command.arg(env::current_exe().unwrap()).env(DIRECTORY_VARIABLE, directory.path());
        command
    };
    run_with_command(create_command, async {
        assert!(env::var_os(DIRECTORY_VARIABLE).is_some(), "not in a namespace");
        start_servers().await;
        test.await;
    });
}

/// Rewrites the temporary file that is mounted at `/etc/{name}`.
fn write_system_file(name: &str, content: impl AsRef<[u8]>) {
    fs::write(PathBuf::from(env::var_os(DIRECTORY_VARIABLE).unwrap()).join(name), content).unwrap();
}

/// Starts a receiver on port 80 of every address, and name servers: the zone at 127.0.1.1, and at
/// the following addresses NXDOMAIN, SERVFAIL and REFUSED for every name. Nothing is at 127.0.1.5.
async fn start_servers() {
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, 80)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(respond_with_local_address(stream));
        }
    });
    for (number, code) in [(1, None), (2, Some(NXDOMAIN)), (3, Some(SERVFAIL)), (4, Some(REFUSED))]
    {
        let socket = UdpSocket::bind((Ipv4Addr::new(127, 0, 1, number), 53)).await.unwrap();
        tokio::spawn(async move {
            let mut query = [0; 512];
            while let Ok((_, client)) = socket.recv_from(&mut query).await {
                let response = match code {
                    Some(code) => encode_response(&query, code, &[], 0),
                    None => look_up_zone(&query),
                };
                socket.send_to(&response.unwrap(), client).await.unwrap();
            }
        });
    }
}

async fn respond_with_local_address(stream: TcpStream) -> Option<()> {
    let address = stream.local_addr().ok()?.ip().to_canonical().to_string();
    let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{address}", address.len());
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).await.ok().filter(|&length| length > 0)?;
        }
        stream.read_exact(&mut [0; 2]).await.ok()?;
        stream.write_all(response.as_bytes()).await.ok()?;
    }
}

fn look_up_zone(query: &[u8]) -> Option<Vec<u8>> {
    let question = get_question(query)?;
    let mut labels = Vec::new();
    let mut rest = question;
    while let [length @ 1..=63, tail @ ..] = rest {
        let (label, tail) = tail.split_at((*length).into());
        labels.push(String::from_utf8_lossy(label).to_lowercase());
        rest = tail;
    }
    let name = labels.join(".");
    let address: IpAddr = match ZONE.iter().find(|(other, _)| *other == name) {
        Some((_, address)) => address.parse().ok()?,
        None if name.ends_with(".any.test") => Ipv4Addr::new(127, 0, 0, 9).into(),
        None if name.ends_with(".broken.test") => return encode_response(query, SERVFAIL, &[], 0),
        None => return encode_response(query, NXDOMAIN, &[], 0),
    };
    let is_requested_family = address.is_ipv4() == is_ipv4_question(question);
    let addresses = if is_requested_family { vec![address] } else { Vec::new() };
    encode_response(query, 0, &addresses, 200)
}

fn create_loopback_builder() -> Builder {
    create_builder().allow_network("::1/128".parse().unwrap())
}

/// Returns the address at which `transport` reaches `host`.
async fn get_reached_address(transport: &HttpTransport, host: &str) -> Option<String> {
    let url: hooks_core::EndpointUrl = format!("http://{host}/").parse().ok()?;
    match transport.send(build_post(&url.to_string())).await {
        Outcome::Answered(response) => Some(String::from_utf8_lossy(&response.body).into_owned()),
        Outcome::Failed(_) => None,
    }
}

/// Compares the two clients under the current files.
#[derive(Default)]
struct Comparison {
    differences: Vec<String>,
    curl_success_count: usize,
}

impl Comparison {
    async fn compare_hosts(&mut self, description: &str, hosts: &[&str]) {
        let transport = create_loopback_builder().build().unwrap();
        for host in hosts {
            let curl = run_curl(&format!("http://{host}/"), &[]).await;
            if curl.status.is_none() {
                continue;
            }
            self.curl_success_count += 1;
            let address = get_reached_address(&transport, host).await;
            if address.as_ref() != Some(&curl.body) {
                let difference = format!("curl {}, transport {address:?}", curl.body);
                self.differences.push(format!("{host} with {description:?}: {difference}"));
            }
        }
    }

    #[track_caller]
    fn assert_agreement(&self, min_success_count: usize) {
        assert_no_differences(&self.differences);
        assert!(
            self.curl_success_count >= min_success_count,
            "curl reached {}",
            self.curl_success_count
        );
    }
}

#[test]
#[ignore = "needs curl and user namespaces: run cargo xtask test"]
fn every_host_name_that_curl_reaches_is_reached() {
    run_in_namespace(async {
        let longest = "a".repeat(63);
        #[rustfmt::skip]
        let labels = [
            "shop", "shop_api_1", "_shop", "shop_", "__", "SHOP", "shop-", "ab--cd", "1", "0x1f",
            "1shop", "xn--bcher-kva", "bücher", "a~b", "-shop", &longest,
        ];
        let mut hosts = Vec::new();
        for (index, label) in labels.iter().enumerate() {
            let other = labels[(index * 7 + 3) % labels.len()];
            hosts.push(format!("{label}.any.test"));
            hosts.push(format!("{label}.any.test."));
            hosts.push(format!("{other}.{label}.any.test"));
        }
        let hosts: Vec<_> = hosts.iter().map(String::as_str).collect();
        let mut comparison = Comparison::default();

        write_system_file("resolv.conf", "nameserver 127.0.1.1\n");
        comparison.compare_hosts("DNS", &hosts).await;
        write_system_file("hosts", format!("127.0.0.20 {}\n", hosts.join(" ")));
        comparison.compare_hosts("the hosts file", &hosts).await;

        comparison.assert_agreement(60);
    });
}

#[test]
#[ignore = "needs curl and user namespaces: run cargo xtask test"]
fn a_hosts_file_has_the_effect_that_it_has_on_curl() {
    run_in_namespace(async {
        write_system_file("resolv.conf", "nameserver 127.0.1.1\nsearch corp.test\n");
        let mut comparison = Comparison::default();

        for file in [
            &b"::1 shop.test\n127.0.0.20 v6.test\n"[..],
            b"127.0.0.20\tfirst shop.test  v6.test # api\n",
            b"\r\n\r\n127.0.0.20 shop.test\r\n127.0.0.21 api\r\n",
            b"# caf\xe9\n127.0.0.20 SHOP.test",
            b"not-an-address shop.test\n127.0.0.20\n   127.0.0.21 v6.test#comment\n",
            b"127.0.0.20 shop.test\n127.0.0.21 shop.test\n",
            b"#127.0.0.20 shop.test\n127.0.0.21 api.corp.test\n",
            b"::ffff:127.0.0.20 shop.test\n",
        ] {
            write_system_file("hosts", file);
            let description = String::from_utf8_lossy(file);
            comparison.compare_hosts(&description, &["shop.test", "v6.test", "api"]).await;
        }

        comparison.assert_agreement(20);
    });
}

#[test]
#[ignore = "needs curl and user namespaces: run cargo xtask test"]
fn a_resolv_conf_has_the_effect_that_it_has_on_curl() {
    run_in_namespace(async {
        let too_long = format!("search corp.test {}.test", "a".repeat(64));
        #[rustfmt::skip]
        let search_lines = [
            "", "search corp.test", "search my_team.test corp.test", "search corp.test. my_team.test",
            "search . corp.test", "search corp.test bad..test", "search -- ~. corp.test", &too_long,
            "search broken.test corp.test", "domain my_team.test", "domain my_team.test\nsearch corp.test",
            "search corp.test\ndomain my_team.test", "search\tcorp.test\n; comment\nunknown directive",
        ];
        #[rustfmt::skip]
        let option_lines = [
            "", "options ndots:5", "options ndots:0 edns0 trust-ad", "options unknown ndots:99",
            "options timeout:0 attempts:9",
        ];
        let server_lists = ["1", "1 2", "3 1", "4 1", "5 1", "x 1"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut comparison = Comparison::default();

        for (index, search_line) in search_lines.iter().cycle().take(26).enumerate() {
            let servers = server_lists[index % server_lists.len()].split(' ');
            let mut file: String =
                servers.map(|number| format!("nameserver 127.0.1.{number}\n")).collect();
            file += &format!("{search_line}\n{}\n", random.choice(option_lines).unwrap());
            write_system_file("resolv.conf", &file);
            comparison.compare_hosts(&file, &["shop.test", "shop.test.", "api", "db"]).await;
        }

        comparison.assert_agreement(60);
    });
}

#[test]
#[ignore = "needs user namespaces: run cargo xtask test"]
fn a_busy_endpoint_follows_changes_of_both_files() {
    run_in_namespace(async {
        write_system_file("resolv.conf", "nameserver 127.0.1.1\nsearch corp.test\n");
        let builder = create_loopback_builder().max_connection_lifetime(Duration::from_millis(200));
        let transport = builder.build().unwrap();

        for (name, content, expected) in [
            ("hosts", "", "127.0.0.12"),
            (
                "resolv.conf",
                "\u{feff}nameserver 127.0.1.1\r\n\r\nsearch my_team.test\r\n",
                "127.0.0.13",
            ),
            ("hosts", "\u{feff}127.0.0.20 api\r\n", "127.0.0.20"),
            ("hosts", "", "127.0.0.13"),
        ] {
            write_system_file(name, content);
            let is_followed = async {
                while get_reached_address(&transport, "api").await.unwrap() != expected {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            };
            tokio::time::timeout(TEST_TIMEOUT, is_followed).await.expect(content);
        }
    });
}
