//! Putting a backup into a database, with no controller running on it.

use selvedge_model::fleet::Environment;
use selvedge_model::ids::TenantName;
use selvedge_model::table::ONLY;
use selvedge_store::{Backup, Changes, Extent, Position, Store};

use crate::core::accounts::bootstrap::is_same_fleet;
use crate::core::state::records::Release;
use crate::core::state::{Records, State};
use crate::directory::Directory;
use crate::{Error, Options};

/// With no database to read, this many bridge ports may have been given out since the backup.
const SKIPPED_PORTS: u16 = 1000;
const NO_DATABASE: &str = "There was no database of this fleet to read";

pub struct Restored {
    /// The database, for people.
    pub place: String,
    pub agents: usize,
    pub services: usize,
    /// Nodes accept the restored plans because this is above any epoch that they have seen.
    pub epoch: u64,
    pub access: Access,
}

/// What became of the access that was given and withdrawn after the backup.
pub enum Access {
    /// It is as the replaced database had it. These nodes had been deleted or had changed tenant.
    CarriedOver { revoked: Vec<String> },
    /// It is as in the backup.
    Unknown { cause: &'static str },
}

/// Of `options`, only the data directory, the database and the key file count. A database that
/// holds data is refused unless `replace` is set.
pub async fn restore(
    options: &Options,
    mut backup: Backup,
    replace: bool,
) -> Result<Restored, Error> {
    // Read first, so that nothing is given up for records that this release cannot use.
    let writes = std::mem::take(&mut backup.records);
    let mut state = load(Changes { position: Position::default(), extent: Extent::Whole, writes })?;

    let directory = Directory::lock(options)?;
    let (location, key_file) = (options.database_location(), options.key_path());
    let replaced = if replace { read_database(options).await } else { Err(NO_DATABASE) };
    // A Kubernetes control plane declares its hubs as soon as it is installed.
    let declared = |it: &State| it.fleet.agents.count() - it.fleet.hub_pods().count();
    let later = match replaced {
        Ok(other) if !is_same_fleet(&other, &state) => match declared(&other) {
            0 => Err(NO_DATABASE),
            nodes => return Err(Error::AnotherFleet { place: location.to_string(), nodes }),
        },
        Ok(older) if older.version.revision < backup.version.revision => {
            Err("The database was older than the backup")
        }
        replaced => replaced,
    };
    let access = match later {
        Ok(later) => {
            backup.version.revision = later.version.revision;
            Access::CarriedOver { revoked: carry_over(&mut state, &later) }
        }
        Err(cause) => {
            state.fleet.skip_ports(SKIPPED_PORTS);
            Access::Unknown { cause }
        }
    };
    // The replicas that start on this database will say where they are, and stamp every plan.
    state.controller_urls.retain(|_, _| false);
    if let Some(release) = state.releases.get(ONLY).cloned() {
        state.releases.put(ONLY, Release { plans: String::new(), ..release });
    }
    backup.records = state.writes_since(&State::default()).map_err(crate::core::Error::internal)?;
    let version = Store::restore(&location, &key_file, &backup, replace).await?;
    directory.note_database()?;
    let (agents, services) = (state.fleet.agents.count(), state.fleet.services.count());
    Ok(Restored { place: location.to_string(), agents, services, epoch: version.epoch, access })
}

/// With the key that was named, or with the directory's own, since a restore may change the key.
async fn read_database(options: &Options) -> Result<State, &'static str> {
    let location = options.database_location();
    let own_key = Options { key_file: None, ..options.clone() }.key_path();
    for key_file in [options.key_path(), own_key] {
        if let Ok(whole) = Store::inspect(&location, &key_file).await {
            return load(whole).map_err(|_| "The database was damaged");
        }
    }
    Err("The database was missing or damaged, or this is not its key")
}

fn load(whole: Changes) -> Result<State, Error> {
    let mut state = State::load(whole, Environment::default())?;
    state.migrate();
    Ok(state)
}

/// What is declared goes back to the backup. Who may get in does not. Returns the nodes to invite again.
fn carry_over(state: &mut State, later: &State) -> Vec<String> {
    let Records {
        users,
        tokens,
        logouts,
        withdrawals,
        own_secrets,
        admins_audit,
        others_audit,
        deletions,
        ..
    } = later.records.clone();
    state.records = Records {
        users,
        tokens,
        logouts,
        withdrawals,
        own_secrets,
        admins_audit,
        others_audit,
        deletions,
        ..state.records.clone()
    };
    later
        .authorities
        .iter()
        .for_each(|(name, _)| state.authorities.take_from(&later.authorities, name));
    // A tenant's name may have passed to another customer since.
    let is_same =
        |name: &TenantName| state.fleet.began(name.as_str()) == later.fleet.began(name.as_str());
    let mut grants = later.fleet.grants.clone();
    grants.retain(|_, it| it.terms.tenant.iter().all(is_same));
    let mut join_keys = later.join_keys.clone();
    join_keys.retain(|_, it| it.tenant.iter().all(is_same));
    (state.fleet.grants, state.records.join_keys) = (grants, join_keys);
    state.fleet.keep_clear_of(&later.fleet);
    let mut revoked = Vec::new();
    for agent in state.fleet.clone().agents() {
        let id = &agent.uuid;
        state.deletions.remove(id.as_str());
        if later.fleet.agent(id).is_none_or(|now| now.tenant != agent.tenant) {
            state.revoke(id);
            revoked.push(agent.name.clone());
        } else {
            state.enrolments.take_from(&later.enrolments, id.as_str());
        }
    }
    // Every key is the later one, or is made afresh at the next start.
    let is_kept = |node: &_| {
        later
            .fleet
            .agent(node)
            .is_none_or(|now| state.fleet.agent(node).is_some_and(|it| it.tenant == now.tenant))
    };
    let mut leaves = later.leaves.clone();
    leaves.retain(|_, leaf| is_kept(&leaf.node));
    state.leaves = leaves;
    revoked
}
