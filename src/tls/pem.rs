//! Java's stores as PEM, for a library that reads nothing else.

use std::path::Path;

use base64::prelude::*;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::error::Error;
use super::store::{Keystore, Store, Truststore};
use crate::disk::Disk;

pub(crate) fn trusted_as_pem(
    disk: &dyn Disk,
    path: &Path,
    password: Option<&str>,
) -> Result<String, Error> {
    Ok(certificates(&Truststore(store(path, [password, None])).load(disk)?))
}

/// The chain of certificates, and the key. The passwords are the store's and the key's.
pub(crate) fn identity_as_pem(
    disk: &dyn Disk,
    path: &Path,
    passwords: [Option<&str>; 2],
) -> Result<[String; 2], Error> {
    let keystore = Keystore { store: store(path, passwords), private_key: None };
    let (key, certified) = keystore.select(disk)?;
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    Ok([certificates(&certified.cert), section(label, key.secret_der())])
}

fn store(path: &Path, passwords: [Option<&str>; 2]) -> Store {
    let [password, key_password] = passwords.map(|it| it.map(String::from));
    Store { path: path.to_owned(), password, key_password }
}

fn certificates(all: &[CertificateDer<'_>]) -> String {
    all.iter().map(|certificate| section("CERTIFICATE", certificate)).collect()
}

fn section(label: &str, der: &[u8]) -> String {
    let lines = String::from_iter(der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n"));
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
