//! What stays wrong until somebody corrects it: users' annotations, and what the cloud rejects.

use serde_json::{Value, json};

use super::{PREFIX, Scene, annotate, name_of};

/// No controller knows this annotation, but its author plainly wants no public address.
pub const MEANT_PRIVATE: &str = "loadbalancer.openstack.org/internal";

/// Typing errors, bad values, and a good value that [`Scene::reject_for_good`] has the cloud reject.
const ANNOTATIONS: [(&str, &str); 14] = [
    ("health-monitor-max-retry", "3"),
    ("floating-ip", "203.0.113.9"),
    ("tls-container-ref", "a-certificate"),
    ("health-monitor-delay", "5s"),
    ("health-monitor-max-retries", "11"),
    ("enable-health-monitor", "yes"),
    ("connection-limit", "-5"),
    ("lb-method", "SOURCE_IP_PORT"),
    ("hostname", "Web.Example.com"),
    ("class", "none"),
    ("floating-subnet", "~("),
    ("member-subnet-id", "00000000-0000-4000-8000-00000000dead"),
    ("default-tls-container-ref", "containers/00000000-0000-4000-8000-00000000dead"),
    ("timeout-member-data", "777"),
];

pub fn make(service: &mut Value, random: &mut fastrand::Rng) {
    let (name, value) = random.choice(ANNOTATIONS).unwrap();
    annotate(service, name, value);
}

impl Scene {
    /// `port` is one that some Service may have.
    pub fn reject_for_good(&self, port: u16, random: &mut fastrand::Rng) {
        let text = match random.u8(..6) {
            0 => r#""timeout_member_data":777"#.into(),
            1 => r#""healthmonitor":"#.into(),
            2 => r#""protocol":"PROXY""#.into(),
            3 => format!(r#""protocol_port":{port},"#),
            4 => r#""10.0.0.6""#.into(),
            _ => return self.give_a_stateless_group("port-10.0.0.5"),
        };
        self.cloud.with(|cloud| cloud.project.octavia.rejected.push(text));
    }

    pub fn give_a_stateless_group(&self, port: &str) {
        self.cloud.with(|cloud| {
            let ports = &mut cloud.project.neutron.ports;
            let fields = ports.entry(port.into()).or_insert(json!({}));
            fields["security_groups"] = json!(["default"]);
            fields["has_stateless_group"] = true.into();
        });
    }

    pub fn correct_mistakes(&self) {
        self.cloud.with(|cloud| {
            cloud.project.octavia.rejected.clear();
            for port in cloud.project.neutron.ports.values_mut() {
                port["has_stateless_group"] = false.into();
            }
        });
        let is_mistake = |key: &str| {
            key == MEANT_PRIVATE || ANNOTATIONS.iter().any(|(name, _)| key == format!("{PREFIX}{name}"))
        };
        for service in self.services() {
            self.edit(name_of(&service), |service| {
                if let Some(Value::Object(annotations)) = service.pointer_mut("/metadata/annotations") {
                    annotations.retain(|key, _| !is_mistake(key));
                }
            });
        }
    }
}
