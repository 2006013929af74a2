//! The server's certificate and TLS settings.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use ccm_http::Identity;
use parking_lot::Mutex;
use rustls::{
    ProtocolVersion, ServerConfig, SupportedCipherSuite,
    crypto::aws_lc_rs,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
    version::TLS13,
};
use tokio::time::sleep;

use super::ServingOptions;
use crate::task::off_thread;

const REREAD_PERIOD: Duration = Duration::from_secs(1);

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
    let certificate = Arc::new(Certificate(Mutex::new(first)));
    if let Some(files) = files {
        tokio::spawn(follow_files(files, Arc::downgrade(&certificate)));
    }
    // The post-quantum exchange exists only in TLS 1.3.
    let has_tls12_curve =
        crypto.kx_groups.iter().any(|group| group.usable_for_version(ProtocolVersion::TLSv1_2));
    let versions = if options.tls13_only || !has_tls12_curve { &[&TLS13][..] } else { rustls::ALL_VERSIONS };
    let builder = ServerConfig::builder_with_provider(crypto).with_protocol_versions(versions);
    Ok(builder.map_err(|error| error.to_string())?.with_no_client_auth().with_cert_resolver(certificate))
}

/// The last one that could be read.
#[derive(Debug)]
struct Certificate(Mutex<Arc<CertifiedKey>>);

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().clone())
    }
}

/// Puts a renewed certificate into use, for as long as the server lives. No handshake waits for a file.
async fn follow_files(files: (PathBuf, PathBuf), certificate: Weak<Certificate>) {
    loop {
        sleep(REREAD_PERIOD).await;
        let files = files.clone();
        let loaded = off_thread(move || load(&files)).await;
        let Some(certificate) = certificate.upgrade() else { return };
        if let Ok(current) = loaded {
            *certificate.0.lock() = current;
        }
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
