//! A private CA, with a server and a client certificate.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{RootCertStore, ServerConfig, crypto::aws_lc_rs, server::WebPkiClientVerifier};
use tokio_rustls::TlsAcceptor;

pub struct Pki {
    pub ca_pem: String,
    pub client_certificate_pem: String,
    pub client_key_pem: String,
    /// Demands the client certificate.
    pub acceptor: TlsAcceptor,
}

pub fn generate() -> Pki {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "test CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let [(server, server_key), (client, client_key)] = ["127.0.0.1", "client"].map(|name| {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &ca).unwrap(), key)
    });

    let crypto = Arc::new(aws_lc_rs::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(ca.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone()).build().unwrap();
    let config = ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![server.der().clone()], server_key.serialize_der().try_into().unwrap())
        .unwrap();
    Pki {
        ca_pem: ca.pem(),
        client_certificate_pem: client.pem(),
        client_key_pem: client_key.serialize_pem(),
        acceptor: Arc::new(config).into(),
    }
}
