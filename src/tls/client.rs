//! TLS for a sink.

use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::error::Error;
use super::policy::{self, Policy};
use super::store::{self, Keystore, Truststore};
use super::trust::{ServerJudge, Trusted};
use crate::config::{Invalid, Keys, Problem, Section, keys};
use crate::disk::Disk;

keys! {
    /// Whether to connect with TLS.
    SSL: bool = "ssl", default("false"), strict();
    /// Whether to accept any certificate. Traffic is then hidden from listeners, but not from an impostor.
    TRUST_ALL: bool = "trust-all-certs", default("false");
    /// Whether the server's certificate must name the host that the sink was told to reach.
    VERIFY_HOSTNAME: bool = "verify-hostname", default("false"), strict();
}

#[derive(Clone, Debug)]
pub(crate) struct Client {
    keystore: Option<Keystore>,
    trust: Trust,
    verify_hostname: bool,
    policy: Policy,
}

#[derive(Clone, Debug)]
enum Trust {
    Store(Truststore),
    System,
    Anyone,
}

impl Client {
    pub const KEYS: [Keys; 3] = [KEYS, store::KEYS, policy::KEYS];

    /// Declares the keys and reads them. `None` if TLS is off.
    pub fn configure(section: &Section) -> Result<Option<Client>, Invalid> {
        Self::KEYS.into_iter().for_each(|keys| section.declare(keys));
        if !section.get(SSL)? {
            return Ok(None);
        }
        let verify_hostname = section.get(VERIFY_HOSTNAME)?;
        let trust = if section.get(TRUST_ALL)? {
            Truststore::warn_if_named_in(section, "with `trust-all-certs = true`");
            Trust::Anyone
        } else {
            Truststore::configure(section)?.map_or(Trust::System, Trust::Store)
        };
        if matches!(trust, Trust::System) && !verify_hostname {
            let problem = Problem::warning("any certificate from a public authority will pass");
            section.report(SSL, problem.help("set `truststore`, or `verify-hostname = true`"));
        }
        // The process's keystore is there for its sources.
        let keystore = Keystore::configure(section)?.filter(|_| Keystore::is_named_in(section));
        Ok(Some(Client { keystore, trust, verify_hostname, policy: Policy::configure(section)? }))
    }

    /// As Java's `https` URLs have it: the certificate must name the host.
    pub fn for_https(section: &Section) -> Result<Client, Invalid> {
        Self::KEYS[1..].iter().for_each(|keys| section.declare(keys));
        Ok(Client {
            keystore: Keystore::configure(section)?,
            trust: Truststore::configure(section)?.map_or(Trust::System, Trust::Store),
            verify_hostname: true,
            policy: Policy::configure(section)?,
        })
    }

    pub fn load(&self, disk: &dyn Disk) -> Result<Arc<ClientConfig>, Error> {
        let trusted = match &self.trust {
            Trust::Store(truststore) => Some(truststore.load(disk)?),
            Trust::System => match rustls_native_certs::load_native_certs().certs {
                none if none.is_empty() => return Err(Error::NoSystemAuthorities),
                authorities => Some(authorities),
            },
            Trust::Anyone => None,
        };
        let judge = ServerJudge::new(trusted.map(Trusted::new), self.verify_hostname, &self.policy);
        let builder = ClientConfig::builder_with_provider(Arc::clone(&self.policy.provider))
            .with_protocol_versions(&self.policy.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(judge));
        Ok(Arc::new(match &self.keystore {
            Some(keystore) => builder.with_client_cert_resolver(keystore.load(disk)?),
            None => builder.with_no_client_auth(),
        }))
    }
}

/// What to call `host` in a handshake. A name that no certificate could hold still connects, as in
/// Flume, unless `verify-hostname` is on.
pub(crate) fn server_name(host: &str) -> ServerName<'static> {
    ServerName::try_from(host.to_owned()).unwrap_or(Ipv4Addr::UNSPECIFIED.into())
}
