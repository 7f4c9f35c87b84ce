//! Which certificates a Postgres server may show, as libpq's `sslmode` and `sslrootcert` have it.

use std::fmt::Display;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::{Error, Result};

/// The `sslrootcert` that means the system's roots.
pub const SYSTEM: &str = "system";

#[derive(Clone)]
pub enum Trust {
    /// The connection is encrypted, and no more.
    Anyone,
    /// Any name that the roots in this file have signed.
    Issuer(String),
    /// The server's own name, signed by the roots in this file or else by the system's.
    IssuerAndName(Option<String>),
}

impl Trust {
    pub fn config(&self) -> Result<ClientConfig> {
        let unusable = |error| Error::Input(format!("cannot set up TLS: {error}"));
        let provider = Arc::new(aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(unusable)?;
        let any_name = |roots| Arc::new(AnyName { roots, algorithms });
        let builder = match self {
            Self::Anyone => builder.dangerous().with_custom_certificate_verifier(any_name(None)),
            Self::Issuer(file) => builder.dangerous().with_custom_certificate_verifier(any_name(Some(roots(file)?))),
            Self::IssuerAndName(Some(file)) if file != SYSTEM => builder.with_root_certificates(roots(file)?),
            Self::IssuerAndName(_) => builder.with_platform_verifier().map_err(unusable)?,
        };
        Ok(builder.with_no_client_auth())
    }
}

fn roots(file: &str) -> Result<RootCertStore> {
    let unreadable = |why: &dyn Display| Error::Input(format!("cannot read the sslrootcert {file}: {why}"));
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(file).map_err(|error| unreadable(&error))? {
        roots.add(certificate.map_err(|error| unreadable(&error))?).map_err(|error| unreadable(&error))?;
    }
    if roots.is_empty() { Err(unreadable(&"it holds no PEM certificate")) } else { Ok(roots) }
}

#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
