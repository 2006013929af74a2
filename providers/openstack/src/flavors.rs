//! Instance types. Servers are read at the base microversion, which every Nova has and which names
//! a flavor by ID, so the names are fetched once and kept.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ccm_provider::labels::is_valid_value;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    api::{Api, Request, Service},
    identity::label_value,
    server::{OneServer, Server},
};

const KEEP_NAME: Duration = Duration::from_secs(3600);
const KEEP_FAILURE: Duration = Duration::from_secs(60);

/// The flavors' names, by ID. Each is locked across its call, so that concurrent batches share it and other flavors
/// do not wait.
#[derive(Default)]
pub struct Flavors(Mutex<HashMap<String, Arc<tokio::sync::Mutex<CachedName>>>>);

#[derive(Default)]
struct CachedName {
    /// The name, or `None` if it could not be read.
    name: Option<String>,
    until: Option<Instant>,
}

pub struct FlavorNames(HashMap<String, String>);

#[derive(Deserialize)]
struct OneFlavor {
    flavor: Flavor,
}

#[derive(Deserialize)]
struct Flavor {
    name: String,
}

impl Flavors {
    pub async fn names(&self, api: &Api, servers: &[&Server]) -> FlavorNames {
        let examples: HashMap<_, _> =
            servers.iter().filter_map(|server| Some((server.flavor.id.clone()?, &server.id))).collect();
        let mut names = HashMap::new();
        for (flavor, server) in examples {
            let cached = self.0.lock().entry(flavor.clone()).or_default().clone();
            let mut cached = cached.lock().await;
            if cached.until.is_none_or(|until| until <= Instant::now()) {
                cached.name = fetch(api, &flavor, server).await;
                cached.until =
                    Some(Instant::now() + if cached.name.is_some() { KEEP_NAME } else { KEEP_FAILURE });
            }
            names.extend(cached.name.clone().map(|name| (flavor, name)));
        }
        FlavorNames(names)
    }
}

impl FlavorNames {
    /// The flavor's name if that is a legal label value, and otherwise its ID.
    pub fn instance_type(&self, server: &Server, is_initialized: bool) -> Option<String> {
        let id = server.flavor.id.as_ref();
        match server.flavor.original_name.as_ref().or_else(|| self.0.get(id?)) {
            Some(name) if !name.is_empty() && is_valid_value(name) => Some(name.clone()),
            // An unreadable name must not look like a resize.
            None if is_initialized => None,
            _ => label_value(id?),
        }
    }
}

/// Fetches a flavor's name. One that was retired or is private lives on inside its servers, from microversion 2.47.
async fn fetch(api: &Api, flavor: &str, server: &str) -> Option<String> {
    match api.get::<OneFlavor>(&Request::new("flavor_get", Service::Nova, &["flavors", flavor])).await {
        Ok(reply) => Some(reply.flavor.name),
        Err(failure) if failure.status.is_some_and(|status| status.is_client_error()) => {
            let request =
                Request::new("server_get", Service::Nova, &["servers", server]).at_microversion("2.47");
            api.get::<OneServer>(&request).await.ok()?.server.flavor.original_name
        }
        Err(_) => None,
    }
}
