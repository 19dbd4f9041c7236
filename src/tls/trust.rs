//! Decides whether to believe a peer, as Java does.
//!
//! rustls's own verifiers refuse certificates that are common among Flume's users: those of
//! version 1, and self-signed ones that call themselves authorities. So a certificate that is in
//! the truststore is believed as it is, and one of version 1 if a trusted one signed it. Every
//! other goes to rustls.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::oid_registry::OID_PKCS1_SHA1WITHRSA;
use x509_parser::prelude::{X509Certificate, X509Version};

use super::policy::Policy;

pub(super) fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, CertificateError> {
    let parsed = x509_parser::parse_x509_certificate(der);
    parsed.map(|(_, certificate)| certificate).map_err(|_| CertificateError::BadEncoding)
}

/// The certificates that an end trusts.
#[derive(Debug)]
pub(super) struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
}

impl Trusted {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Trusted {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Trusted { certificates, roots: Arc::new(roots) }
    }

    fn holds(&self, der: &CertificateDer) -> bool {
        self.certificates.iter().any(|trusted| trusted == der)
    }

    /// `by_chain` is the verdict of rustls.
    fn verify(
        &self,
        der: &CertificateDer,
        now: UnixTime,
        by_chain: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.holds(der) {
            return Ok(());
        }
        let peer = parse(der)?;
        if peer.subject() == peer.issuer() && peer.is_ca() {
            return Err(CertificateError::UnknownIssuer.into());
        }
        if peer.version() != X509Version::V1 {
            return by_chain();
        }
        let has_signed = |issuer: X509Certificate| {
            let is_unrestricted_authority = issuer.version() == X509Version::V1
                || issuer.is_ca() && matches!(issuer.name_constraints(), Ok(None));
            is_unrestricted_authority
                && issuer.subject() == peer.issuer()
                && peer.signature_algorithm.algorithm != OID_PKCS1_SHA1WITHRSA
                && peer.verify_signature(Some(issuer.public_key())).is_ok()
        };
        let (now, validity) = (now.as_secs() as i64, peer.validity());
        if !self.certificates.iter().flat_map(parse).any(has_signed) {
            Err(CertificateError::UnknownIssuer.into())
        } else if now < validity.not_before.timestamp() {
            Err(CertificateError::NotValidYet.into())
        } else if now > validity.not_after.timestamp() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(())
        }
    }
}

/// The part of a verifier that checks that the peer holds its certificate's key. It reads the key
/// itself, since rustls would refuse a certificate of version 1.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12(message, &parse(certificate)?, signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = parse(certificate)?.tbs_certificate.subject_pki.raw.into();
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

/// In TLS 1.2 a scheme does not name the curve, so it may stand for several algorithms.
fn verify_tls12(
    message: &[u8],
    certificate: &X509Certificate,
    signed: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error> {
    let key = &certificate.public_key().subject_public_key.data;
    let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
    let mut candidates = of_scheme.flat_map(|(_, candidates)| *candidates);
    match candidates.any(|it| it.verify_signature(key, message, signed.signature()).is_ok()) {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

/// Whether a server's certificate must name the host that the sink was told to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Naming {
    Required,
    /// An authority vouches for all of its hosts, but a certificate in the truststore for one. A
    /// private authority may give the name as the common name alone, as `keytool` does.
    UnlessPinned,
    Ignored,
}

/// A sink's judge of the server that it has reached.
#[derive(Debug)]
pub(super) struct ServerVerifier {
    /// `None` believes anyone.
    trusted: Option<Trusted>,
    naming: Naming,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerVerifier {
    pub fn new(trusted: Option<Trusted>, naming: Naming, policy: &Policy) -> ServerVerifier {
        let algorithms = policy.provider.signature_verification_algorithms;
        ServerVerifier { trusted, naming, algorithms }
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = || ParsedCertificate::try_from(certificate);
        if let Some(trusted) = &self.trusted {
            let (roots, all) = (&trusted.roots, self.algorithms.all);
            trusted.verify(certificate, now, || {
                verify_server_cert_signed_by_trust_anchor(&parsed()?, roots, issuers, now, all)
            })?;
        }
        let is_pinned = || self.trusted.as_ref().is_some_and(|it| it.holds(certificate));
        let needs_alternative_name = match self.naming {
            Naming::Required => true,
            Naming::UnlessPinned => {
                !is_pinned() && !has_only_common_name(&parse(certificate)?, name)
            }
            Naming::Ignored => false,
        };
        if needs_alternative_name {
            verify_server_name(&parsed().map_err(|_| CertificateError::NotValidForName)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

/// Whether the certificate has no alternative names, and its common name is `name`.
fn has_only_common_name(certificate: &X509Certificate, name: &ServerName) -> bool {
    let mut common_names = certificate.subject().iter_common_name().flat_map(|it| it.as_str());
    matches!(certificate.subject_alternative_name(), Ok(None))
        && common_names.any(|it| it.eq_ignore_ascii_case(&name.to_str()))
}

/// A source's judge of the clients that reach it.
#[derive(Debug)]
pub(super) struct ClientVerifier {
    trusted: Trusted,
    by_chain: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    pub fn new(trusted: Trusted, policy: &Policy) -> Result<ClientVerifier, Error> {
        let (roots, provider) = (Arc::clone(&trusted.roots), Arc::clone(&policy.provider));
        let algorithms = provider.signature_verification_algorithms;
        let by_chain = WebPkiClientVerifier::builder_with_provider(roots, provider).build();
        let by_chain = by_chain.map_err(|error| Error::General(error.to_string()))?;
        Ok(ClientVerifier { trusted, by_chain, algorithms })
    }
}

impl ClientCertVerifier for ClientVerifier {
    /// None, since a Java client would hold back a trusted certificate whose issuer is not named.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let by_chain = || self.by_chain.verify_client_cert(certificate, issuers, now).map(drop);
        self.trusted.verify(certificate, now, by_chain).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
