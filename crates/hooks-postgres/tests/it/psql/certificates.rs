//! Server and client certificates, as the `openssl` command generates them.

use std::fs;

use hooks_test_support::openssl::{CertificateSpec, TestCertificate};

use super::harness::{Clients, TestServer, assert_contains};
use crate::child_process::run_if_child;
use crate::fixture::TestResult;

const CA_EXTENSIONS: &str = "basicConstraints=CA:TRUE";
const WRONG_NAME: &str = "not valid for the host name";
const UNTRUSTED: &str = "not issued by a trusted root";

struct Fixture {
    server: TestServer,
    root: TestCertificate,
    other_root: TestCertificate,
    /// Names the server by its address, so that any `host` reaches it.
    base: String,
}

#[test]
#[ignore = "needs Postgres: run cargo xtask test"]
fn certificates_are_accepted_where_psql_accepts_them() -> TestResult {
    if run_if_child() {
        return Ok(());
    }
    let server = TestServer::start()?;
    let base = format!(
        "host=db.shop.test hostaddr=127.0.0.1 port={} dbname=postgres user=scram password={}",
        server.port(),
        server.cluster.password
    );
    let root = CertificateSpec::new("/CN=root", CA_EXTENSIONS).generate(None);
    let other_root = CertificateSpec::new("/CN=other root", CA_EXTENSIONS).generate(None);
    let fixture = Fixture { server, root, other_root, base };
    fixture.check_server_certificates()?;
    fixture.check_names()?;
    fixture.check_client_certificates()?;
    fixture.check_root_files()?;
    fixture.check_unusable_tls()
}

impl Fixture {
    fn serve(&self, spec: CertificateSpec<'_>) -> TestResult {
        self.server.use_certificates(&[&spec.generate(Some(&self.root))], &self.root)
    }

    fn build_string(&self, mode: &str, root: &TestCertificate) -> String {
        format!("{} sslmode={mode} sslrootcert={}", self.base, root.path().display())
    }

    fn check_server_certificates(&self) -> TestResult {
        let Self { root, other_root, base, .. } = self;
        let clients = Clients::new()?;
        let plain = CertificateSpec::new("/CN=db.shop.test", "");
        let issue = |spec: CertificateSpec<'_>| spec.generate(Some(root));
        let self_signed =
            TestCertificate::generate_with_req("-newkey rsa:2048 -subj /CN=db.shop.test");
        let pss_signed = TestCertificate::generate_with_req(
            "-newkey rsa:2048 -subj /CN=db.shop.test -sha384 -sigopt rsa_padding_mode:pss",
        );
        let middle = issue(CertificateSpec::new("/CN=middle", CA_EXTENSIONS));
        let under_middle = plain.generate(Some(&middle));
        let p521 = "ec -pkeyopt ec_paramgen_curve:P-521";
        for (chain, trusted, expected) in [
            (&[&issue(plain)][..], root, "connected"),
            (&[&self_signed], &self_signed, "connected"),
            (&[&pss_signed], &pss_signed, "connected"),
            (&[&under_middle, &middle], root, "connected"),
            (&[&under_middle], root, UNTRUSTED),
            (
                &[&issue(CertificateSpec { key: p521, digest: "sha512", ..plain })],
                root,
                "connected",
            ),
            (
                &[&issue(CertificateSpec { validity: CertificateSpec::EXPIRED, ..plain })],
                root,
                "expired",
            ),
            (
                &[&issue(CertificateSpec { extensions: "extendedKeyUsage=clientAuth", ..plain })],
                root,
                "not for a TLS server",
            ),
        ] {
            self.server.use_certificates(chain, root)?;
            clients.assert_same(base, &[], "tls=TLS");
            let options =
                "sslmode=require channel_binding=require ssl_max_protocol_version=TLSv1.2";
            // OpenSSL uses a P-521 certificate in TLS 1.2 only if the client lists that group.
            clients.assert_same(&format!("{base} {options}"), &[], "tls=TLSv1.2");
            for mode in ["require", "verify-ca", "verify-full"] {
                clients.assert_same(&self.build_string(mode, trusted), &[], expected);
            }
            assert!(clients.compare(&self.build_string("require", other_root), &[]).is_err());
        }
        Ok(())
    }

    fn check_names(&self) -> TestResult {
        let clients = Clients::new()?;
        for (subject, extensions, valid_hosts) in [
            ("/CN=*.Shop.test", "", &["db.shop.test"][..]),
            ("/CN=shop.test/CN=db.shop.test", "", &["shop.test"]),
            ("/CN=127.0.0.1", "subjectAltName=DNS:shop.test", &["shop.test", "127.0.0.1"]),
            ("/CN=db.shop.test", "subjectAltName=DNS:127.0.0.1", &["127.0.0.1"]),
            ("/CN=db.shop.test", "subjectAltName=IP:127.0.0.1", &["db.shop.test", "127.0.0.1"]),
            ("/CN=127.0.0.1", "subjectAltName=IP:127.0.0.2", &[]),
        ] {
            self.serve(CertificateSpec::new(subject, extensions))?;
            clients.assert_same(&self.build_string("verify-ca", &self.root), &[], "connected");
            for host in ["db.shop.test", "shop.test", "127.0.0.1"] {
                let expected = if valid_hosts.contains(&host) { "connected" } else { WRONG_NAME };
                let text = format!("{} host={host}", self.build_string("verify-full", &self.root));
                clients.assert_same(&text, &[], expected);
            }
        }
        Ok(())
    }

    fn check_client_certificates(&self) -> TestResult {
        const ACCEPTED: &str = "dn=/CN=certified";
        let clients = Clients::new()?;
        let base = format!("{} user=certified sslmode=require", self.base);
        let build_string = |certificate: &TestCertificate, options: &str| {
            let [path, key_path] = [certificate.path(), certificate.key_path()];
            format!("{base} sslcert={} sslkey={} {options}", path.display(), key_path.display())
        };
        let spec = CertificateSpec::new("/CN=certified", "");
        let issue = |spec: CertificateSpec<'_>| spec.generate(Some(&self.root));
        let client = issue(spec);
        let key = fs::read_to_string(client.key_path())?;
        let readable_key = format!("sslkey={}", clients.write_file("readable.key", &key, 0o644)?);
        let other_key = format!("sslkey={}", self.root.key_path().display());
        for (certificate, options, expected) in [
            (&client, "", ACCEPTED),
            (&client, "sslcertmode=require ssl_max_protocol_version=TLSv1.2", ACCEPTED),
            (&issue(CertificateSpec { key: "rsa:2048", ..spec }), "", ACCEPTED),
            (&issue(CertificateSpec { key: "ed25519", ..spec }), "", ACCEPTED),
            (&client, "sslcertmode=disable", "requires a valid client certificate"),
            (&client, "sslcert=/nonexistent", "the sslcert file /nonexistent was ignored"),
            (
                &client,
                "sslcert=/nonexistent user=trusted sslcertmode=require",
                "no client certificate",
            ),
            (&client, "sslkey=/nonexistent", "the sslkey file /nonexistent"),
            (&client, &readable_key, "chmod 600"),
            (&client, &other_key, "does not belong to"),
            (
                &issue(CertificateSpec::new("/CN=other", "")),
                "",
                "certificate authentication failed",
            ),
            (
                &spec.generate(Some(&self.other_root)),
                "ssl_max_protocol_version=TLSv1.2",
                "does not trust",
            ),
        ] {
            clients.assert_same(&build_string(certificate, options), &[], expected);
        }

        let middle = issue(CertificateSpec::new("/CN=middle", CA_EXTENSIONS));
        let leaf = spec.generate(Some(&middle));
        let chain = leaf.read_pem() + &middle.read_pem();
        clients.write_file(".postgresql/postgresql.crt", &chain, 0o644)?;
        clients.write_file(
            ".postgresql/postgresql.key",
            &fs::read_to_string(leaf.key_path())?,
            0o600,
        )?;
        clients.assert_same(&base, &[], ACCEPTED);
        let [path, key_path] =
            [self.root.path(), self.root.key_path()].map(|it| it.display().to_string());
        clients.assert_same(&base, &[("PGSSLCERT", &path), ("PGSSLKEY", &key_path)], "failed");

        client.run_openssl("pkey -in key.pem -aes128 -passout pass:hunter2 -out encrypted", &[]);
        let options =
            format!("sslkey={}/encrypted sslpassword=hunter2", client.directory().display());
        clients.assert_different(&build_string(&client, &options), &[], "openssl pkey");
        Ok(())
    }

    fn check_root_files(&self) -> TestResult {
        let clients = Clients::new()?;
        let base = &self.base;
        self.serve(CertificateSpec::new("/CN=db.shop.test", ""))?;
        let root_path = self.root.path().display().to_string();
        let variables = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &root_path)];
        clients.assert_same(base, &variables, "connected");
        let system_roots = [("SSL_CERT_FILE", root_path.as_str())];
        clients.assert_same(&format!("{base} sslrootcert=system"), &system_roots, "connected");
        clients.assert_different(
            &format!("{base} sslmode=verify-full"),
            &system_roots,
            "connected",
        );
        clients.assert_different(&self.build_string("prefer", &self.other_root), &[], UNTRUSTED);

        clients.write_file(".postgresql/root.crt", &self.other_root.read_pem(), 0o644)?;
        clients.assert_same(&format!("{base} sslmode=require"), &[], UNTRUSTED);
        clients.assert_different(base, &[], "tls=TLS");
        clients.write_file(".postgresql/root.crt", &self.root.read_pem(), 0o644)?;
        let text = format!("{base} sslmode=verify-full");
        clients.assert_same(&text, &[], "connected");

        let list_path = clients.write_file(".postgresql/root.crl", "", 0o644)?;
        clients.assert_different(&text, &[], "revocation is not checked");
        clients.assert_same(&format!("{text} sslcrl=/nonexistent"), &[], "connected");
        clients.assert_different(&text, &[("PGSSLCRL", &list_path)], "sslcrl (from PGSSLCRL)");
        clients.remove_file(".postgresql/root.crl")?;
        let outcome = clients.run_store(&text, &[("PGSSLCRLDIR", "/nonexistent")]);
        assert_contains(&outcome, "revocation is not checked", "PGSSLCRLDIR");
        Ok(())
    }

    fn check_unusable_tls(&self) -> TestResult {
        let clients = Clients::new()?;
        let base = &self.base;
        self.server.reconfigure("ssl_max_protocol_version = 'TLSv1.2'")?;
        let text = format!("{base} ssl_min_protocol_version=TLSv1.3");
        clients.assert_same(&text, &[], "tls=none");
        clients.assert_same(&format!("{text} sslmode=require"), &[], "no TLS version");

        self.server.reconfigure("ssl_ciphers = 'ECDHE-ECDSA-AES128-SHA256'")?;
        clients.assert_different(&format!("{base} sslmode=require"), &[], "CBC suites");

        self.server.reconfigure("ssl = off")?;
        clients.assert_same(base, &[], "tls=none");
        clients.assert_same(&format!("{base} sslmode=require"), &[], "does not support TLS");
        Ok(())
    }
}
