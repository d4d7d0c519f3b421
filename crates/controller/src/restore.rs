//! Putting a backup into a database, with no controller running on it.

use selvedge_model::fleet::Environment;
use selvedge_store::{Backup, Changes, Extent, Position, Store, Write};

use crate::replica::urls::ControllerUrl;
use crate::start::lock_directory;
use crate::state::{State, Stored};
use crate::{Error, Options};

pub struct Restored {
    /// The database, for people.
    pub place: String,
    pub agents: usize,
    pub services: usize,
    /// Nodes accept the restored plans because this is above any epoch that they have seen.
    pub epoch: u64,
}

/// Of `options`, only the data directory, the database and the key file count. A database that
/// holds data is refused unless `replace` is set.
pub async fn restore(
    options: &Options,
    mut backup: Backup,
    replace: bool,
) -> Result<Restored, Error> {
    // The replicas that start on this database will say where they are.
    backup.records.retain(|write| !matches!(write, Write::Put(r) if r.kind == ControllerUrl::KIND));
    // Read first, so that nothing is given up for records that this release cannot use.
    let writes = backup.records.clone();
    let whole = Changes { position: Position::default(), extent: Extent::Whole, writes };
    let fleet = State::load(whole, Environment::default())?.fleet;

    let _lock = lock_directory(&options.data_dir)?;
    let location = options.database_location();
    let version = Store::restore(&location, &options.key_path(), &backup, replace).await?;
    Ok(Restored {
        place: location.to_string(),
        agents: fleet.agents().count(),
        services: fleet.services().count(),
        epoch: version.epoch,
    })
}
