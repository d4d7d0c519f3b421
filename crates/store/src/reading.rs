//! Reading what has changed. The caller's transaction makes the queries see one revision.

use selvedge_model::node_plan::PlanVersion;

use crate::key::Key;
use crate::schema::FORMAT;
use crate::sql::{Connection, query};
use crate::{Changes, Error, Extent, Position, Record, Write};

/// The revision row.
pub struct Head {
    pub position: Position,
    pub key_id: String,
}

/// `None` in a new database. Fails once a newer release has changed the format.
pub async fn head(connection: &mut Connection) -> Result<Option<Head>, Error> {
    let sql = "SELECT epoch, revision, commit_id, key_id, \
        (SELECT max(version) FROM _sqlx_migrations) FROM revision WHERE id = 1";
    let row: Option<(i64, i64, i64, String, i64)> = query(sql).fetch_first(connection).await?;
    let Some((epoch, revision, commit_id, key_id, format)) = row else { return Ok(None) };
    if format > FORMAT {
        return Err(Error::NewerFormat { found: format, known: FORMAT });
    }
    let version = PlanVersion { epoch: epoch.cast_unsigned(), revision: revision.cast_unsigned() };
    Ok(Some(Head { position: Position { version, commit_id }, key_id }))
}

/// The id of the commit that made `revision`, unless that is too long ago or yet to come.
pub async fn commit_id(connection: &mut Connection, revision: u64) -> Result<Option<i64>, Error> {
    let find = query("SELECT commit_id FROM commits WHERE revision = $1");
    Ok(find.bind(revision.cast_signed()).fetch_first(connection).await?.map(|(id,)| id))
}

pub async fn changes(
    connection: &mut Connection,
    key: &Key,
    known: Position,
    latest: Position,
) -> Result<Changes, Error> {
    let extent = match commit_id(connection, known.version.revision).await? {
        Some(id) if id == known.commit_id => Extent::Difference,
        Some(_) if latest.version.epoch == known.version.epoch => Extent::Rewound,
        _ if latest.version < known.version => Extent::Rewound,
        _ => Extent::Whole,
    };
    let mut writes = Vec::new();
    let mut after = -1;
    if extent == Extent::Difference {
        after = known.version.revision.cast_signed();
        let find = query("SELECT DISTINCT kind, name FROM removals WHERE revision > $1");
        let removals: Vec<(String, String)> = find.bind(after).fetch_all(connection).await?;
        writes.extend(removals.into_iter().map(|(kind, name)| Write::Delete { kind, name }));
    }
    let find = query("SELECT kind, name, key_id, body FROM records WHERE revision > $1");
    let mut rows: Vec<(String, String, Option<String>, Vec<u8>)> =
        find.bind(after).fetch_all(connection).await?;
    // Here, because the engines' collations differ.
    rows.sort_unstable();
    for (kind, name, key_id, body) in rows {
        let body = if key_id.is_some() { key.open(&kind, &name, body) } else { Some(body) };
        let Some(json) = body.and_then(|body| String::from_utf8(body).ok()) else {
            return Err(Error::Damaged { kind, name });
        };
        let put = if key_id.is_some() { Write::PutSealed } else { Write::Put };
        writes.push(put(Record { kind, name, json }));
    }
    Ok(Changes { position: latest, extent, writes })
}
