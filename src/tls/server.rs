//! TLS for a source.

use std::sync::Arc;

use rustls::ServerConfig;

use super::error::Error;
use super::policy::{self, Policy};
use super::store::{self, Keystore, Truststore};
use super::trust::{ClientVerifier, Trusted};
use crate::config::{Invalid, Keys, Problem, Section, keys};
use crate::engine::disk::Disk;

keys! {
    /// Whether clients must use TLS.
    SSL: bool = "ssl", default("false"), alias(&["enableSSL"]), strict();
    /// Whether clients must show a certificate that the truststore vouches for.
    MUTUAL: bool = "require-client-cert", default("false"), alias(&["SslContextFactory.needClientAuth"]), strict();
}

#[derive(Clone, Debug)]
pub(crate) struct Server {
    keystore: Keystore,
    /// Set if clients must show a certificate.
    clients: Option<Truststore>,
    policy: Policy,
}

impl Server {
    pub const KEYS: [Keys; 3] = [KEYS, store::KEYS, policy::KEYS];

    /// Declares the keys and reads them. `None` if TLS is off.
    pub fn configure(section: &Section) -> Result<Option<Server>, Invalid> {
        Self::KEYS.into_iter().for_each(|keys| section.declare(keys));
        let is_mutual = section.get(MUTUAL)?;
        match section.get(SSL)? {
            true => {}
            false if is_mutual => return Err(section.error(MUTUAL, "this needs `ssl = true`")),
            false => return store::check_unused(section, || SSL, false).map(|()| None),
        }
        let keystore = Keystore::configure(section)?.ok_or_else(|| {
            let help = "set `keystore`, `-Djavax.net.ssl.keyStore` or `FLUME_SSL_KEYSTORE_PATH`";
            section.refuse(SSL, Problem::error("TLS needs a keystore").help(help))
        })?;
        let clients = if is_mutual {
            let missing = || section.error(MUTUAL, "this needs a `truststore`");
            Some(Truststore::configure(section)?.ok_or_else(missing)?)
        } else {
            Truststore::warn_if_named_in(section, "without `require-client-cert = true`");
            None
        };
        Ok(Some(Server { keystore, clients, policy: Policy::configure(section)? }))
    }

    pub fn load(&self, disk: &dyn Disk) -> Result<Arc<ServerConfig>, Error> {
        let builder = ServerConfig::builder_with_provider(Arc::clone(&self.policy.provider))
            .with_protocol_versions(&self.policy.versions)?;
        let builder = match &self.clients {
            Some(truststore) => {
                let judge =
                    ClientVerifier::new(Trusted::new(truststore.load(disk)?), &self.policy)?;
                builder.with_client_cert_verifier(Arc::new(judge))
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Arc::new(builder.with_cert_resolver(self.keystore.load(disk)?)))
    }
}
