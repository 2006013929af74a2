//! A request to one of the services, before it has an endpoint or a token.

use openstack::session::ServiceType;
use reqwest::Method;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Nova,
    Neutron,
    Octavia,
    Barbican,
}

impl Service {
    pub(super) const ALL: [Self; 4] = [Self::Nova, Self::Neutron, Self::Octavia, Self::Barbican];

    /// The path segment that the catalog may leave out.
    pub(super) fn version(self) -> &'static str {
        match self {
            Self::Nova => "v2.1",
            Self::Neutron => "v2.0",
            Self::Octavia => "v2",
            Self::Barbican => "v1",
        }
    }
}

impl ServiceType for Service {
    fn catalog_type(&self) -> &'static str {
        match self {
            Self::Nova => "compute",
            Self::Neutron => "network",
            Self::Octavia => "load-balancer",
            Self::Barbican => "key-manager",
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
    /// Whether the request is for the service's root, above the version.
    pub(super) is_at_root: bool,
    pub(super) query: Vec<(&'static str, String)>,
    pub(super) method: Method,
    pub(super) header: Option<(&'static str, String)>,
    pub(super) body: Option<Vec<u8>>,
}

impl Request {
    pub fn new(name: &'static str, service: Service, path: &[&str]) -> Self {
        Self {
            name,
            service,
            path: path.iter().map(|&part| part.into()).collect(),
            is_at_root: false,
            query: Vec::new(),
            method: Method::GET,
            header: None,
            body: None,
        }
    }

    /// Gives the request a label of its own in metrics.
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn with(self, key: &'static str, value: impl ToString) -> Self {
        self.with_each(key, [value])
    }

    pub fn with_each(mut self, key: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.query.extend(values.into_iter().map(|value| (key, value.to_string())));
        self
    }

    pub fn at_microversion(self, version: &'static str) -> Self {
        Self { header: Some(("X-OpenStack-Nova-API-Version", version.into())), ..self }
    }
}

#[cfg(any(feature = "load-balancers", feature = "routes"))]
impl Request {
    pub fn put(self, body: &impl serde::Serialize) -> Self {
        Self { method: Method::PUT, body: serde_json::to_vec(body).ok(), ..self }
    }

    /// Has Neutron refuse the write, with 412, if the object has changed since it was read.
    pub fn at_revision(self, revision: Option<u64>) -> Self {
        Self { header: revision.map(|number| ("If-Match", format!("revision_number={number}"))), ..self }
    }
}

#[cfg(feature = "load-balancers")]
impl Request {
    pub fn post(self, body: &impl serde::Serialize) -> Self {
        Self { method: Method::POST, ..self.put(body) }
    }

    pub fn delete(self) -> Self {
        Self { method: Method::DELETE, ..self }
    }

    /// The ID of what the request deletes, if it is a deletion.
    pub fn deleted_id(&self) -> Option<&str> {
        if self.method == Method::DELETE { self.path.last().map(String::as_str) } else { None }
    }

    pub fn at_root(self) -> Self {
        Self { is_at_root: true, ..self }
    }
}
