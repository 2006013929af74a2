//! The writes to floating IPs. Neutron moves one from port to port without a word, so each is guarded by a revision.

use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{
    change::{Attachment, FloatingIpAction},
    lookups::RefusedAddress,
    objects::FloatingIp,
    reading::Reading,
    requests::{Kind, find},
    writer::{WriteError, Writer},
};
use crate::api::{Failure, Request};

/// How often an update is tried. A floating IP's status changes a moment after its port, and that raises its
/// revision too.
const TRIES: usize = 3;

impl Writer<'_> {
    pub async fn write_floating_ip(&mut self, action: FloatingIpAction) -> Result<(), WriteError> {
        self.lookups.requested_ip = Reading::Due;
        // The floating IPs stay due unless the write succeeds and its outcome is known.
        let mut known = std::mem::take(&mut self.observation.floating_ips);
        let Some(ips) = known.get_mut() else { return Err(WriteError::Outdated) };
        match action {
            FloatingIpAction::Create(requests) => {
                ips.attached = Some(self.create_floating_ip(&requests).await?)
            }
            FloatingIpAction::Attach(attachment) => return self.attach(*attachment).await,
            FloatingIpAction::Update { ip, fields } => {
                return self.update(&ip.id, ip.port_id.as_deref(), &fields).await;
            }
            FloatingIpAction::Delete(FloatingIp { id, revision_number, .. }) => {
                self.send_guarded(&Kind::FloatingIp.delete(&id).at_revision(revision_number)).await?;
                ips.attached.take_if(|ip| ip.id == id);
                ips.detached.retain(|ip| ip.id != id);
            }
        }
        self.observation.floating_ips = known;
        Ok(())
    }

    async fn create_floating_ip(&self, requests: &[Request]) -> Result<FloatingIp, WriteError> {
        let mut outcome = Err(WriteError::Outdated);
        for request in requests {
            outcome = self.create(request).await;
            // Neutron has several errors for a subnet that is full.
            let may_be_full = matches!(
                outcome,
                Err(WriteError::Failed(Failure {
                    status: Some(StatusCode::CONFLICT | StatusCode::BAD_REQUEST),
                    ..
                }))
            );
            if !may_be_full {
                break;
            }
        }
        match outcome {
            // Neutron's word for a network that is unknown, or that the VIP's router does not lead to.
            Err(WriteError::Failed(failure)) if failure.is_item_not_found => Err(failure
                .with_advice("Set floating-network-id to the external network of the VIP's router")
                .into()),
            outcome => outcome,
        }
    }

    async fn attach(&mut self, attachment: Attachment) -> Result<(), WriteError> {
        let Attachment { ip, port, description, instead_of } = attachment;
        let mut fields = serde_json::Map::new();
        fields.insert("port_id".into(), json!(port));
        fields.extend(description.map(|text| ("description".into(), text.into())));
        let Some(old) = instead_of else { return self.update(&ip.id, None, &fields.into()).await };

        if old.port_id.is_some() {
            // The old address does not come off for one that has been taken since it was read.
            self.read_if_on(&ip.id, None).await?;
            self.update(&old.id, Some(&port), &json!({"port_id": null})).await?;
        }
        let Err(error) = self.update(&ip.id, None, &fields.into()).await else { return Ok(()) };
        let refusal = error.failure().filter(|failure| failure.is_rejection() || failure.is_item_not_found);
        if let Some(failure) = refusal {
            self.lookups.refused_address =
                Some(RefusedAddress { address: ip.floating_ip_address, cause: failure.to_string() });
        }
        let is_refused = refusal.is_some();
        self.update(&old.id, None, &json!({"port_id": port})).await?;
        Err(if is_refused { WriteError::Outdated } else { error })
    }

    /// Writes these fields, unless the floating IP is no longer on this port, or with `None` on none.
    async fn update(&self, id: &str, port: Option<&str>, fields: &Value) -> Result<(), WriteError> {
        let _lock = self.octavia.write_locks.lock(id).await;
        for _ in 0..TRIES {
            let revision = self.read_if_on(id, port).await?.revision_number;
            let request = Kind::FloatingIp.update(id, &json!({"floatingip": fields})).at_revision(revision);
            match self.send_guarded(&request).await {
                Err(WriteError::Outdated) => {}
                outcome => return outcome,
            }
        }
        Err(WriteError::Outdated)
    }

    async fn read_if_on(&self, id: &str, port: Option<&str>) -> Result<FloatingIp, WriteError> {
        match find::<FloatingIp>(&self.octavia.api, Kind::FloatingIp, id).await? {
            Some(ip) if ip.port_id.as_deref() == port => Ok(ip),
            _ => Err(WriteError::Outdated),
        }
    }

    async fn send_guarded(&self, request: &Request) -> Result<(), WriteError> {
        match self.send(request).await {
            Err(failure) if failure.status == Some(StatusCode::PRECONDITION_FAILED) => {
                Err(WriteError::Outdated)
            }
            outcome => Ok(outcome?),
        }
    }
}
