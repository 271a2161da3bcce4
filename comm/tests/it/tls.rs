//! Encryption, with certificates that the `openssl` program makes.

use std::path::Path;
use std::process::Command;

use vulkhlo_comm::recvbuf::Options;
use vulkhlo_comm::{ErrorKind, Tls};

use crate::harness::{self, assert_error, in_parallel};
use crate::recvbuf::{pull, request, serve};
use crate::scenarios::RESULTS;

/// A certificate for loopback that is its own authority.
fn certify(folder: &Path, name: &str) -> Tls {
    let (certificate, key) = (folder.join(format!("{name}.pem")), folder.join(format!("{name}.key")));
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test \
                     -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let mut openssl = Command::new("openssl");
    let output =
        openssl.args(arguments.split_whitespace()).arg("-out").arg(&certificate).arg("-keyout").arg(&key).output();
    assert!(output.expect("openssl is installed").status.success());
    Tls::new(&certificate, key, &certificate)
}

#[test]
fn ranks_talk_through_tls() {
    let folder = tempfile::tempdir().unwrap();
    let tls = certify(folder.path(), "job");
    in_parallel(harness::configs(2), |mut config| {
        (config.tls, config.shared_memory) = (Some(tls.clone()), false);
        RESULTS[0](&mut harness::join(&config).unwrap());
    });
    in_parallel(harness::configs(2), |mut config| {
        (config.tls, config.shared_memory) = ((config.rank == 1).then(|| tls.clone()), false);
        assert_error(harness::join(&config), ErrorKind::Mismatch, &["rank 1 uses TLS; rank 0 does not"]);
    });
}

#[test]
fn a_server_that_another_authority_signed_is_not_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let [ours, theirs] = ["ours", "theirs"].map(|name| {
        let mut options = Options::default();
        options.tls = Some(certify(folder.path(), name));
        options
    });
    let server = serve(&ours);
    server.offer(1, "key", vec![1, 2, 3]).unwrap();
    assert_error(pull(server.address(), &theirs, request(&server)), ErrorKind::System, &["certificate"]);
    assert_error(pull(server.address(), &Options::default(), request(&server)), ErrorKind::System, &["cannot pull"]);
    assert_eq!(pull(server.address(), &ours, request(&server)).unwrap(), [1, 2, 3]);
}
