/// Why a Node is kept although its instance seems gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The node is Ready, or its kubelet renews its Lease.
    KubeletAlive,
    /// The kubelet ran on while the instance was absent, so the machine lives where we cannot see.
    AliveWhileAbsent,
    /// The credentials see no other instance either.
    NoWitness,
    /// The cloud shows nothing of the node's zone, and `--vanished-zone-grace` has not passed.
    ZoneVanished,
    /// Nothing shows whether the kubelet is silent.
    LeaseUnreadable,
    /// The Node never had a providerID, and `--unmatched-node-grace` is off.
    Unmatched,
    /// The Node has the annotation `ccm-rs/keep`.
    Exempt,
    /// `--node-deletion-delay` or `--unmatched-node-grace` has not passed.
    Delay,
}

impl Hold {
    pub const ALL: [Self; 8] = [
        Self::KubeletAlive,
        Self::AliveWhileAbsent,
        Self::NoWitness,
        Self::ZoneVanished,
        Self::LeaseUnreadable,
        Self::Unmatched,
        Self::Exempt,
        Self::Delay,
    ];

    /// The metric's label value, and the Event's cause.
    pub fn name(self) -> &'static str {
        match self {
            Self::KubeletAlive => "kubelet_alive",
            Self::AliveWhileAbsent => "alive_while_absent",
            Self::NoWitness => "no_witness",
            Self::ZoneVanished => "zone_vanished",
            Self::LeaseUnreadable => "lease_unreadable",
            Self::Unmatched => "unmatched",
            Self::Exempt => "exempt",
            Self::Delay => "delay",
        }
    }
}
