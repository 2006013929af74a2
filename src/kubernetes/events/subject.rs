use k8s_openapi::{Resource, api::core::v1::ObjectReference};

/// The object that an Event is about. Thousands can be queued, so it is smaller than an [`ObjectReference`].
#[derive(Clone, Debug)]
pub struct Subject {
    api_version: &'static str,
    pub kind: &'static str,
    /// `None` for an object of the whole cluster, such as a Node.
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
}

impl Subject {
    pub fn new<K: Resource>(namespace: Option<String>, name: String, uid: String) -> Self {
        Self { api_version: K::API_VERSION, kind: K::KIND, namespace, name, uid }
    }

    /// Where its Events are kept.
    pub fn event_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version.into()),
            kind: Some(self.kind.into()),
            namespace: self.namespace.clone(),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}
