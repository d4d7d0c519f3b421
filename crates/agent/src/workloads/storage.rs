//! Gives a new container its volumes, and removes those of deleted microservices.

use std::collections::BTreeSet;

use selvedge_model::workload::Workload;

use super::container::Container;
use super::disk::Disk;
use super::engine::Engine;
use super::volumes;

/// Removes the containers and the network, after noting whose their volumes are.
pub async fn clear(engine: &Engine, disk: &Disk) -> Result<(), String> {
    let found = engine.containers().await?;
    disk.change_adopted(&engine.node, |it| {
        found.values().flatten().for_each(|one| it.note(&engine.node, one))
    })?;
    engine.clear().await
}

pub async fn attach(
    engine: &Engine,
    disk: &Disk,
    workload: &Workload,
    container: &mut Container,
) -> Result<(), String> {
    let (node, adopted) = (&engine.node, disk.adopted(&engine.node));
    let binds = container.request.host_config.get_or_insert_default().binds.get_or_insert_default();
    for bind in binds.iter_mut().filter(|bind| !bind.starts_with('/')) {
        let Some((name, rest)) = bind.split_once(':') else { continue };
        let scoped = volumes::scoped(node, workload, name);
        // One that was made by hand, or that an earlier container left, unless someone else has it.
        let is_adopted = workload.tenant.is_none()
            && !engine.volumes(&scoped, false).await?.contains(&scoped)
            && (adopted.named.contains(name)
                || engine.volumes(name, true).await?.iter().any(|it| it == name));
        if !is_adopted {
            *bind = format!("{scoped}:{rest}");
        }
    }
    let mounted =
        workload.volumes.iter().map(|it| &it.target).chain(workload.restrictions.tmpfs.keys());
    let mounted: BTreeSet<_> = mounted.map(|target| target.trim_end_matches('/')).collect();
    for target in engine.image_volumes(&workload.image).await? {
        let target = target.trim_end_matches('/');
        if target.starts_with('/') && !target.contains(':') && !mounted.contains(target) {
            binds.push(format!("{}:{target}:rw", adopted.anonymous(node, &workload.id, target)));
        }
    }
    Ok(())
}

/// Removes the anonymous volumes of all workloads but these.
pub async fn prune(engine: &Engine, disk: &Disk, kept: &BTreeSet<String>) -> Result<(), String> {
    let (node, own) = (&engine.node, volumes::of_node(&engine.node));
    let beginnings: Vec<_> = kept.iter().map(|id| volumes::of_workload(node, id)).collect();
    let mut unwanted = engine.volumes(&own, true).await?;
    unwanted
        .retain(|name| name.starts_with(&own) && !beginnings.iter().any(|it| name.starts_with(it)));
    let adopted = disk.adopted(node).anonymous.into_iter().filter(|(id, _)| !kept.contains(id));
    for name in unwanted.into_iter().chain(adopted.flat_map(|(_, own)| own.into_values())) {
        engine.remove_volume(&name).await?;
    }
    disk.change_adopted(node, |adopted| adopted.anonymous.retain(|id, _| kept.contains(id)))
}
