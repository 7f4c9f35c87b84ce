//! Listening beyond loopback, and TLS.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use trueup_harness::launcher::{ProcessGroup, free_port};

use super::PIPELINE;
use crate::support::{Must, Trueup, assert_mentions, binary};

/// Writes `ca.pem`, and `cert.pem` and `key.pem` for this machine, into the server's folder.
pub fn certify(server: &Trueup) {
    let key = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for words in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ] {
        let words = key.split(' ').chain(words.split_whitespace());
        let made = Command::new("openssl").args(words).current_dir(server.folder()).output().must();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    }
}

#[test]
fn a_public_address_needs_a_token_and_a_word_on_encryption() {
    let server = Trueup::new(PIPELINE);
    certify(&server);
    let refusal = |flags: &str| server.refusal(&format!("run pipeline.toml --listen 0.0.0.0:0 {flags}"), &[]);
    assert_mentions(&refusal(""), &["--tls-cert", "--no-tls"]);
    assert_mentions(&refusal("--no-tls"), &["no tokens", "trueup token first"]);
    assert_mentions(&refusal("--tls-cert cert.pem --tls-key key.pem"), &["no tokens"]);
    assert_mentions(&refusal("--tls-cert cert.pem --tls-key ca.key"), &["ca.key", "cert.pem"]);
    assert_mentions(&refusal("--tls-cert key.pem --tls-key key.pem"), &["no certificate"]);
    assert_mentions(&refusal("--tls-cert cert.pem --tls-key cert.pem"), &["--tls-key"]);

    server.write("pipeline.toml", format!("{PIPELINE}[access.admins]\nfirst = \"trueup_pasted_secret\"\n"));
    let message = refusal("--no-tls");
    assert!(message.contains("sha256:") && !message.contains("pasted_secret"), "{message}");
}

#[test]
fn a_public_server_speaks_tls_to_those_who_trust_it() {
    let server = Trueup::new(PIPELINE);
    certify(&server);
    let first = server.run("token first", &[]);
    server.write("pipeline.toml", format!("{PIPELINE}[access.admins]\nfirst = {}\n", first["hash"]));
    let port = free_port().must();
    let mut run = Command::new(binary());
    run.args(format!("run pipeline.toml --listen 0.0.0.0:{port} --tls-cert cert.pem --tls-key key.pem").split(' '));
    run.current_dir(server.folder());
    let mut group = ProcessGroup::spawn(run, &server.path("server.log")).must();
    group.wait_until_ready(|| server.log().contains("listening on https://")).must();
    let connect = || TcpStream::connect(("127.0.0.1", port)).must();
    let mut silent = connect();

    let ask = |url: &str, words: &str| {
        let words = format!("{words} --url {url}:{port} --format csv");
        let mut command = server.command(&words.split(' ').collect::<Vec<_>>());
        let output = command.env("TRUEUP_TOKEN", first["secret"].as_str().unwrap()).output().must();
        String::from_utf8([output.stdout, output.stderr].concat()).must()
    };
    assert_eq!(ask("https://127.0.0.1", "query select(6*7)answer --ca-cert ca.pem"), "answer\n42\n");
    assert_mentions(&ask("https://127.0.0.1", "token revoke first --ca-cert ca.pem"), &["pipeline file"]);
    assert_mentions(&ask("https://127.0.0.1", "token list"), &["TLS", "--ca-cert"]);
    assert_mentions(&ask("https://localhost", "token list --ca-cert ca.pem"), &["TLS", "not valid for name"]);
    // This is the server's own address, though not by a name of loopback.
    assert_mentions(&ask("http://0.0.0.0", "token list"), &["in clear", "--no-tls"]);

    let (mut clear, mut answer) = (connect(), Vec::new());
    clear.write_all(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n").must();
    clear.read_to_end(&mut answer).ok();
    assert!(!answer.starts_with(b"HTTP"));
    assert_eq!(silent.read(&mut [0]).must(), 0, "a connection without a handshake is closed");
}
