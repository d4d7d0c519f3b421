//! The certificates that each node needs: their names, authorities and hosts.

use selvedge_model::fleet::{Fleet, HubPod};
use selvedge_model::kinds::Agent;

/// Where a router's container finds each profile's files.
pub const CERTIFICATE_DIRECTORY: &str = "/etc/skupper-router-certs";
pub const AUTHORITY_MONTHS: u32 = 60;

const LOCAL_HOSTS: [&str; 6] = [
    "localhost",
    "127.0.0.1",
    "host.docker.internal",
    "host.containers.internal",
    "iofog",
    "service.local",
];
const BRIDGE_HOST: &str = "router.default.svc.bridge.local";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Authority {
    /// Signs for links between routers.
    Site,
    /// Signs for AMQPS on a node.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profile {
    /// Carries the node's identity; its key is the one that the policy lists.
    SiteServer,
    LocalServer,
    LocalAgent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateWanted {
    /// Also the name of its secret, volume mount and SSL profile.
    pub name: String,
    pub profile: Profile,
    pub authority: Authority,
    pub hosts: Vec<String>,
}

pub fn certificates(fleet: &Fleet, agent: &Agent) -> Vec<CertificateWanted> {
    let wanted = |profile: Profile| {
        let (authority, hosts) = match profile {
            Profile::SiteServer => (Authority::Site, site_hosts(fleet, agent)),
            Profile::LocalServer | Profile::LocalAgent => {
                (Authority::Local, local_hosts(fleet, agent))
            }
        };
        CertificateWanted { name: profile.name_for(agent), profile, authority, hosts }
    };
    Profile::all_of(agent).map(wanted).collect()
}

impl Authority {
    pub const ALL: [Authority; 2] = [Authority::Site, Authority::Local];

    pub fn name(self) -> &'static str {
        match self {
            Authority::Site => "router-site-ca",
            Authority::Local => "default-router-local-ca",
        }
    }
}

impl Profile {
    /// A node without a router still authenticates to the one that it uses.
    pub fn all_of(agent: &Agent) -> impl Iterator<Item = Profile> + use<> {
        let servers = agent.role().map(|_| [Profile::SiteServer, Profile::LocalServer]);
        servers.into_iter().flatten().chain([Profile::LocalAgent])
    }

    pub fn name_for(self, agent: &Agent) -> String {
        let prefix = match self {
            Profile::SiteServer => "router-site-server",
            Profile::LocalServer => "router-local-server",
            Profile::LocalAgent => "router-local-agent",
        };
        // ioFog's names for the Secrets of a cluster's router.
        let is_bare = agent.hub_pod() == Some(HubPod::First) && self != Profile::LocalAgent;
        if is_bare { prefix.into() } else { format!("{prefix}-{}", agent.name) }
    }
}

fn site_hosts(fleet: &Fleet, agent: &Agent) -> Vec<String> {
    let mut hosts = vec![agent.dialled_host().into()];
    if let Some(hub) = agent.hub_pod() {
        let cluster = fleet.environment();
        hosts.extend([cluster.hub_in_cluster(hub), cluster.in_cluster(hub.service())]);
    }
    hosts.dedup();
    hosts
}

fn local_hosts(fleet: &Fleet, agent: &Agent) -> Vec<String> {
    let hub = agent.hub_pod().or(fleet.is_default_router(&agent.uuid).then_some(HubPod::First));
    let in_cluster = hub.map(|hub| fleet.environment().hub_in_cluster(hub));
    let mut hosts: Vec<String> = LOCAL_HOSTS.map(String::from).into();
    for host in [agent.host.clone(), Some(BRIDGE_HOST.into()), in_cluster].into_iter().flatten() {
        if !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    hosts
}
