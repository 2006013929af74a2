//! `AWS_CA_BUNDLE`, which the Go SDK reads and the Rust SDK does not.

use std::path::Path;

use aws_config::SdkConfig;
use aws_types::service_config::ServiceConfigKey;
use ccm_http::Trust;
use ccm_provider::Setup;

/// The certificates to trust in place of the system's, if a bundle is named.
pub fn trust(setup: &mut Setup, ambient: &SdkConfig) -> Option<Trust> {
    let path = setup.env("AWS_CA_BUNDLE").or_else(|| from_profile(ambient))?;
    let trust = match setup.read(Path::new(&path)) {
        Ok(pem) => Trust::from_pem(pem.as_bytes()).ok_or(format!("{path}: it holds no PEM certificate")),
        Err(error) => Err(error.to_string()),
    };
    // The system's CAs may well do, so a bundle that cannot be used is no reason to stop.
    let warn =
        |cause| setup.warn(format!("AWS_CA_BUNDLE is ignored, and the system's CAs are trusted: {cause}"));
    trust.map_err(warn).ok()
}

fn from_profile(ambient: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id("ec2").env("AWS_CA_BUNDLE").profile("ca_bundle");
    ambient.service_config()?.load_config(key.build().ok()?).filter(|path| !path.is_empty())
}
