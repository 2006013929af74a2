//! The server's certificate and TLS settings.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use rustls::{
    ServerConfig, SupportedCipherSuite,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
    version::TLS13,
};

use super::ServingOptions;

pub fn config(options: &ServingOptions) -> Result<ServerConfig, String> {
    let mut crypto = aws_lc_rs::default_provider();
    if !options.cipher_suites.is_empty() {
        // As in Go, the list does not apply to TLS 1.3.
        let is_listed = |suite: &SupportedCipherSuite| {
            let name = suite.suite().as_str().unwrap_or_default();
            options.cipher_suites.iter().any(|listed| listed == name || format!("{listed}_SHA256") == name)
        };
        let is_modern = |suite: &SupportedCipherSuite| suite.version() == &TLS13;
        let names_modern =
            options.cipher_suites.iter().any(|s| s.starts_with("TLS_AES_") || s.starts_with("TLS_CHACHA20_"));
        if !names_modern && !crypto.cipher_suites.iter().any(is_listed) {
            return Err(
                "--tls-cipher-suites names no suite that is supported: those are ECDHE with GCM or ChaCha20"
                    .into(),
            );
        }
        crypto.cipher_suites.retain(|suite| is_modern(suite) || is_listed(suite));
    }

    let in_dir = options.certificate_dir.as_ref().map(|dir| dir.join("cloud-controller-manager"));
    let in_dir = in_dir.map(|stem| (stem.with_extension("crt"), stem.with_extension("key")));
    let files = options.certificate.clone().or(in_dir.filter(|(certificate, _)| certificate.exists()));
    let first = match &files {
        Some(files) => load(files, &crypto)?,
        None => self_signed(&crypto).map_err(|error| format!("cannot make a certificate: {error}"))?,
    };
    let crypto = Arc::new(crypto);
    let certificates = Certificates { files, crypto: crypto.clone(), last_good: Mutex::new(Arc::new(first)) };
    let versions = if options.tls13_only { &[&TLS13][..] } else { rustls::ALL_VERSIONS };
    let builder = ServerConfig::builder_with_provider(crypto).with_protocol_versions(versions);
    Ok(builder
        .map_err(|error| error.to_string())?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(certificates)))
}

/// Reads the files at each handshake, so that a renewed certificate needs no restart.
#[derive(Debug)]
struct Certificates {
    files: Option<(PathBuf, PathBuf)>,
    crypto: Arc<CryptoProvider>,
    last_good: Mutex<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut last_good = self.last_good.lock();
        if let Some(Ok(current)) = self.files.as_ref().map(|files| load(files, &self.crypto)) {
            *last_good = Arc::new(current);
        }
        Some(last_good.clone())
    }
}

fn load((certificate, key): &(PathBuf, PathBuf), crypto: &CryptoProvider) -> Result<CertifiedKey, String> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| format!("--tls-cert-file {}: {error}", certificate.display()))?;
    let private = PrivateKeyDer::from_pem_file(key).map_err(|_| {
        format!("--tls-private-key-file {}: cannot read a PEM private key from it", key.display())
    })?;
    CertifiedKey::from_der(chain, private, crypto).map_err(|error| {
        format!("{} and {} are no certificate and key: {error}", certificate.display(), key.display())
    })
}

fn self_signed(crypto: &CryptoProvider) -> Result<CertifiedKey, Box<dyn std::error::Error>> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der())?;
    Ok(CertifiedKey::from_der(vec![made.cert.der().clone()], key, crypto)?)
}
