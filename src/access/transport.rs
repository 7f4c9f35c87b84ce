//! Whether connections are encrypted, and where they may come from if not.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Error, Result};

pub(crate) const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);

/// By default without TLS, and so for loopback only.
#[derive(Clone, Default)]
pub(crate) struct Transport {
    tls: Option<Arc<ServerConfig>>,
    /// The operator has said that tokens may cross the network in clear.
    allows_clear: bool,
}

impl Transport {
    /// `files` are the PEM files of the certificate chain and of its key.
    pub fn new(files: Option<(&Path, &Path)>, allows_clear: bool) -> Result<Self> {
        Ok(Self { tls: files.map(|(chain, key)| tls_config(chain, key).map(Arc::new)).transpose()?, allows_clear })
    }

    /// It names no protocol for ALPN.
    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.tls.clone()
    }

    /// Whether a port may listen there.
    pub fn allow(&self, address: &SocketAddr) -> Result<()> {
        if address.ip().is_loopback() || self.tls.is_some() || self.allows_clear {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "{address} is not a loopback address, so tokens and data would cross the network in clear; \
             give --tls-cert and --tls-key, or --no-tls if a proxy or the network itself protects them"
        )))
    }
}

fn tls_config(chain_file: &Path, key_file: &Path) -> Result<ServerConfig> {
    let (chain_name, key_name) = (chain_file.display(), key_file.display());
    let chain = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| Error::Input(format!("cannot read the certificate {chain_name}: {error}")))?;
    if chain.is_empty() {
        return Err(Error::Input(format!("{chain_name} holds no certificate in PEM form; check --tls-cert")));
    }
    // The parser's own message may quote a line of the key.
    let key =
        std::fs::read(key_file).map_err(|error| Error::Input(format!("cannot read the key {key_name}: {error}")))?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| Error::Input(format!("{key_name} holds no unencrypted key in PEM form; check --tls-key")))?;
    ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            Error::Input(format!("cannot use the key {key_name} with the certificate {chain_name}: {error}"))
        })
}
