//! A certificate and its private key.

use std::sync::Arc;

use rustls::{
    ClientConfig, Error, InconsistentKeys,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

/// A certificate chain with its key. It may be of X.509 version 1, as MicroK8s and plain
/// `openssl x509 -req` make them: only the peer needs to read it.
#[derive(Clone, Debug)]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    /// Reads PEM, and skips sections of other kinds. The error completes "the certificate and key
    /// cannot be used:", and quotes neither.
    pub fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Self, String> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(certificates).flatten().collect();
        if chain.is_empty() {
            return Err("no PEM certificate was found".into());
        }
        let key =
            PrivateKeyDer::from_pem_slice(key).map_err(|_| "no unencrypted PEM private key was found")?;
        let key = aws_lc_rs::sign::any_supported_type(&key)
            .map_err(|_| "the key is not RSA of 2048 bits or more, ECDSA or Ed25519")?;
        let certified = CertifiedKey::new(chain, key);
        // Any other error means that rustls cannot parse the certificate to compare the two.
        if certified.keys_match() == Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) {
            return Err("the key is not the certificate's".into());
        }
        Ok(Self(Arc::new(certified)))
    }

    /// Makes a client show this certificate to servers that ask for one.
    pub fn present_in(&self, config: &mut ClientConfig) {
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(self.0.clone()));
    }

    /// The certificate and key, as a server takes them.
    pub fn certified_key(&self) -> Arc<CertifiedKey> {
        self.0.clone()
    }
}
