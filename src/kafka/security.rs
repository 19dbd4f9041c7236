//! The properties that guard data. Each is honoured or refused, and never passed over.

use std::path::{Path, PathBuf};

use super::ciphers::{self, Floor};
use super::jaas::{self, Sasl};
use super::properties::Translation;
use super::settings::{Settings, Side};
use crate::config::{Invalid, Problem, Section, lacks_feature, sounds_like_security};
use crate::engine::disk::Disk;
use crate::tls;

const MAX_JAAS_BYTES: u64 = 1 << 20;
const PROTOCOL: &str = "security.protocol";
const LOGIN: &str = "sasl.jaas.config";
const KINIT: &str = "sasl.kerberos.kinit.cmd";
const VERSIONS: &str = "ssl.enabled.protocols";
const SUITES: &str = "ssl.cipher.suites";
const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
const KEYSTORE: &str = "ssl.keystore.location";
const TRUSTSTORE: &str = "ssl.truststore.location";
const KEY: &str = "ssl.keystore.key";
const CHAIN: &str = "ssl.keystore.certificate.chain";
const TRUSTED: &str = "ssl.truststore.certificates";

/// librdkafka's name for a property is Java's.
const SAME: &[&str] = &[
    PROTOCOL,
    HOST_CHECK,
    "sasl.kerberos.min.time.before.relogin",
    "sasl.kerberos.service.name",
    "sasl.mechanism",
];
/// flumers acts on these itself.
const OWN: &[&str] = &[
    LOGIN,
    KINIT,
    VERSIONS,
    SUITES,
    KEYSTORE,
    TRUSTSTORE,
    KEY,
    CHAIN,
    TRUSTED,
    "ssl.key.password",
    "ssl.keystore.password",
    "ssl.truststore.password",
];
const MANAGERS: &[&str] = &["PKIX", "SunX509", "NewSunX509", "IbmX509"];
const STORE_TYPES: &[&str] = &["JKS", "JCEKS", "PKCS12", "PEM"];
/// With these values, a property asks for nothing but what is done anyway.
const USUAL: &[(&str, &[&str])] = &[
    ("ssl.keymanager.algorithm", MANAGERS),
    ("ssl.trustmanager.algorithm", MANAGERS),
    ("ssl.keystore.type", STORE_TYPES),
    ("ssl.truststore.type", STORE_TYPES),
    ("ssl.protocol", &["TLS", "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3", "SSL", "Default"]),
    ("ssl.provider", &["SunJSSE"]),
    ("ssl.secure.random.implementation", &["SHA1PRNG", "NativePRNG", "DRBG"]),
];
/// The starts of properties that only say when a login is renewed or tried again.
const TIMING: &[&str] = &[
    "sasl.kerberos.ticket.renew.",
    "sasl.login.connect.timeout.ms",
    "sasl.login.read.timeout.ms",
    "sasl.login.refresh.",
    "sasl.login.retry.",
];
const OF_BROKERS: &[&str] = &[
    "sasl.enabled.mechanisms",
    "sasl.kerberos.principal.to.local.rules",
    "sasl.mechanism.inter.broker.protocol",
    "sasl.server.callback.handler.class",
    "security.inter.broker.protocol",
    "ssl.client.auth",
    "ssl.principal.mapping.rules",
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    SAME.iter().chain(OWN).copied().chain(USUAL.iter().map(|(name, _)| *name))
}

/// Whether a setting that is not known was probably meant as one of security.
pub(super) fn is_meant(name: &str, value: &str) -> bool {
    let ends_like = |known: &str| {
        let end = &name[name.floor_char_boundary(name.len().saturating_sub(known.len()))..];
        strsim::osa_distance(end, known) <= 2
    };
    let is_protocol = ["SSL", "SASL_SSL", "SASL_PLAINTEXT"].contains(&value);
    is_protocol || sounds_like_security(name) || names().any(ends_like)
}

/// `None` if it is none of the security properties that are known.
pub(super) fn translate(name: &str, value: &str) -> Option<Result<Translation, String>> {
    let among = |names: &[&'static str]| names.iter().copied().find(|it| *it == name);
    let native = |name, value: &str| Ok(Translation::Native(vec![(name, value.to_owned())]));
    Some(if let Some(same) = among(SAME) {
        native(same, value)
    } else if let Some(own) = among(OWN) {
        Ok(Translation::Own(own))
    } else if let Some((_, usual)) = USUAL.iter().find(|it| it.0 == name) {
        match usual.iter().any(|it| it.eq_ignore_ascii_case(value)) {
            true => Ok(Translation::Native(Vec::new())),
            false => Err(format!("flumers has only {}", usual.join(", "))),
        }
    } else if name == "ssl.disableTLSHostnameVerification" {
        native(HOST_CHECK, if value.eq_ignore_ascii_case("true") { "none" } else { "https" })
    } else if TIMING.iter().any(|start| name.starts_with(start)) {
        Ok(Translation::Native(Vec::new()))
    } else {
        among(OF_BROKERS).map(|_| Ok(Translation::OfBrokers))?
    })
}

/// Refuses the security settings that stand where no client would read them. Call it once the
/// component's `sides` are configured.
pub(crate) fn refuse_strays(section: &Section, sides: &[Side]) -> Result<(), Invalid> {
    let mut outcome = Ok(());
    for (name, value) in section.strays() {
        let known = names().filter(|it| name.ends_with(it)).max_by_key(|it| it.len());
        let is_repeat = |side: &Side| {
            let family = section.family(side.key()).unwrap_or_default();
            family.iter().any(|it| Some(&*it.0) == known && it.1 == value)
        };
        let asks_for_none = ["plaintext", "false"].iter().any(|it| it.eq_ignore_ascii_case(value));
        let is_harmless = asks_for_none
            || name.starts_with("header.")
            || OF_BROKERS.iter().any(|it| name.ends_with(it));
        if is_meant(name, value) && !is_harmless && !sides.iter().all(is_repeat) {
            let right = |side: &Side| format!("`{}{}`", side.prefix(), known.unwrap_or("NAME"));
            let problem = Problem::error(format_args!(
                "`{name}` looks like a security setting, and would have no effect here"
            ));
            let right = Vec::from_iter(sides.iter().map(right)).join(" and ");
            outcome = Err(section.refuse_stray(name, problem.help(format_args!("write {right}"))));
        }
    }
    outcome
}

impl Settings {
    /// Takes from the process what Java's client would, and refuses what can't be honoured.
    pub(super) fn secure(
        &mut self,
        section: &Section,
        side: Side,
        given: &[(String, String)],
    ) -> Result<(), Invalid> {
        let protocol = self.get(PROTOCOL).unwrap_or("PLAINTEXT").to_ascii_uppercase();
        let (has_tls, has_sasl) = (protocol.ends_with("SSL"), protocol.starts_with("SASL"));
        let refuse = |(name, why): (&str, String)| {
            section.error(side.key().of(name), format_args!("`{name}`: {why}"))
        };
        let given = given.iter().map(|(name, _)| &**name).filter(|it| !OF_BROKERS.contains(it));
        for name in given {
            let needed = match name.split('.').next() {
                Some("ssl") if !has_tls => "SSL",
                Some("sasl") if !has_sasl => "SASL_PLAINTEXT",
                _ => continue,
            };
            let key = format!("{}{PROTOCOL}", side.prefix());
            let why = format!("`{key}` is {protocol}, and this needs {needed} or SASL_SSL");
            return Err(refuse((name, why)));
        }
        if has_tls {
            self.complete_tls(section).map_err(refuse)?;
        }
        if has_sasl {
            self.complete_sasl(section).map_err(refuse)?;
        }
        Ok(())
    }

    /// An error has the property that it is about.
    fn complete_tls(&mut self, section: &Section) -> Result<(), (&'static str, String)> {
        for (name, store) in [(KEY, KEYSTORE), (CHAIN, KEYSTORE), (TRUSTED, TRUSTSTORE)] {
            if self.own(name).is_some() && self.own(store).is_some() {
                return Err((name, format!("set either this or `{store}`")));
            }
        }
        for (name, other) in [(KEY, CHAIN), (CHAIN, KEY)] {
            if self.own(name).is_some() && self.own(other).is_none() {
                return Err((name, format!("set `{other}` too")));
            }
        }
        for (name, native, label) in [
            (KEY, "ssl.key.pem", "PRIVATE KEY"),
            (CHAIN, "ssl.certificate.pem", "CERTIFICATE"),
            (TRUSTED, "ssl.ca.pem", "CERTIFICATE"),
        ] {
            if let Some(text) = self.own(name) {
                let wrong = || (name, format!("expected PEM, from `-----BEGIN {label}-----` on"));
                self.native.insert(native, tls::refolded(text, label).ok_or_else(wrong)?);
            }
        }
        if let Some(password) = self.own(KEY).and(self.own("ssl.key.password")) {
            self.native.insert("ssl.key.password", password.to_owned());
        }
        for (name, inline, property, variable) in [
            (KEYSTORE, KEY, "keyStore", "KEYSTORE_PATH"),
            ("ssl.keystore.password", KEY, "keyStorePassword", "KEYSTORE_PASSWORD"),
            (TRUSTSTORE, TRUSTED, "trustStore", "TRUSTSTORE_PATH"),
            ("ssl.truststore.password", TRUSTED, "trustStorePassword", "TRUSTSTORE_PASSWORD"),
        ] {
            if self.own(name).or(self.own(inline)).is_none() {
                let global = (format!("javax.net.ssl.{property}"), format!("FLUME_SSL_{variable}"));
                self.own.extend(section.global(&global.0, &global.1).map(|it| (name, it)));
            }
        }
        let floor = self.own(VERSIONS).map_or(Ok(Floor::Any), ciphers::floor);
        let suites = self.own(SUITES).map(ciphers::older_suites).transpose();
        let list =
            ciphers::list(floor.map_err(|it| (VERSIONS, it))?, suites.map_err(|it| (SUITES, it))?);
        self.native.extend(list.map(|list| (SUITES, list)));
        Ok(())
    }

    fn complete_sasl(&mut self, section: &Section) -> Result<(), (&'static str, String)> {
        let mechanism = self.native.entry("sasl.mechanism").or_insert("GSSAPI".into());
        let usable = match &**mechanism {
            "GSSAPI" if !cfg!(feature = "kafka-kerberos") => Err(lacks_feature("kafka-kerberos")),
            "GSSAPI" => section.check_kerberos_file(),
            "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => Ok(()),
            _ => Err("flumers has only PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and GSSAPI".into()),
        };
        usable.map_err(|why| ("sasl.mechanism", why))?;
        if let Some(entry) = self.own(LOGIN) {
            let login = jaas::entry(entry, self.sasl()).map_err(|why| (LOGIN, why))?;
            self.native.extend(login);
            return Ok(());
        }
        let Some(path) = section.global("java.security.auth.login.config", "") else {
            let why = "SASL needs `sasl.jaas.config`, or -Djava.security.auth.login.config=FILE";
            return Err((PROTOCOL, why.into()));
        };
        let path = PathBuf::from(path);
        // A configuration may be checked away from its server, where the file is.
        if let Ok(bytes) = crate::config::read(&path) {
            self.login_in(&path, &bytes).map_err(|why| (PROTOCOL, why))?;
        }
        self.jaas_file = Some(path);
        Ok(())
    }

    fn sasl(&self) -> Sasl<'_> {
        let mechanism = self.get("sasl.mechanism").unwrap_or_default();
        Sasl { mechanism, kinit: self.own(KINIT).unwrap_or("kinit") }
    }

    fn login_in(&self, path: &Path, bytes: &[u8]) -> Result<Vec<(&'static str, String)>, String> {
        let login = jaas::file(&String::from_utf8_lossy(bytes), self.sasl());
        login.map_err(|why| format!("cannot use {path:?}: {why}"))
    }

    /// What the stores and the JAAS file hold, by librdkafka's names.
    pub(super) fn load_secrets(
        &self,
        disk: &dyn Disk,
    ) -> Result<Vec<(&'static str, String)>, String> {
        let (mut native, failed) = (Vec::new(), |error: tls::Error| error.to_string());
        if let Some(path) = self.own(TRUSTSTORE) {
            let pem =
                tls::trusted_as_pem(disk, Path::new(path), self.own("ssl.truststore.password"));
            native.push(("ssl.ca.pem", pem.map_err(failed)?));
        }
        if let Some(path) = self.own(KEYSTORE) {
            let passwords = [self.own("ssl.keystore.password"), self.own("ssl.key.password")];
            let [chain, key] =
                tls::identity_as_pem(disk, Path::new(path), passwords).map_err(failed)?;
            native.extend([("ssl.certificate.pem", chain), ("ssl.key.pem", key)]);
        }
        if let Some(path) = &self.jaas_file {
            let bytes = disk.read(path, MAX_JAAS_BYTES).map_err(|it| it.to_string())?;
            native.extend(self.login_in(path, &bytes)?);
        }
        Ok(native)
    }
}
