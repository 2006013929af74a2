//! A GET request to Nova or Neutron, before it has an endpoint or a token.

use openstack::session::ServiceType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Nova,
    Neutron,
}

impl ServiceType for Service {
    fn catalog_type(&self) -> &'static str {
        match self {
            Self::Nova => "compute",
            Self::Neutron => "network",
        }
    }

    fn version_discovery_supported(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The label in metrics.
    pub(super) name: &'static str,
    pub(super) service: Service,
    pub(super) path: Vec<String>,
    pub(super) query: Vec<(&'static str, String)>,
    pub(super) microversion: Option<&'static str>,
}

impl Request {
    pub fn new(name: &'static str, service: Service, path: &[&str]) -> Self {
        Self {
            name,
            service,
            path: path.iter().map(|&part| part.into()).collect(),
            query: Vec::new(),
            microversion: None,
        }
    }

    pub fn with(self, key: &'static str, value: impl ToString) -> Self {
        self.with_each(key, [value])
    }

    pub fn with_each(mut self, key: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.query.extend(values.into_iter().map(|value| (key, value.to_string())));
        self
    }

    pub fn at_microversion(self, version: &'static str) -> Self {
        Self { microversion: Some(version), ..self }
    }
}
