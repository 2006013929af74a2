use k8s_openapi::{
    Resource,
    api::core::v1::{Node, ObjectReference, Service},
};

/// The object that an Event is about. Thousands can be queued, so it is smaller than an [`ObjectReference`].
#[derive(Clone, Debug)]
pub struct Subject {
    api_version_and_kind: &'static (&'static str, &'static str),
    /// The namespace, or `None` for an object of the whole cluster, such as a Node.
    pub namespace: Option<Box<str>>,
    pub name: Box<str>,
    pub uid: Box<str>,
}

impl Subject {
    pub fn new<K: Resource>(namespace: Option<String>, name: String, uid: String) -> Self {
        Self {
            api_version_and_kind: &(K::API_VERSION, K::KIND),
            namespace: namespace.map(Into::into),
            name: name.into(),
            uid: uid.into(),
        }
    }

    /// The subject's name in the log, if it is a Node.
    pub fn node(&self) -> Option<&str> {
        if self.is::<Node>() { Some(&self.name) } else { None }
    }

    /// The subject's name in the log, if it is a Service.
    pub fn service(&self) -> Option<String> {
        if !self.is::<Service>() {
            return None;
        }
        Some(format!("{}/{}", self.event_namespace(), self.name))
    }

    fn is<K: Resource>(&self) -> bool {
        *self.api_version_and_kind == (K::API_VERSION, K::KIND)
    }

    /// The namespace in which the subject's Events are kept.
    pub fn event_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    pub fn reference(&self) -> ObjectReference {
        let &(api_version, kind) = self.api_version_and_kind;
        ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace: self.namespace.as_deref().map(Into::into),
            name: Some(self.name.to_string()),
            uid: Some(self.uid.to_string()),
            ..ObjectReference::default()
        }
    }
}
