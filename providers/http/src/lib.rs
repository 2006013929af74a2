//! What the clouds' clients and the API server's share. Certificates and proxies are treated as Go's
//! HTTP client treats them, so that what a Go controller accepts works in each. Replies are bounded.

mod body;
mod identity;
mod proxy;
mod trust;

pub use body::{BodyError, BodyReader, LARGEST_BODY};
pub use identity::Identity;
pub use proxy::{Proxies, Proxy};
pub use trust::Trust;
