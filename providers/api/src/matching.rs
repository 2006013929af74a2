//! Ties a node that has no providerID to its instance. A providerID can never be changed, so
//! these rules refuse wherever they would have to guess.

use std::{collections::HashMap, net::IpAddr};

use crate::{Answer, Evidence, Query};

/// The most instances that a message names, so that it fits into an Event.
const MOST_LISTED: usize = 10;

/// An instance that a node might be. Offer only live ones from the cluster's own scope (its tag,
/// network or project), since names and private IPs repeat elsewhere.
pub trait Candidate {
    /// The cloud's ID for the instance. A system UUID that equals it is a match.
    fn id(&self) -> &str;
    /// The name from which the machine gets its host name.
    fn name(&self) -> &str;
    /// The instance's IPs, where they are known.
    fn ips(&self) -> Vec<IpAddr>;
    /// Whether the instance is stopped or suspended, so that no kubelet runs on it.
    fn is_off(&self) -> bool {
        false
    }
}

/// Candidates, indexed so that a batch is matched in linear time.
#[derive(Debug)]
pub struct Matcher<'a, C> {
    by_id: HashMap<String, &'a C>,
    by_host_name: HashMap<String, Vec<&'a C>>,
}

impl<'a, C: Candidate> Matcher<'a, C> {
    /// Indexes the candidates. One that is offered twice counts once.
    pub fn new(candidates: impl IntoIterator<Item = &'a C>) -> Self {
        let by_id: HashMap<_, _> = candidates.into_iter().map(|c| (c.id().to_ascii_lowercase(), c)).collect();
        let mut by_host_name = HashMap::<_, Vec<_>>::new();
        for &candidate in by_id.values() {
            for form in host_names(candidate.name()) {
                by_host_name.entry(form).or_default().push(candidate);
            }
        }
        Self { by_id, by_host_name }
    }

    /// The one candidate that fits, or else the [`Answer::Absent`] or [`Answer::Ambiguous`] to give.
    pub fn find(&self, query: &Query) -> Result<(&'a C, Evidence), Answer> {
        let uuid = query.system_uuid.as_ref().map(|uuid| uuid.to_ascii_lowercase());
        if let Some(&candidate) = uuid.and_then(|uuid| self.by_id.get(&uuid)) {
            return Ok((candidate, Evidence::SystemUuid));
        }

        let node_ips = query.node_ips();
        let mut fitting = Vec::new();
        let mut rejected = Vec::new();
        for candidate in self.with_similar_name(&query.node_name) {
            match objection(candidate, query) {
                Some(objection) => rejected.push((candidate, objection)),
                None => fitting.push(candidate),
            }
        }
        let has_node_ip = |candidate: &&C| candidate.ips().iter().any(|ip| node_ips.contains(ip));
        if fitting.iter().any(has_node_ip) {
            fitting.retain(has_node_ip);
        }
        let mut evidence = Evidence::AlteredName;
        if fitting.iter().any(|candidate| candidate.name() == query.node_name) {
            fitting.retain(|candidate| candidate.name() == query.node_name);
            evidence = Evidence::Name;
        }

        match fitting.as_slice() {
            [] => Err(no_match(query, &rejected)),
            &[only] => Ok((only, evidence)),
            _ => Err(Answer::Ambiguous(format!(
                "{} instances fit the name {:?}, and the node's IP does not single one out: {}",
                fitting.len(),
                query.node_name,
                list(fitting.iter().map(|candidate| candidate.id())),
            ))),
        }
    }

    fn with_similar_name(&self, node_name: &str) -> Vec<&'a C> {
        let forms = host_names(node_name);
        let mut similar: Vec<&C> =
            forms.iter().filter_map(|form| self.by_host_name.get(form)).flatten().copied().collect();
        similar.sort_by_key(|candidate| candidate.id());
        similar.dedup_by_key(|candidate| candidate.id());
        similar
    }
}

/// The evidence that a candidate is not the node's machine, whatever its name.
fn objection(candidate: &impl Candidate, query: &Query) -> Option<String> {
    let node_ips = query.node_ips();
    let ips = candidate.ips();
    if !node_ips.is_empty() && !ips.is_empty() && !ips.iter().any(|ip| node_ips.contains(ip)) {
        let whose = if query.requested_ips.is_empty() { "the node's IP" } else { "the kubelet's --node-ip" };
        let node_ips = list(node_ips);
        let ips = list(ips);
        return Some(format!(
            "since {whose} {node_ips} is not among the IPs that the cloud gives it ({ips})"
        ));
    }
    if query.kubelet_reports && candidate.is_off() {
        return Some("which is off while the kubelet reports".into());
    }
    None
}

fn no_match<C: Candidate>(query: &Query, rejected: &[(&C, String)]) -> Answer {
    // It may be the node's machine after all, with a wrong --node-ip, and an absence could get the Node deleted.
    let running_namesake =
        rejected.iter().find(|(candidate, _)| candidate.name() == query.node_name && !candidate.is_off());
    if let Some((candidate, objection)) = running_namesake {
        return Answer::Ambiguous(format!("{} has the name but is rejected, {objection}", candidate.id()));
    }
    let uuid = query.system_uuid.as_ref().map(|uuid| format!("system UUID {uuid}, ")).unwrap_or_default();
    let mut tried = format!("{uuid}the name {:?}, and that name in another case or domain", query.node_name);
    for (candidate, objection) in rejected.iter().take(MOST_LISTED) {
        tried.push_str(&format!("; rejected {}, {objection}", candidate.id()));
    }
    Answer::Absent(tried)
}

/// A name without its DNS domain. A part that begins with a digit is a version, as in
/// `web-v1.31.2`, and stays.
pub fn without_domain(name: &str) -> &str {
    let mut stem = name.trim_end_matches('.');
    while let Some((rest, last)) = stem.rsplit_once('.')
        && last.starts_with(|c: char| c.is_ascii_alphabetic())
    {
        stem = rest;
    }
    stem
}

/// The host names that DHCP and cloud-init make of a name: with its domain cut off, and folded in.
fn host_names(name: &str) -> Vec<String> {
    let fold = |name: &str| {
        let folded: String = name
            .chars()
            .map(|c| if " _.".contains(c) { '-' } else { c.to_ascii_lowercase() })
            .filter(|&c| c.is_ascii_alphanumeric() || c == '-')
            .collect();
        folded.trim_matches('-').to_owned()
    };
    let mut forms = vec![fold(without_domain(name)), fold(name)];
    forms.dedup();
    forms.retain(|form| !form.is_empty());
    forms
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().take(MOST_LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Machine(&'static str, &'static str, &'static str);

    impl Candidate for Machine {
        fn id(&self) -> &str {
            self.0
        }
        fn name(&self) -> &str {
            self.1
        }
        fn ips(&self) -> Vec<IpAddr> {
            self.2.parse().into_iter().collect()
        }
        fn is_off(&self) -> bool {
            self.0.starts_with("off")
        }
    }

    fn find(
        machines: &[Machine],
        name: &str,
        ip: &str,
        uuid: Option<&str>,
    ) -> Result<(String, Evidence), Answer> {
        let mut query = Query::new(name);
        query.requested_ips = ip.parse().into_iter().collect();
        query.system_uuid = uuid.map(Into::into);
        Matcher::new(machines).find(&query).map(|(machine, evidence)| (machine.0.into(), evidence))
    }

    #[test]
    fn names_match_as_dhcp_and_cloud_init_alter_them() {
        for (instance, node, matches) in [
            ("Web-v1.31.2", "web-v1-31-2", true),
            ("Web-v1.31.2", "web-v1-31-2.novalocal", true),
            ("web-v1.31.2", "web-v1.31.2.novalocal", true),
            ("my_web.one", "my-web-one.novalocal", true),
            ("ip-10-0-1-7.ec2.internal", "ip-10-0-1-7", true),
            ("ip-10-0-1-7.ec2.internal", "ip-10-0-1-7.corp.example", true),
            ("pool-10", "pool-1", false),
            ("pool-1", "pool-10", false),
            ("web-v1.31.2", "web-v1.31.3", false),
            ("web-v1.31.2-abcde", "web-v1.31.2-fghij", false),
        ] {
            let found = find(&[Machine("a", instance, "")], node, "", None).ok();
            assert_eq!(found, matches.then(|| ("a".into(), Evidence::AlteredName)), "{instance} / {node}");
        }
    }

    #[test]
    fn stronger_evidence_wins() {
        let machines = [Machine("ab", "other", ""), Machine("b", "web", ""), Machine("c", "WEB", "")];
        assert_eq!(find(&machines, "web", "", Some("AB")), Ok(("ab".into(), Evidence::SystemUuid)));
        assert_eq!(find(&machines, "web", "", Some("unknown")), Ok(("b".into(), Evidence::Name)));
    }

    #[test]
    fn the_ip_chooses_between_equal_names_and_nothing_else_does() {
        let machines = [Machine("a", "web", "10.0.0.1"), Machine("b", "web", "10.0.0.2")];
        assert_eq!(find(&machines, "web", "10.0.0.2", None), Ok(("b".into(), Evidence::Name)));
        let undecided = find(&machines, "web", "", None);
        assert!(matches!(undecided, Err(Answer::Ambiguous(why)) if why.ends_with("a, b")));
        let contradicted = find(&machines, "web", "10.0.0.3", None);
        assert!(
            matches!(contradicted, Err(Answer::Ambiguous(why)) if why.starts_with("a has the name but is rejected"))
        );
    }

    #[test]
    fn a_running_namesake_prevents_an_absence_however_many_others_are_rejected() {
        let stopped = ["off0", "off1", "off2", "off3", "off4", "off5", "off6", "off7", "off8", "off9"];
        let machines: Vec<_> =
            stopped.into_iter().chain(["on"]).map(|id| Machine(id, "web", "10.0.0.1")).collect();
        let answer = find(&machines, "web", "10.0.0.2", None);
        assert!(matches!(&answer, Err(Answer::Ambiguous(why)) if why.starts_with("on has")), "{answer:?}");
    }

    #[test]
    fn evidence_against_a_name_counts_as_much_as_evidence_for_it() {
        let old = || Machine("off", "web", "10.0.0.7");
        let lookalike = || Machine("on", "web", "10.0.0.7");
        for (machines, node_ip, kubelet_reports, expected) in [
            (vec![old()], "10.0.0.8", false, "rejected off, since the node's IP 10.0.0.8 is not among"),
            (vec![old()], "", true, "rejected off, which is off"),
            (vec![old()], "10.0.0.7", true, "rejected off, which is off"),
            (vec![old()], "10.0.0.7", false, "matched off"),
            (vec![old(), Machine("new", "web", "10.0.0.8")], "", true, "matched new"),
            (vec![lookalike()], "10.0.0.8", true, "on has the name but is rejected"),
            (vec![lookalike(), Machine("new", "Web", "10.0.0.8")], "10.0.0.8", true, "matched new"),
            (
                vec![Machine("building", "web", ""), Machine("b", "Web", "10.0.0.8")],
                "10.0.0.8",
                true,
                "matched b",
            ),
            (vec![Machine("a", "Web", "10.0.0.7")], "10.0.0.8", true, "rejected a, since"),
        ] {
            let mut query = Query::new("web");
            query.addresses.push(crate::Address::new(crate::AddressKind::InternalIP, node_ip));
            query.kubelet_reports = kubelet_reports;
            let outcome = match Matcher::new(&machines).find(&query) {
                Ok((machine, _)) => format!("matched {}.", machine.0),
                Err(answer) => answer.to_string(),
            };
            assert!(outcome.contains(expected), "{expected}: {outcome}");
        }
    }
}
