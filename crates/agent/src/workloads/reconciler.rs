//! One look at the engine, and the steps that follow from it. Each workload's step is a task of
//! its own, so a slow pull or stop holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use selvedge_model::workload::{Registry, VolumeSource, Workload, WorkloadStatus};
use tokio::task::{AbortHandle, JoinSet};
use tracing::{info, warn};

use super::container::{Container, Surroundings, describe};
use super::decide::{Attempts, Found, Goal, Step};
use super::disk::{Disk, Site};
use super::engine::{Engine, EngineNetwork};
use super::releases::Releases;
use super::subnet::{self, Addresses, Peers};
use super::{Bridge, Desired, Network, firewall, names, storage};

/// Puts right what no event tells of, such as a firewall that was flushed.
const RESYNC: Duration = Duration::from_secs(30);
const PROGRESS: Duration = Duration::from_secs(1);

pub struct Reconciler {
    engine: Engine,
    disk: Disk,
    site: Site,
    slots: BTreeMap<String, Slot>,
    steps: JoinSet<Result<(), String>>,
    /// The rules that were last given to `nft`, when, and how that went.
    rules: Option<(String, Instant, Result<(), String>)>,
    peers: Option<(Peers, Addresses)>,
    /// The workloads whose volumes were kept when the others' were last removed.
    kept: Option<BTreeSet<String>>,
}

pub struct Report {
    pub statuses: Vec<WorkloadStatus>,
    pub network: Network,
    pub problem: Option<String>,
    pub next_look: Instant,
}

#[derive(Default)]
struct Slot {
    /// `APPLICATION/NAME`, for the log.
    label: String,
    registry: Registry,
    attempts: Attempts,
    /// What the disk has of them.
    stored: Option<Releases>,
    job: Option<Job>,
}

struct Job {
    step: Step,
    task: AbortHandle,
    percentage: Arc<AtomicU8>,
    /// It was begun for an earlier goal, so its outcome says nothing about this one.
    obsolete: bool,
}

impl Reconciler {
    pub fn new(engine: Engine, disk: Disk, site: Site) -> Self {
        Self {
            engine,
            disk,
            site,
            slots: BTreeMap::new(),
            steps: JoinSet::new(),
            rules: None,
            peers: None,
            kept: None,
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub async fn pass(&mut self, desired: &Desired) -> Result<Report, String> {
        let (EngineNetwork { id: network_id, gateway, .. }, refusal) =
            self.network(desired).await?;
        let (found, node) = (self.engine.containers().await?, &self.site.node);
        self.disk.change_adopted(node, |it| {
            found.values().flatten().for_each(|one| it.note(node, one))
        })?;
        let running = found.values().flatten().filter(|container| container.running);
        let addresses: BTreeMap<_, _> =
            running.filter_map(|c| Some((c.workload.clone(), c.address?))).collect();
        let router = desired.plan.router.as_ref();
        let router_address = router.and_then(|router| addresses.get(&router.id)).copied();
        let router_address = desired.has_router.then(|| router_address.unwrap_or(gateway));
        let mut problem = self.load_rules(desired, router_address).await.err();
        let services = if problem.is_none() { &desired.plan.services[..] } else { &[] };
        problem = problem.or(refusal);

        let wanted: BTreeMap<&String, &Workload> =
            router.into_iter().chain(&desired.plan.workloads).map(|w| (&w.id, w)).collect();
        let ids: BTreeSet<String> =
            found.keys().chain(self.slots.keys()).chain(wanted.keys().copied()).cloned().collect();
        let (site, disk, now) = (self.site.clone(), self.disk.clone(), Instant::now());
        let mut statuses = Vec::new();
        for id in &ids {
            let is_router = router.is_some_and(|router| router.id == *id);
            let around = Surroundings {
                node: &site.node,
                node_name: &desired.node_name,
                disk: &disk,
                disk_id: &site.id,
                network_id: &network_id,
                gateway,
                publish_on: desired.bind.as_slice(),
            };
            let prepare = |workload: &Workload| {
                let container = describe(workload, &around)?;
                let hosts = names::hosts_file(workload, gateway, router_address, services);
                // The router's volumes are written as its plan arrives, and this one may be older.
                let volumes = if is_router { Ok(()) } else { disk.write_volumes(workload) };
                let written = volumes.and_then(|()| disk.write_hosts(id, &hosts));
                written.map(|()| container).map_err(|e| format!("cannot write its files: {e}"))
            };
            let workload = wanted.get(id).map(|workload| (*workload, prepare(workload)));
            let found = found.get(id).map_or(&[][..], Vec::as_slice);
            self.slots.entry(id.clone()).or_insert_with(|| {
                // The agent stands in for a router that fails, and an old one may not fit the plan.
                let stored = (!is_router).then(|| disk.releases(id));
                Slot { attempts: Attempts::new(stored.clone()), stored, ..Slot::default() }
            });
            statuses.extend(self.tend(id, workload, found, now));
        }
        if let Err(error) = disk.prune_workloads(self.slots.keys()) {
            warn!("cannot remove the files of a deleted workload: {error}");
        }

        let kept = self.slots.keys().chain(&desired.plan.moved).cloned().collect();
        if self.kept.as_ref() != Some(&kept) {
            if let Err(cause) = storage::prune(&self.engine, &disk, &kept).await {
                warn!("cannot remove the volumes of a deleted workload: {cause}");
            }
            self.kept = Some(kept);
        }

        // Podman makes the interface for a network's first container, and again after its last.
        let name = names::interface(&site.node);
        let bridge = interface_index(&name).map(|interface| Bridge { gateway, interface });
        if bridge.is_none() && !addresses.is_empty() {
            problem = Some(format!(
                "workloads cannot reach the router, because the agent does not see the interface \
                 {name}; run it on the engine's machine, in the engine's network namespace"
            ));
        }
        let next_look = self.slots.values().filter_map(|slot| slot.next_look(now));
        let next_look = next_look.fold(now + RESYNC, Instant::min);
        Ok(Report { statuses, network: Network { bridge, addresses }, problem, next_look })
    }

    /// Returns whether there is such a workload. The next pass acts on it.
    pub fn restart(&mut self, id: &str) -> bool {
        self.slots.get_mut(id).map(|slot| slot.attempts.restart()).is_some()
    }

    /// Resolves once a step has ended, with its outcome recorded. It may be cancelled.
    pub async fn step_finished(&mut self) {
        let Some(joined) = self.steps.join_next_with_id().await else { return pending().await };
        let (task, outcome) = joined.unwrap_or_else(|error| (error.id(), Err(error.to_string())));
        for slot in self.slots.values_mut() {
            let job = slot.job.take_if(|job| job.task.id() == task);
            let Some(Job { step, .. }) = job.filter(|job| !job.obsolete) else { continue };
            let workload = &slot.label;
            match (&step, &outcome) {
                (Step::Start(_), Ok(())) => info!(%workload, "container started"),
                (Step::Stop(_), Ok(())) => info!(%workload, "container stopped"),
                (Step::Remove(_), Ok(())) => info!(%workload, "container removed"),
                _ => {}
            }
            if let Some(error) = slot.attempts.finished(&step, outcome.clone(), Instant::now()) {
                warn!(%workload, "{error}; trying again");
            }
        }
    }

    /// Waits for the steps that are under way, so that no container appears afterwards.
    pub async fn finish(mut self) {
        self.slots.values_mut().for_each(Slot::give_up_job);
        while self.steps.join_next().await.is_some() {}
    }

    /// The node's network, made again if its subnet will not do; and why `bridgeSubnet` is not used.
    async fn network(
        &mut self,
        desired: &Desired,
    ) -> Result<(EngineNetwork, Option<String>), String> {
        let addresses = match self.peers.take().filter(|(peers, _)| *peers == desired.peers) {
            Some((_, addresses)) => addresses,
            None => desired.peers.resolve().await,
        };
        let addresses = &self.peers.insert((desired.peers.clone(), addresses)).1;
        let mut declared = desired.plan.bridge_subnet;
        let refusal = declared.and_then(|subnet| {
            let lost = addresses.vital.iter().find(|it| subnet.contains(*it))?;
            Some(format!("bridgeSubnet {subnet} is not used, since it would cut the node off from {lost}; choose another"))
        });
        declared.take_if(|_| refusal.is_some());
        if let Some(network) = self.engine.network().await? {
            let is_inside =
                |it: &&Ipv4Addr| network.subnet.contains(*it) && **it != network.gateway;
            let mut hidden: Vec<_> =
                addresses.vital.iter().chain(&addresses.backends).filter(is_inside).collect();
            if !hidden.is_empty() {
                let own = self.engine.containers().await?;
                hidden.retain(|address| {
                    own.values().flatten().all(|it| it.address != Some(**address))
                });
            }
            if declared.map_or(hidden.is_empty(), |subnet| subnet == network.subnet) {
                return Ok((network, refusal));
            }
            // Only the failed release could be made again.
            let own = self.engine.containers().await?;
            if own.keys().any(|id| self.disk.releases(id).rejected.is_some())
                && !hidden.iter().any(|it| addresses.vital.contains(it))
            {
                let held = "the subnet stays as it is until a rolled-back release is mended";
                return Ok((network, Some(held.into())));
            }
            warn!(subnet = %network.subnet, "moving the containers to another subnet");
            while self.steps.join_next().await.is_some() {}
            self.slots.clear();
            storage::clear(&self.engine, &self.disk).await?;
        }
        let taken = [subnet::routes(), self.engine.subnets().await?].concat();
        let subnet = declared.or_else(|| subnet::choose(addresses, &taken));
        self.engine
            .create_network(
                subnet.ok_or("no private subnet is free; set the agent's bridgeSubnet")?,
            )
            .await?;
        Ok((self.engine.network().await?.ok_or("its new network has gone")?, refusal))
    }

    fn tend(
        &mut self,
        id: &str,
        wanted: Option<(&Workload, Result<Container, String>)>,
        found: &[Found],
        now: Instant,
    ) -> Option<WorkloadStatus> {
        let mut slot = self.slots.remove(id).unwrap_or_default();
        slot.aim_at(id, wanted.as_ref());
        if slot.job.is_none() {
            if wanted.is_none() && found.is_empty() {
                return None;
            }
            if let Some(news) = slot.attempts.observe(found, now) {
                warn!(workload = %slot.label, "{news}");
            }
            slot.store_releases(id, &self.disk);
            let wanted = wanted.and_then(|(workload, made)| Some((workload.clone(), made.ok()?)));
            slot.job =
                slot.attempts.next_step(found, now).map(|step| self.begin(step, wanted, found));
        }
        let mut status = slot.attempts.status(id, found, slot.job.as_ref().map(|job| &job.step));
        status.percentage = slot.pull().map(|job| job.percentage.load(Ordering::Relaxed));
        self.slots.insert(id.to_owned(), slot);
        Some(status)
    }

    fn begin(&mut self, step: Step, wanted: Option<(Workload, Container)>, found: &[Found]) -> Job {
        // An earlier container's files stay for as long as it might be put back.
        let mut others = found.iter().filter(|it| step != Step::Remove(it.id.clone()));
        let is_alone =
            wanted.as_ref().is_some_and(|(_, new)| others.all(|it| it.digest == new.digest));
        let percentage = Arc::<AtomicU8>::default();
        let (engine, disk) = (self.engine.clone(), self.disk.clone());
        let (work, progress) = (step.clone(), percentage.clone());
        let task = self.steps.spawn(async move {
            let prune = |workload| match is_alone {
                true => disk
                    .prune_volumes(workload)
                    .map_err(|it| format!("cannot remove its old files: {it}")),
                false => Ok(()),
            };
            match (work, &wanted) {
                (Step::Start(id), _) => engine.start(&id).await,
                (Step::Stop(id), _) => engine.stop(&id).await,
                (Step::Remove(id), _) => {
                    engine.remove(&id).await?;
                    wanted.iter().try_for_each(|(workload, _)| prune(workload))
                }
                (Step::Fetch { again }, Some((workload, _))) => {
                    engine.fetch(&workload.image, &workload.registry, again, &progress).await
                }
                (Step::Create, Some((workload, container))) => {
                    prune(workload)?;
                    let mut container = container.clone();
                    storage::attach(&engine, &disk, workload, &mut container).await?;
                    engine.create(container).await
                }
                (Step::Fetch { .. } | Step::Create, None) => Err("it is not in the plan".into()),
            }
        });
        Job { step, task, percentage, obsolete: false }
    }

    async fn load_rules(&mut self, desired: &Desired, to: Option<Ipv4Addr>) -> Result<(), String> {
        let (node, services) = (&self.site.node, &desired.plan.services);
        let has_clients = desired.plan.workloads.iter().any(|workload| !workload.host_network);
        let to = to.filter(|_| has_clients && !services.is_empty());
        let rules = to.map_or_else(|| names::no_rules(node), |to| names::rules(node, to, services));
        if let Some((loaded, at, outcome)) = &self.rules
            && *loaded == rules
            && (to.is_none() || at.elapsed() < RESYNC)
        {
            return outcome.clone();
        }
        let outcome = firewall::load(&rules).await.or_else(|e| to.map_or(Ok(()), |_| Err(e)));
        self.rules = Some((rules, Instant::now(), outcome.clone()));
        outcome
    }
}

impl Slot {
    fn aim_at(&mut self, id: &str, wanted: Option<&(&Workload, Result<Container, String>)>) {
        let goal = match wanted {
            None => Goal::Absent,
            Some((workload, _)) if workload.stopped => Goal::Stopped,
            Some((_, Err(reason))) => Goal::Impossible(reason.clone()),
            Some((workload, Ok(container))) => {
                Goal::Running { digest: container.digest.clone(), rebuild: workload.rebuild }
            }
        };
        if let Some((workload, _)) = wanted {
            self.label = format!("{}/{}", workload.application, workload.name);
            if self.registry != workload.registry {
                self.registry = workload.registry.clone();
                self.attempts.end_pause();
            }
        } else if self.label.is_empty() {
            self.label = id.to_owned();
        }
        if self.attempts.aim_at(goal.clone()) {
            self.give_up_job();
            if let Goal::Impossible(reason) = goal {
                warn!(workload = %self.label, "{reason}");
            }
        }
        let volumes = wanted.iter().flat_map(|(workload, _)| &workload.volumes);
        let files = volumes.filter(|it| matches!(it.source, VolumeSource::Files(_)));
        self.attempts.files = names::hash(&serde_json::json!(Vec::from_iter(files)).to_string());
    }

    /// A full disk must not keep a good release from being put back, so a failure stops nothing.
    fn store_releases(&mut self, id: &str, disk: &Disk) {
        let Some(releases) = &self.attempts.releases else { return };
        if self.stored.as_ref() != Some(releases) {
            match disk.keep_releases(id, releases) {
                Ok(()) => self.stored = Some(releases.clone()),
                Err(error) => {
                    warn!(workload = %self.label, "cannot note which release works: {error}")
                }
            }
        }
    }

    /// Only a pull is cut short: the engine would carry on with the other steps unseen.
    fn give_up_job(&mut self) {
        self.pull().inspect(|job| job.task.abort());
        self.job.iter_mut().for_each(|job| job.obsolete = true);
    }

    fn pull(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| matches!(job.step, Step::Fetch { .. }))
    }

    fn next_look(&self, now: Instant) -> Option<Instant> {
        self.pull().map(|_| now + PROGRESS).or(self.attempts.next_look(now))
    }
}

fn interface_index(name: &str) -> Option<u32> {
    rustix::net::netdevice::name_to_index(UnixDatagram::unbound().ok()?, name).ok()
}
