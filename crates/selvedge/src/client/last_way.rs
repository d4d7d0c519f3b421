//! The way by which the last command reached its controller, so that the next one waits on no
//! closed port. It only reorders the ways that are declared, and losing it costs only time.

use selvedge_agent::files;
use selvedge_model::way::FoundWay;

use crate::places;

pub fn read() -> Option<FoundWay> {
    serde_json::from_slice(&std::fs::read(places::way_file()?).ok()?).ok()
}

/// Where the controller's own port has always worked, no file is written.
pub fn keep(known: Option<FoundWay>, found: Option<FoundWay>) -> Option<()> {
    let is_unusual = |it: &FoundWay| it.way.is_through_hub() || it.way.segment.is_some();
    let found = found.filter(|it| Some(it) != known.as_ref())?;
    let path = places::way_file()?;
    if !is_unusual(&found) {
        return known.filter(is_unusual).and_then(|_| std::fs::remove_file(path).ok());
    }
    files::create_private_dir(path.parent()?).ok()?;
    files::write_private(&path, &serde_json::to_vec(&found).ok()?).ok()
}
