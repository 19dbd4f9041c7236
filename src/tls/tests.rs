//! Handshakes in memory, with stores that keytool and openssl made.

use std::io;
use std::sync::Arc;

use rustls::client::ResolvesClientCert;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use super::*;
use crate::config::{Invalid, Section, Variables};
use crate::engine::disk::RealDisk;

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/tls/");

/// In `settings`, `;` ends a line and `@` is the folder of the stores.
fn configure<T>(
    settings: &str,
    variables: Variables,
    configure: fn(&Section) -> Result<Option<T>, Invalid>,
) -> (Option<T>, String) {
    let text = format!("ssl=true;{settings}").replace(';', "\n").replace('@', STORES);
    let (configured, problems) = Section::parse_with_variables(&text, variables, &[], configure);
    (configured.flatten(), problems.to_string())
}

fn with_passwords() -> Variables {
    let names = ["FLUME_SSL_KEYSTORE_PASSWORD", "FLUME_SSL_TRUSTSTORE_PASSWORD"];
    let environment = names.map(|name| (name.into(), "changeit".into())).into();
    Variables { environment, ..Variables::default() }
}

fn server(settings: &str) -> Arc<ServerConfig> {
    configure(settings, with_passwords(), Server::configure).0.unwrap().load(&RealDisk).unwrap()
}

fn client(settings: &str) -> Arc<ClientConfig> {
    configure(settings, with_passwords(), Client::configure).0.unwrap().load(&RealDisk).unwrap()
}

/// The protocol and suite that the ends agree on, or the first complaint of either.
fn shake_hands(server: Arc<ServerConfig>, client: Arc<ClientConfig>, host: &str) -> String {
    let mut from = Connection::from(ClientConnection::new(client, server_name(host)).unwrap());
    let mut to = Connection::from(ServerConnection::new(server).unwrap());
    while from.is_handshaking() || to.is_handshaking() {
        let mut bytes = Vec::new();
        from.write_tls(&mut bytes).unwrap();
        let mut unread = &bytes[..];
        while !unread.is_empty() {
            to.read_tls(&mut unread).unwrap();
            if let Err(error) = to.process_new_packets() {
                return explain(io::Error::other(error)).to_string();
            }
        }
        std::mem::swap(&mut from, &mut to);
    }
    let suite = to.negotiated_cipher_suite().unwrap().suite();
    format!("agreed on {:?} {suite:?}", to.protocol_version().unwrap())
}

/// Each case is a source's settings, a sink's, and a part of the outcome.
#[track_caller]
fn expect(cases: &[[&str; 3]]) {
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        for [source, sink, expected] in cases {
            let sink = format!("include-protocols={protocol};{sink}");
            let outcome = shake_hands(server(source), client(&sink), "localhost");
            assert!(outcome.contains(expected), "{source} | {sink}: {outcome}");
        }
    }
}

#[test]
fn stores_of_every_format_serve_and_vouch() {
    const NAMELESS: &str = "truststore=@ca.pem;verify-hostname=false";
    expect(&[
        ["keystore=@server.jks", "truststore=@trust.jks", "agreed"],
        ["keystore=@server.jks", "truststore=@trust.p12;truststore-type=JKS", "agreed"],
        ["keystore=@server.jks", "truststore=@server.jks.pem", "agreed"],
        ["keystore=@server.jks", "truststore=@server.jks", "agreed"],
        ["keystore=@server.p12", "truststore=@trust.jks", "agreed"],
        ["keystore=@p384.jks", "truststore=@p384.jks", "agreed"],
        ["keystore=@ed25519.p12", "truststore=@ed25519.p12", "agreed"],
        ["keystore=@chain.p12", "truststore=@ca.pem", "agreed"],
        ["keystore=@chain.pem", "truststore=@ca.pem", "agreed"],
        ["keystore=@legacy.p12", NAMELESS, "agreed"],
        ["keystore=@version1.pem;private-key=@version1.key", NAMELESS, "agreed"],
        ["keystore=@self-signed.pem", "truststore=@self-signed.pem", "agreed"],
    ]);
}

#[test]
fn a_server_that_nothing_vouches_for_passes_only_with_trust_all_certs() {
    expect(&[
        ["keystore=@server.jks", "truststore=@ca.pem", "is not trusted"],
        ["keystore=@self-signed.pem", "truststore=@ca.pem", "is not trusted"],
        ["keystore=@chain.pem", "truststore=@namesake-of-ca.pem", "is not trusted"],
        ["keystore=@legacy.p12", "truststore=@namesake-of-ca.pem", "is not trusted"],
        ["keystore=@expired.pem", "truststore=@ca.pem", "has expired"],
        ["keystore=@expired-version1.pem", "truststore=@ca.pem", "has expired"],
        ["keystore=@server.jks", "trust-all-certs=true", "agreed"],
    ]);
}

#[test]
fn a_trusted_certificate_is_worthless_without_its_key() {
    let identity = |store: &str| {
        let resolver = &client(&format!("keystore=@{store};trust-all-certs=true"));
        ResolvesClientCert::resolve(&*resolver.client_auth_cert_resolver, &[], &[]).unwrap()
    };
    let (owner, other) = (identity("server.jks"), identity("client.jks"));
    let mut impostor = ServerConfig::clone(&server("keystore=@server.jks"));
    let mismatched = CertifiedKey::new(owner.cert.clone(), Arc::clone(&other.key));
    impostor.cert_resolver = Arc::new(SingleCertAndKey::from(mismatched));
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let client = client(&format!("truststore=@trust.jks;include-protocols={protocol}"));
        let outcome = shake_hands(Arc::new(impostor.clone()), client, "localhost");
        assert!(outcome.contains("BadSignature"), "{outcome}");
    }
}

#[test]
fn a_certificate_must_name_its_host_unless_it_is_pinned() {
    const OTHER: &str = "for another host";
    for (keystore, sink, host, expected) in [
        ("chain.pem", "truststore=@ca.pem", "localhost", "agreed"),
        ("chain.pem", "truststore=@ca.pem", "collector", OTHER),
        ("chain.pem", "truststore=@ca.pem", "127.0.0.1", OTHER),
        ("chain.pem", "truststore=@ca.pem", "not a name!", OTHER),
        ("chain.pem", "truststore=@ca.pem;verify-hostname=false", "not a name!", "agreed"),
        ("legacy.p12", "truststore=@ca.pem", "Version1", "agreed"),
        ("legacy.p12", "truststore=@ca.pem", "collector", OTHER),
        ("server.jks", "truststore=@trust.jks", "collector", "agreed"),
        ("server.jks", "truststore=@trust.jks;verify-hostname=true", "collector", OTHER),
        ("server.jks", "trust-all-certs=true", "collector", "agreed"),
    ] {
        let outcome = shake_hands(server(&format!("keystore=@{keystore}")), client(sink), host);
        assert!(outcome.contains(expected), "{keystore} {sink} {host}: {outcome}");
    }
    let (by_system, _) = configure("", Variables::default(), Client::configure);
    assert!(format!("{by_system:?}").contains("naming: Required"));
}

#[test]
fn tls_keys_without_the_switch_are_refused() {
    for (settings, is_usable, expected) in [
        ("truststore=t", false, "nothing would be encrypted"),
        ("keystore=k", false, "nothing would be encrypted"),
        ("trust-all-certs=true", false, "nothing would be encrypted"),
        ("ssl=false\ntruststore=t", true, "traffic is not encrypted"),
    ] {
        let (client, problems) = Section::parse_with_warnings(settings, &[], Client::configure);
        assert!(problems.to_string().contains(expected), "{settings}: {problems}");
        assert_eq!(client.is_some(), is_usable, "{settings}");
    }
}

#[test]
fn mutual_tls_admits_only_trusted_clients() {
    let by_list = "keystore=@server.jks;require-client-cert=true;truststore=@clients.jks";
    let by_authority = "keystore=@server.jks;require-client-cert=true;truststore=@ca.pem";
    expect(&[
        [by_list, "truststore=@trust.jks;keystore=@client.jks", "agreed"],
        [by_list, "truststore=@trust.jks;keystore=@server.jks", "is not trusted"],
        [by_list, "truststore=@trust.jks", "sent no certificate"],
        [by_authority, "truststore=@trust.jks;keystore=@chain.p12", "agreed"],
        [by_authority, "truststore=@trust.jks;keystore=@legacy.p12", "agreed"],
        [by_authority, "truststore=@trust.jks;keystore=@expired.pem", "has expired"],
    ]);
}

#[test]
fn lists_narrow_the_protocols_and_suites_and_exclusion_wins() {
    let suite = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
    for (source, sink, expected) in [
        ("", "", "TLSv1_3"),
        ("exclude-protocols=SSLv3 TLSv1.3", "", "TLSv1_2"),
        ("include-protocols=TLSv1.2 TLSv1.3;exclude-protocols=TLSv1.3", "", "TLSv1_2"),
        (&format!("include-cipher-suites={suite} TLS_RSA_WITH_AES_128_CBC_SHA"), "", suite),
        ("", "include-cipher-suites=TLS_CHACHA20_POLY1305_SHA256", "TLS13_CHACHA20"),
        ("exclude-cipher-suites=TLS_AES_256_GCM_SHA384", "", "TLS13_AES_128"),
        ("include-protocols=TLSv1.3", "include-protocols=TLSv1.2", "share no protocol"),
    ] {
        let server = server(&format!("keystore=@server.jks;{source}"));
        let outcome = shake_hands(server, client(&format!("trust-all-certs=true;{sink}")), "host");
        assert!(outcome.contains(expected), "{source} | {sink}: {outcome}");
    }
}

#[test]
fn a_key_beats_a_system_property_which_beats_a_variable() {
    let mut variables = with_passwords();
    let outcome = |settings, variables: &Variables| {
        let server = configure(settings, variables.clone(), Server::configure).0.unwrap();
        shake_hands(server.load(&RealDisk).unwrap(), client("truststore=@ca.pem"), "localhost")
    };
    variables.environment.insert("FLUME_SSL_KEYSTORE_PATH".into(), format!("{STORES}chain.p12"));
    variables.environment.insert("FLUME_SSL_EXCLUDE_PROTOCOLS".into(), "SSLv3,TLSv1.3".into());
    assert!(outcome("", &variables).contains("agreed on TLSv1_2"));
    variables.system.insert("javax.net.ssl.keyStore".into(), format!("{STORES}expired.pem"));
    assert!(outcome("", &variables).contains("has expired"));
    let own = "keystore=@chain.pem;exclude-protocols=SSLv3";
    assert!(outcome(own, &variables).contains("agreed on TLSv1_3"));
}

#[test]
fn a_jks_truststore_needs_no_password() {
    let (client, _) = configure("truststore=@trust.jks", Variables::default(), Client::configure);
    let client = client.unwrap().load(&RealDisk).unwrap();
    assert!(shake_hands(server("keystore=@server.jks"), client, "host").contains("agreed"));
}

#[test]
fn an_unusable_keystore_is_explained_without_its_password() {
    for (settings, expected) in [
        ("keystore=@server.jks;keystore-password=hunter2", "the password is wrong"),
        ("keystore=@server.p12;keystore-password=hunter2", "the password is wrong"),
        ("keystore=@server.jks", "needs a password"),
        ("keystore=@server.p12", "needs a password"),
        ("keystore=@other-key-password.jks;keystore-password=changeit", "a password of its own"),
        ("keystore=@dsa.jks;keystore-password=changeit", "must be RSA"),
        ("keystore=@short.jks;keystore-password=changeit", "of 2048 to"),
        ("keystore=@trust.jks;keystore-password=changeit", "no private key"),
        ("keystore=@server.jceks", "keytool -importkeystore"),
        ("keystore=@encrypted.pem", "is encrypted"),
        ("keystore=@ca.pem;private-key=@version1.key", "no certificate for its private key"),
        ("keystore=@make", "not a JKS, PKCS12 or PEM"),
        ("keystore=@missing.jks", "missing.jks\": No such file"),
    ] {
        let server = configure(settings, Variables::default(), Server::configure).0.unwrap();
        let shown = format!("{} {server:?}", server.load(&RealDisk).unwrap_err());
        assert!(shown.contains(expected), "{settings}: {shown}");
        assert!(!shown.contains("hunter2") && !shown.contains("changeit"), "{shown}");
    }
}

#[test]
fn a_damaged_jks_file_is_refused_wherever_the_damage_is() {
    let whole = std::fs::read(format!("{STORES}server.jks")).unwrap();
    for at in 0..whole.len() {
        assert!(jks::read(&whole[..at], Some("changeit"), None).is_err());
        let mut garbled = whole.clone();
        garbled[at] ^= 0xff;
        assert!(jks::read(&garbled, Some("changeit"), None).is_err());
    }
}

#[test]
fn settings_that_would_weaken_tls_in_silence_are_reported() {
    for (settings, is_usable, expected) in [
        ("", false, "TLS needs a keystore"),
        ("keystore=k;ssl=maybe", false, "expected `true` or `false`"),
        ("keystore=k;require-client-cert=true", false, "needs a `truststore`"),
        ("ssl=false;require-client-cert=true", false, "needs `ssl = true`"),
        ("keystore=k;include-protocols=TLSv1", false, "among TLSv1.3, TLSv1.2"),
        ("keystore=k;include-protocols=TLSv1.1 TLSv1.2", true, "will not use TLSv1.1"),
        ("keystore=k;truststore=t", true, "`truststore` has no effect"),
    ] {
        let (server, problems) = configure(settings, Variables::default(), Server::configure);
        assert!(problems.contains(expected), "{settings}: {problems}");
        assert_eq!(server.is_some(), is_usable, "{settings}");
    }
    let (_, problems) = configure("verify-hostname=false", Variables::default(), Client::configure);
    assert!(problems.contains("any certificate from a public authority"), "{problems}");
}
