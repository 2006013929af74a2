//! What a provider's plan means for the Service itself, with no I/O.

use std::collections::BTreeMap;

use ccm_provider::load_balancer::{Finalizer, Ingress, Plan, Service};
use serde_json::{Value, json};

use super::{
    ServiceObject,
    object::{FINALIZER, OWN_FINALIZER},
};
use crate::text::list;

/// The writes to a Service. They come before any change to the cloud.
#[derive(Debug, Default, PartialEq)]
pub struct Edit {
    pub ingress: Option<Vec<Ingress>>,
    /// The annotations to set. `None` removes one.
    pub annotations: BTreeMap<String, Option<String>>,
    pub finalizer: FinalizerEdit,
}

/// What becomes of a Service's finalizer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FinalizerEdit {
    #[default]
    Leave,
    Add,
    Remove,
}

/// The writes that a plan calls for. `has_work` says whether something is pending, or a change is still to be
/// tried.
pub fn edit<W>(object: &ServiceObject, plan: &Plan<W>, has_work: bool) -> Edit {
    let service = &object.service;
    let mut edit = Edit {
        ingress: plan.ingress.clone(),
        annotations: plan.annotations.clone(),
        finalizer: FinalizerEdit::Leave,
    };
    // A new address is not given out before it works. One that is out already is kept right.
    if has_work && service.ingress.is_empty() {
        edit.ingress = None;
    }
    // A Service for which nothing is done gets no finalizer, so that its deletion never waits for us. One that is
    // being cleaned up gets it back, so that it cannot vanish halfway.
    let has_an_address =
        service.is_wanted && plan.ingress.as_ref().is_some_and(|entries| !entries.is_empty());
    let needs_finalizer = !plan.changes.is_empty() || has_an_address;
    let has_finalizer = service.finalizer != Finalizer::Absent;
    if !service.is_wanted && plan.is_settled() {
        edit.ingress = Some(Vec::new());
        if has_finalizer {
            edit.finalizer = FinalizerEdit::Remove;
        }
        edit.annotations.insert(OWN_FINALIZER.into(), None);
    } else if needs_finalizer && !has_finalizer && object.finalizers.is_some() {
        edit.finalizer = FinalizerEdit::Add;
        edit.annotations.insert(OWN_FINALIZER.into(), Some("true".into()));
    }
    edit.ingress.take_if(|entries| is_published(entries, &service.ingress));
    edit.annotations.retain(|key, value| service.annotations.get(key) != value.as_ref());
    edit
}

/// The writes to the Service and then those to the cloud, each as a phrase that starts with a verb.
pub fn describe<W>(object: &ServiceObject, plan: &Plan<W>) -> Vec<String> {
    let has_work = plan.pending.is_some() || !plan.changes.is_empty();
    [edit(object, plan, has_work).describe(), plan.summaries()].concat()
}

/// The writes to a Service that another controller serves. Its status is that controller's.
pub fn release(service: &Service) -> Edit {
    if service.finalizer == Finalizer::Absent {
        return Edit::default();
    }
    Edit { finalizer: FinalizerEdit::Remove, ..Edit::default() }
}

/// Whether the status shows these addresses. Before Kubernetes 1.30, the API server drops `ipMode`. From then on,
/// it never leaves it out.
fn is_published(wanted: &[Ingress], present: &[Ingress]) -> bool {
    let is_same = |(wanted, present): (&Ingress, &Ingress)| {
        (wanted.ip, &wanted.hostname) == (present.ip, &present.hostname)
            && present.ip_mode.is_none_or(|mode| Some(mode) == wanted.ip_mode)
    };
    wanted.len() == present.len() && wanted.iter().zip(present).all(is_same)
}

impl Edit {
    pub fn status_patch(&self, object: &ServiceObject) -> Option<Value> {
        let entries = self.ingress.as_ref()?;
        let entries = if entries.is_empty() { None } else { Some(entries) };
        Some(json!({"metadata": guard(object), "status": {"loadBalancer": {"ingress": entries}}}))
    }

    pub fn metadata_patch(&self, object: &ServiceObject) -> Option<Value> {
        if self.finalizer == FinalizerEdit::Leave && self.annotations.is_empty() {
            return None;
        }
        let mut metadata = guard(object);
        metadata.insert("annotations", json!(self.annotations));
        if self.finalizer != FinalizerEdit::Leave
            && let Some(mut finalizers) = object.finalizers.clone()
        {
            finalizers.retain(|finalizer| finalizer != FINALIZER);
            if self.finalizer == FinalizerEdit::Add {
                finalizers.push(FINALIZER.into());
            }
            metadata.insert("finalizers", json!(finalizers));
        }
        Some(json!({"metadata": metadata}))
    }

    /// The writes, each as a phrase that starts with a verb, as a plan's changes are.
    pub fn describe(&self) -> Vec<String> {
        let mut phrases: Vec<_> =
            self.ingress.iter().map(|entries| format!("set the address to {}", list(entries))).collect();
        for (key, value) in self.annotations.iter().filter(|(key, _)| *key != OWN_FINALIZER) {
            phrases.push(match value {
                Some(value) => format!("set the annotation {key} to {value}"),
                None => format!("remove the annotation {key}"),
            });
        }
        match self.finalizer {
            FinalizerEdit::Leave => {}
            FinalizerEdit::Add => phrases.push("add the finalizer".into()),
            FinalizerEdit::Remove => phrases.push("remove the finalizer".into()),
        }
        phrases
    }
}

/// The UID and version, with which a write that comes late changes no newer version and no other Service of the
/// same name.
fn guard(object: &ServiceObject) -> BTreeMap<&'static str, Value> {
    [("uid", json!(object.uid)), ("resourceVersion", json!(object.resource_version))].into()
}

#[cfg(test)]
mod tests {
    use ccm_provider::load_balancer::{Change, IpMode, Part};

    use super::*;

    fn describe(service: Value, prepare: impl FnOnce(&mut Plan<()>)) -> Option<String> {
        let mut object = json!({"metadata": {}, "spec": {"type": "LoadBalancer"}});
        json_patch::merge(&mut object, &service);
        let mut plan = Plan::default();
        prepare(&mut plan);
        let object: ServiceObject = serde_json::from_value(object).unwrap();
        let phrases = edit(&object, &plan, !plan.is_settled()).describe();
        object.shows_a_load_balancer().then(|| phrases.join("; "))
    }

    #[test]
    fn the_finalizer_comes_before_the_first_change_and_goes_after_the_last() {
        let creates = |plan: &mut Plan<()>| plan.changes.push(Change::new(Part::Ports.id("a"), "create", ()));
        assert_eq!(describe(json!({}), creates).unwrap(), "add the finalizer");
        assert_eq!(describe(json!({}), |_| {}).unwrap(), "");

        let status = json!({"loadBalancer": {"ingress": [{"hostname": "a"}]}});
        let retyped =
            json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {"type": "NodePort"}, "status": status});
        assert_eq!(describe(retyped.clone(), creates).unwrap(), "");
        assert_eq!(describe(retyped.clone(), |plan| plan.pending = Some("busy".into())).unwrap(), "");
        assert_eq!(describe(retyped.clone(), |plan| plan.failures.push("unread".into())).unwrap(), "");
        assert_eq!(describe(retyped, |_| {}).unwrap(), "set the address to none; remove the finalizer");
    }

    #[test]
    fn a_service_with_a_class_is_left_alone_unless_the_finalizer_is_known_to_be_ours() {
        let mut service = json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {"loadBalancerClass": "x/y"},
            "status": {"loadBalancer": {"ingress": [{"hostname": "a"}]}}});
        assert_eq!(describe(service.clone(), |_| {}), None);
        service["metadata"]["annotations"] = json!({OWN_FINALIZER: "true"});
        assert_eq!(describe(service, |_| {}).unwrap(), "remove the finalizer");
    }

    #[test]
    fn an_ip_mode_that_the_api_server_drops_is_not_written_again() {
        let proxied = |plan: &mut Plan<()>| {
            plan.ingress = Some(vec![Ingress::ip([192, 0, 2, 1].into(), IpMode::Proxy)])
        };
        let with_mode = |mode: Option<&str>| {
            let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ipMode": mode}]}});
            describe(json!({"metadata": {"finalizers": [FINALIZER]}, "status": status}), proxied).unwrap()
        };
        assert_eq!(
            [None, Some("Proxy"), Some("VIP")].map(with_mode),
            ["", "", "set the address to 192.0.2.1 (Proxy)"]
        );
    }
}
