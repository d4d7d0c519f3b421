//! Trading an invite or a join key for an identity.

use reqwest::StatusCode;
use selvedge_model::invite::Invite;

use crate::attempt::Attempt;
use crate::backoff::Backoff;
use crate::client::{Endpoint, Fault};
use crate::directory::Directory;
use crate::envelope::sha256;
use crate::identity::Identity;
use crate::{Error, Options};

/// The directory's identity, or a new one if `invite` is not the one that it came from.
pub async fn identity(directory: &Directory, options: &Options) -> Result<Identity, Error> {
    if let Some(file) = &options.identity {
        return crate::pod::identity(directory, file).await;
    }
    let stored = directory.identity();
    let Some(invite) = &options.join else {
        return stored?.ok_or_else(|| Error::NotJoined(directory.path().to_owned()));
    };
    match stored {
        Ok(Some(identity)) if identity.invite == sha256(invite.key.as_bytes()) => {
            return Ok(identity);
        }
        // A fleet's settings get the next key when one ends, and that must not take its nodes down.
        Ok(Some(identity)) if invite.is_join_key() && directory.has_plan() => {
            tracing::info!("this directory holds a node already, so the join key is not used");
            return Ok(identity);
        }
        Ok(_) => {}
        Err(error) => tracing::warn!("{error}"),
    }
    // For the doctor. The error itself reaches the log whether or not this can be written.
    let keep = |error: &Error| drop(directory.keep_join_failure(&error.to_string()));
    join(directory, invite, options).await.inspect_err(keep)
}

async fn join(
    directory: &Directory,
    invite: &Invite,
    options: &Options,
) -> Result<Identity, Error> {
    // The invite works once, so find out first whether its result can be kept.
    directory.check_writable()?;
    let mut endpoint =
        Endpoint::new(&invite.url, invite.ca_fingerprint.as_deref(), &invite.entrances)?;
    endpoint.controllers.prefer(&options.controllers).map_err(Error::ControllerUrl)?;
    endpoint.controllers.learn(invite.others.iter().map(String::as_str));
    let attempt = Attempt::begin(directory, invite, options.name.as_deref())?;
    let mut backoff = Backoff::default();
    let provisioned = loop {
        match endpoint.provision(attempt.request(invite)).await {
            Ok(provisioned) => break provisioned,
            Err(fault) if may_pass(&fault) => backoff.failed(fault).await,
            Err(Fault::Refused { body, .. }) if invite.is_join_key() => {
                return Err(Error::JoinKeyRefused(body.message));
            }
            Err(Fault::Refused { body, .. }) => return Err(Error::InviteRefused(body.message)),
            Err(fault) => return Err(Error::Join(fault)),
        }
    };
    let identity = Identity {
        node: provisioned.uuid,
        controller: invite.url.clone(),
        entrances: invite.entrances.clone(),
        ca_fingerprint: invite.ca_fingerprint.clone(),
        // A controller that does not take a node's own key sends one.
        private_key: Some(provisioned.private_key)
            .filter(|key| !key.is_empty())
            .unwrap_or_else(|| attempt.private_key()),
        invite: sha256(invite.key.as_bytes()),
    };
    // An earlier plan holds retired keys, and its version may be another controller's.
    directory.forget_plan()?;
    directory.keep_authorities(&[])?;
    directory.keep_identity(&identity)?;
    directory.keep_controllers(&invite.others)?;
    tracing::info!(node = %identity.node, controller = %identity.controller, "joined");
    Ok(identity)
}

fn may_pass(fault: &Fault) -> bool {
    match fault {
        Fault::Unreachable { cause, .. } => cause.may_pass(),
        Fault::Refused { status, .. } => {
            status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS
        }
        Fault::Strange(_) | Fault::Signing(_) => false,
    }
}
