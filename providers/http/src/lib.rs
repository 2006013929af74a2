//! Certificates and proxies, as Go's HTTP client treats them. The clouds' clients and the API
//! server's share these rules, so that what a Go controller accepts works in each.

mod identity;
mod proxy;
mod trust;

pub use identity::Identity;
pub use proxy::{Proxies, Proxy};
pub use trust::Trust;
