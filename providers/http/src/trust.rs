//! Which servers a client believes.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

/// Trusted certificates. As in Go, a server may present one of them as its own, which is how the
/// output of `openssl req -x509` is used. Its name and dates are still checked.
#[derive(Debug)]
pub struct Trust {
    listed: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    is_insecure: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// The system's certificates, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn system() -> Self {
        Self::new(rustls_native_certs::load_native_certs().certs)
    }

    /// Only the certificates in this PEM text, or `None` if it holds no usable one.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        let trust = Self::new(CertificateDer::pem_slice_iter(pem).flatten().collect());
        if trust.roots.is_empty() { None } else { Some(trust) }
    }

    /// Believes every server.
    pub fn insecure() -> Self {
        Self { is_insecure: true, ..Self::new(Vec::new()) }
    }

    fn new(listed: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Self { listed, roots, is_insecure: false, algorithms }
    }

    /// TLS settings with this trust, and no client certificate.
    pub fn into_client_config(self) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions()?.dangerous();
        Ok(builder.with_custom_certificate_verifier(Arc::new(self)).with_no_client_auth())
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.is_insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(presented)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms)
        {
            Err(error) if is_about_the_chain(&error) && self.listed.contains(presented) => {}
            outcome => outcome?,
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether an error is only about who signed the certificate. These errors are raised only after its dates have
/// passed their check.
fn is_about_the_chain(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => {
            cause.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd,
    };

    use super::*;

    fn parameters(subject: &str, is_ca: bool, years: [i32; 2]) -> CertificateParams {
        let mut parameters = CertificateParams::new(["keystone.example".to_owned()]).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, subject);
        parameters.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        [parameters.not_before, parameters.not_after] = years.map(|year| date_time_ymd(year, 1, 1));
        parameters
    }

    fn is_believed(listed: &Certificate, presented: &Certificate, name: &str) -> bool {
        let trust = Trust::from_pem(listed.pem().as_bytes()).unwrap();
        trust
            .verify_server_cert(presented.der(), &[], &name.try_into().unwrap(), &[], UnixTime::now())
            .is_ok()
    }

    #[test]
    fn a_listed_certificate_may_be_the_servers_own_within_its_name_and_dates() {
        let key = || KeyPair::generate().unwrap();
        let unlisted_ca = Issuer::new(parameters("CA", true, [2000, 3000]), key());
        let self_signed_ca = |years| parameters("server", true, years).self_signed(&key()).unwrap();
        let issued = |years| parameters("server", false, years).signed_by(&key(), &unlisted_ca).unwrap();
        let kinds: [&dyn Fn([i32; 2]) -> Certificate; 2] = [&self_signed_ca, &issued];
        for make in kinds {
            let good = make([2000, 3000]);
            assert!(is_believed(&good, &good, "keystone.example"));
            assert!(!is_believed(&good, &good, "other.example"));
            assert!(
                !is_believed(&good, &make([2000, 3000]), "keystone.example"),
                "a lookalike has another key"
            );
            for years in [[2000, 2001], [2999, 3000]] {
                let out_of_date = make(years);
                assert!(!is_believed(&out_of_date, &out_of_date, "keystone.example"), "{years:?}");
            }
        }
    }
}
