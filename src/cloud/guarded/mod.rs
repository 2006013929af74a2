//! Every call into a provider. A panic or a hang is one failed call, and a write holds a `FenceGuard`.

mod call;
#[cfg(feature = "load-balancers")]
mod load_balancers;
mod provider;
#[cfg(feature = "routes")]
mod routes;

pub use call::guard;
#[cfg(feature = "load-balancers")]
pub use load_balancers::{GuardedLoadBalancers, GuardedSession};
pub use provider::{GuardedProvider, check};
#[cfg(feature = "routes")]
pub use routes::GuardedRoutes;
