//! The protocols and cipher suites that an end allows, by the names that Java gives them.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use crate::config::{Invalid, Key, Problem, Section, keys};

keys! {
    /// The protocols to allow, of `TLSv1.2` and `TLSv1.3`. Without it, both.
    INCLUDE_PROTOCOLS: Option<String> = "include-protocols";
    /// Protocols to refuse, even if they are included.
    EXCLUDE_PROTOCOLS: Option<String> = "exclude-protocols", alias(&["excludeProtocols"]);
    /// The cipher suites to allow, by their Java names. Without it, all that are supported.
    INCLUDE_SUITES: Option<String> = "include-cipher-suites";
    /// Cipher suites to refuse, even if they are included.
    EXCLUDE_SUITES: Option<String> = "exclude-cipher-suites";
}

const PROTOCOLS: [(&str, &SupportedProtocolVersion); 2] =
    [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)];

#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub provider: Arc<CryptoProvider>,
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

impl Policy {
    pub fn configure(section: &Section) -> Result<Policy, Invalid> {
        let protocols = PROTOCOLS.map(|(name, version)| (name.to_owned(), version));
        let keys = [|| INCLUDE_PROTOCOLS, || EXCLUDE_PROTOCOLS];
        let mut versions = select(section, keys, "protocols", protocols.into())?;

        #[allow(deprecated, reason = "the alternative, which adds post-quantum keys, needs aws-lc")]
        let mut provider = ring::default_provider();
        let suites = provider.cipher_suites.iter().filter(|it| versions.contains(&it.version()));
        let suites = suites.map(|suite| (java_name(suite), *suite)).collect();
        let keys = [|| INCLUDE_SUITES, || EXCLUDE_SUITES];
        provider.cipher_suites = select(section, keys, "cipherSuites", suites)?;
        versions.retain(|version| provider.cipher_suites.iter().any(|it| it.version() == *version));
        Ok(Policy { provider: Arc::new(provider), versions })
    }
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

/// Those of `available` that the two lists leave. `global` ends the names of their fallbacks.
fn select<T>(
    section: &Section,
    [include, exclude]: [fn() -> Key<Option<String>>; 2],
    global: &str,
    available: Vec<(String, T)>,
) -> Result<Vec<T>, Invalid> {
    let list = |key: Key<Option<String>>, verb: &str| -> Result<Vec<String>, Invalid> {
        let property = format!("flume.ssl.{verb}.{global}");
        let variable = property.replace('.', "_").to_uppercase();
        let text = section.get(key)?.or_else(|| section.global(&property, &variable));
        let text = text.unwrap_or_default().replace(',', " ");
        Ok(text.split_whitespace().map(str::to_owned).collect())
    };
    let (included, excluded) = (list(include(), "include")?, list(exclude(), "exclude")?);
    let has = |list: &[String], name: &str| list.iter().any(|it| it.eq_ignore_ascii_case(name));
    let names: Vec<_> = available.iter().map(|(name, _)| name.clone()).collect();
    let help = format!("the choice is among {}", names.join(", "));

    let is_allowed =
        |name: &str| (included.is_empty() || has(&included, name)) && !has(&excluded, name);
    let allowed = available.into_iter().filter(|(name, _)| is_allowed(name));
    let allowed: Vec<_> = allowed.map(|(_, item)| item).collect();
    if allowed.is_empty() {
        let key = if included.is_empty() { exclude() } else { include() };
        let problem = Problem::error("the lists of what TLS may use leave nothing");
        return Err(section.refuse(key, problem.help(help)));
    }
    let unknown = included.iter().filter(|name| !has(&names, name));
    let unknown: Vec<_> = unknown.map(String::as_str).collect();
    if !unknown.is_empty() {
        let problem = Problem::warning(format_args!("TLS will not use {}", unknown.join(", ")));
        section.report(include(), problem.help(help));
    }
    Ok(allowed)
}
