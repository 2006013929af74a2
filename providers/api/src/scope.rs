/// Where a provider looks for instances. Wrong credentials are told from right ones by this.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scope {
    /// The scope in words, such as `region RegionOne, project k8s`. Must hold no secret.
    pub description: String,
    /// A warning, if a part of the scope was chosen for the operator, and may be the wrong one.
    pub warning: Option<String>,
}

impl Scope {
    /// A scope without a warning.
    pub fn new(description: impl Into<String>) -> Self {
        Self { description: description.into(), warning: None }
    }
}
