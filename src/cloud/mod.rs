//! The provider in use: building it, replacing it when its files change, and whether the cloud accepts it.

mod credentials;
mod guarded;
mod health;
mod in_use;
mod reload;
mod settings;
#[cfg(test)]
mod tests;

#[cfg(feature = "routes")]
pub use guarded::GuardedRoutes;
#[cfg(feature = "load-balancers")]
pub use guarded::{GuardedLoadBalancers, GuardedSession};
pub use health::Credentials;
pub use in_use::{Build, Cloud, CloudOptions};
pub use settings::SettingsCheck;

/// Follows the provider's files and credentials, from its first build on.
pub async fn maintain(cloud: &Cloud, first: Build) -> std::convert::Infallible {
    tokio::select! {
        biased;
        never = credentials::follow(cloud) => never,
        never = reload::follow_files(cloud, first) => never,
    }
}
