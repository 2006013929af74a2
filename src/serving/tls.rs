//! The server's certificate and TLS settings.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use ccm_http::Identity;
use parking_lot::Mutex;
use rustls::{
    ProtocolVersion, ServerConfig, SupportedCipherSuite,
    crypto::aws_lc_rs,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
    version::TLS13,
};
use tokio::time::timeout;

use super::ServingOptions;
use crate::task::off_thread;

const REREAD_DEADLINE: Duration = Duration::from_millis(500);

pub fn config(options: &ServingOptions) -> Result<(ServerConfig, Arc<Certificate>), String> {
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

    if !options.curves.is_empty() {
        // As in Go, the order of the list does not count.
        crypto.kx_groups.retain(|group| options.curves.contains(&group.name().into()));
        if crypto.kx_groups.is_empty() {
            return Err(
                "--tls-curve-preferences names no curve that is supported: those are 23, 24, 29 and 4588"
                    .into(),
            );
        }
    }

    let in_dir = options.certificate_dir.as_ref().map(|dir| dir.join("cloud-controller-manager"));
    let in_dir = in_dir.map(|stem| (stem.with_extension("crt"), stem.with_extension("key")));
    let files = options.certificate.clone().or(in_dir.filter(|(certificate, _)| certificate.exists()));
    let first = match &files {
        Some(files) => load(files)?,
        None => self_signed().map_err(|error| format!("cannot make a certificate: {error}"))?,
    };
    let crypto = Arc::new(crypto);
    let certificate = Arc::new(Certificate { files, last_good: Mutex::new(first), reading: Arc::default() });
    // The post-quantum exchange exists only in TLS 1.3.
    let has_tls12_curve =
        crypto.kx_groups.iter().any(|group| group.usable_for_version(ProtocolVersion::TLSv1_2));
    let versions = if options.tls13_only || !has_tls12_curve { &[&TLS13][..] } else { rustls::ALL_VERSIONS };
    let builder = ServerConfig::builder_with_provider(crypto).with_protocol_versions(versions);
    let builder = builder.map_err(|error| error.to_string())?.with_no_client_auth();
    Ok((builder.with_cert_resolver(certificate.clone()), certificate))
}

#[derive(Debug)]
pub struct Certificate {
    files: Option<(PathBuf, PathBuf)>,
    last_good: Mutex<Arc<CertifiedKey>>,
    /// Held by the thread that reads the files, so that a hung mount costs one thread.
    reading: Arc<tokio::sync::Mutex<()>>,
}

impl Certificate {
    /// Reads the files again. Call this before each handshake, so that a renewed certificate needs no restart.
    pub async fn reread(&self) {
        let Some(files) = self.files.clone() else { return };
        let read = async {
            let lock = self.reading.clone().lock_owned().await;
            off_thread(move || (load(&files), lock)).await.0
        };
        if let Ok(Ok(current)) = timeout(REREAD_DEADLINE, read).await {
            *self.last_good.lock() = current;
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.last_good.lock().clone())
    }
}

fn load((certificate, key): &(PathBuf, PathBuf)) -> Result<Arc<CertifiedKey>, String> {
    let read = |flag: &str, path: &PathBuf| {
        fs::read(path).map_err(|error| format!("--{flag} {}: {error}", path.display()))
    };
    let identity =
        Identity::from_pem(&read("tls-cert-file", certificate)?, &read("tls-private-key-file", key)?);
    let explain = |cause| {
        format!("{} and {} are no certificate and key: {cause}", certificate.display(), key.display())
    };
    Ok(identity.map_err(explain)?.certified_key())
}

fn self_signed() -> Result<Arc<CertifiedKey>, Box<dyn std::error::Error>> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
    Ok(Identity::from_pem(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())?
        .certified_key())
}
