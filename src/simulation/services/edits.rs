//! What users do to a Service that works: they replace it, strip it, and reserve or move its address.

use serde_json::{Value, json};

use super::{
    INTERNAL, Scene, annotate, annotation,
    history::History,
    is_guest, is_internal, is_wanted, name_of,
    promises::{FOREIGN, RESERVED},
};
use crate::simulation::seconds;

impl Scene {
    /// Whether the Service has something in the cloud, and no finalizer.
    pub fn could_be_orphaned(&self, service: &Value) -> bool {
        let name = format!("{} ", name_of(service));
        let has_leftovers = self.leftovers().iter().any(|text| text.starts_with(&name));
        let has_something = has_leftovers || self.balancer_of(service).is_some();
        let was_stripped = is_wanted(service) && super::label(service, "stripped") == "true";
        (has_something || was_stripped) && service["metadata"]["finalizers"][0].is_null()
    }

    /// Gives a leader the time to act on all that it has been asked.
    async fn calm_down(&self) {
        self.cloud.heal();
        self.cloud.with(|cloud| cloud.writes_until_kill = None);
        while self.replicas.lock().unwrap().len() < 2 {
            self.start_replica().await;
        }
        self.run_for(seconds(100)).await;
    }

    /// The floating IP that is in front of the Service's load balancer.
    fn floating_ip_of(&self, service: &Value) -> Option<Value> {
        let balancer = self.balancer_of(service)?;
        self.floating_ips().into_iter().find(|ip| ip["port_id"] == balancer.fields["vip_port_id"])
    }
}

/// As `kubectl replace` does, this drops all that the user's own file lacks.
pub fn replace_whole(service: &mut Value) {
    service["metadata"]["finalizers"] = json!([]);
    service["metadata"]["labels"]["stripped"] = "true".into();
    let names_its_host = is_guest(service);
    if let Some(Value::Object(annotations)) = service.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| {
            let is_written =
                key.ends_with("load-balancer-address") || (key.ends_with("-id") && !names_its_host);
            key == super::SHARE_WITH || !(is_written || key.starts_with("ccm-rs/"))
        });
    }
}

impl History {
    pub async fn edit_as_users_do(&mut self) {
        let service = self.some_service();
        let name = name_of(&service);
        if !is_wanted(&service) || self.scene.address(name).is_none() {
            return;
        }
        match self.random.u8(..9) {
            0 => self.scene.edit(name, |service| {
                replace_whole(service);
                service["spec"]["type"] = "NodePort".into();
                service["status"] = json!({});
            }),
            1 => self.scene.edit(name, replace_whole),
            2 => self.scene.edit(name, |service| {
                if let Some(Value::Object(annotations)) = service.pointer_mut("/metadata/annotations") {
                    annotations.retain(|key, _| key == INTERNAL);
                }
            }),
            3 => self.add_a_listener_by_hand(&service),
            _ if is_guest(&service) || self.is_all_internal => {}
            4 => self.make_public(name).await,
            _ if is_internal(&service) => {}
            5 | 6 => self.reserve_the_address(name).await,
            _ => self.move_the_address(name).await,
        }
    }

    fn add_a_listener_by_hand(&mut self, service: &Value) {
        let Some(host) = self.scene.balancer_of(service) else { return };
        let listener =
            json!({"name": "mine", "protocol": "TCP", "protocol_port": self.new_port(), FOREIGN: true});
        self.scene.cloud.with(|cloud| {
            let mut balancers = cloud.project.octavia.balancers.iter_mut();
            balancers.find(|balancer| balancer.id() == host.id()).unwrap().add_listener(listener).unwrap();
        });
    }

    async fn make_public(&self, name: &str) {
        self.scene.calm_down().await;
        self.scene.edit(name, |service| {
            service["metadata"]["labels"]["private"] = Value::Null;
            service["metadata"]["annotations"][INTERNAL] = "false".into();
        });
    }

    /// The user names the address or keeps it, and may later drop that with the rest of the file.
    async fn reserve_the_address(&mut self, name: &str) {
        self.scene.calm_down().await;
        let Some(ip) = self.scene.service(name).and_then(|service| self.scene.floating_ip_of(&service))
        else {
            return;
        };
        let is_named = self.random.bool();
        self.scene.edit(name, |service| {
            service["metadata"]["labels"]["address"] = ip["floating_ip_address"].clone();
            service["spec"]["loadBalancerIP"] = "".into();
            if is_named {
                service["spec"]["loadBalancerIP"] = ip["floating_ip_address"].clone();
            } else {
                annotate(service, "keep-floatingip", "true");
            }
        });
        self.scene.calm_down().await;
        self.scene.cloud.with(|cloud| {
            let mut ips = cloud.project.neutron.floating_ips.iter_mut();
            ips.find(|other| other["id"] == ip["id"]).unwrap()[RESERVED] = true.into();
        });
    }

    /// The router cannot reach every other one.
    async fn move_the_address(&mut self, name: &str) {
        self.scene.calm_down().await;
        let Some(service) = self.scene.service(name) else { return };
        let Some(old) = self.scene.floating_ip_of(&service) else { return };
        let is_reachable = self.random.bool();
        let mut fields = json!({FOREIGN: true});
        if !is_reachable {
            fields["floating_network_id"] = "elsewhere".into();
        }
        let new = self.scene.cloud.with(|cloud| cloud.project.neutron.add_floating_ip(&fields));
        let is_settled = *annotation(&service, "load-balancer-address") == old["floating_ip_address"];
        self.scene.edit(name, |service| {
            service["spec"]["loadBalancerIP"] = new["floating_ip_address"].clone();
            let stays = !is_reachable && is_settled;
            service["metadata"]["labels"]["address"] =
                if stays { old["floating_ip_address"].clone() } else { Value::Null };
        });
    }
}
