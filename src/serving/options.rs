use std::{net::SocketAddr, path::PathBuf};

#[derive(Clone, Debug)]
pub struct ServingOptions {
    pub address: SocketAddr,
    pub share_port: bool,
    /// The certificate and its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    pub certificate_dir: Option<PathBuf>,
    pub tls13_only: bool,
    pub cipher_suites: Vec<String>,
    /// The allowed curves, by their numbers in the IANA registry.
    pub curves: Vec<u16>,
    pub open_paths: Vec<String>,
    pub authentication_kubeconfig: Option<PathBuf>,
    pub authorization_kubeconfig: Option<PathBuf>,
}
