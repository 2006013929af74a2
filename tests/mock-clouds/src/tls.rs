//! Certificates for a server on loopback, and for its client.

use std::{fs, process::Command, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

pub struct Pki {
    pub ca_pem: String,
    pub client_certificate_pem: String,
    pub client_key_pem: String,
    pub acceptor: TlsAcceptor,
}

/// A private CA. The server demands the client certificate.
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

/// What an operator makes with `openssl req -x509`: one certificate that is both the server's and a
/// CA. The client's is of X.509 version 1, which this server does not ask for.
pub fn self_signed() -> Pki {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=server -addext subjectAltName=IP:127.0.0.1",
        "req -newkey rsa:2048 -nodes -keyout client.key -out client.csr -subj /CN=client",
        "x509 -req -in client.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out client.crt",
    ] {
        let output =
            Command::new("openssl").args(arguments.split(' ')).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(read("ca.crt").as_bytes()).unwrap()],
            PrivateKeyDer::from_pem_slice(read("ca.key").as_bytes()).unwrap(),
        )
        .unwrap();
    Pki {
        ca_pem: read("ca.crt"),
        client_certificate_pem: read("client.crt"),
        client_key_pem: read("client.key"),
        acceptor: Arc::new(config).into(),
    }
}
