//! A load balancer with its ports and members, as text and as JSON.

use std::net::{IpAddr, SocketAddr};

use anstyle::Style;
use ccm_provider::load_balancer::Description;
use serde::Serialize;

use crate::{
    diagnosis::terminal::paragraph,
    text::{list, printable},
};

const MEMBERS_SHOWN: usize = 10;

/// A load balancer as `explain` shows it. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Serialize)]
pub struct LoadBalancer {
    id: String,
    provider: Option<String>,
    status: String,
    addresses: Vec<IpAddr>,
    listeners: Vec<Listener>,
}

#[derive(Serialize)]
struct Listener {
    protocol: String,
    port: u16,
    status: String,
    members: Vec<Member>,
}

#[derive(Serialize)]
struct Member {
    name: String,
    address: SocketAddr,
    status: String,
}

impl From<Description> for LoadBalancer {
    fn from(description: Description) -> Self {
        let mut listeners = Vec::new();
        for listener in &description.listeners {
            let members = listener.members.iter().map(|member| Member {
                name: printable(&member.name),
                address: member.address,
                status: printable(&member.status),
            });
            listeners.push(Listener {
                protocol: printable(&listener.protocol),
                port: listener.port,
                status: printable(&listener.status),
                members: members.collect(),
            });
        }
        Self {
            id: printable(&description.id),
            provider: description.provider.as_deref().map(printable),
            status: printable(&description.status),
            addresses: description.addresses,
            listeners,
        }
    }
}

impl LoadBalancer {
    pub fn lines(&self) -> Vec<String> {
        let bold = Style::new().bold();
        let mut lines = vec![format!("\n{bold}Load balancer{bold:#}"), format!("ID          {}", self.id)];
        if let Some(provider) = &self.provider {
            lines.push(format!("Provider    {provider}"));
        }
        lines.push(format!("Status      {}", self.status));
        lines.push(paragraph("Addresses   ", &list(&self.addresses), 12));
        if !self.listeners.is_empty() {
            lines.push(String::new());
            lines.extend(aligned(&self.rows()));
        }
        lines
    }

    fn rows(&self) -> Vec<[String; 5]> {
        let mut rows = vec![["PORT", "STATUS", "MEMBER", "ADDRESS", "HEALTH"].map(String::from)];
        for listener in &self.listeners {
            let mut members = Vec::new();
            for member in listener.members.iter().take(MEMBERS_SHOWN) {
                members.push([member.name.clone(), member.address.to_string(), member.status.clone()]);
            }
            match listener.members.len() {
                0 => members.push(["none".into(), String::new(), String::new()]),
                count if count > MEMBERS_SHOWN => {
                    members.push([
                        format!("and {} more", count - MEMBERS_SHOWN),
                        String::new(),
                        String::new(),
                    ]);
                }
                _ => {}
            }
            // Only the first row of a port names it.
            let mut port = format!("{} {}", listener.protocol, listener.port);
            let mut status = listener.status.clone();
            for [name, address, health] in members {
                rows.push([std::mem::take(&mut port), std::mem::take(&mut status), name, address, health]);
            }
        }
        rows
    }
}

fn aligned(rows: &[[String; 5]]) -> Vec<String> {
    let mut widths = [0; 5];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &[String; 5]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
