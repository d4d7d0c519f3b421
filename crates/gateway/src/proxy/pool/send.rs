//! Gets a request to its backend, and decides when it is sent a second time.

use std::error::Error;
use std::rc::Rc;

use h2::Reason;
use http::{Request, Response, Version};
use hyper::body::{Body, Incoming};
use selvedge_model::tenancy::AppProtocol;
use tokio::time::timeout;

use super::backend::{Backend, Lease, Reuse};
use super::connection::Connection;
use super::failure::Failure;
use super::wire::Spoken;
use crate::gateway::Shared;
use crate::limits::BACKEND_BRIEF_IDLE;
use crate::proxy::login::{Owner, binds_connection};
use crate::proxy::upload::Upload;
use crate::routing::Refusal;

/// nginx ends the whole connection over a longer field.
const SHARED_HEAD_BYTES: usize = 8 * 1024;

/// A request is sent again only if it has no body, its method is idempotent, and a reused
/// connection died before any byte of the answer; and then once. One that hyper hands back unsent
/// does not count.
pub async fn send(
    backend: Rc<Backend>,
    mut request: Request<Upload>,
    owner: Owner,
    shared: &Shared,
) -> Result<(Response<Incoming>, Lease), Refusal> {
    let (version, progress) = (request.version(), request.body().progress());
    let logs_in = binds_connection(request.headers());
    let may_repeat = request.method().is_idempotent() && request.body().is_end_stream();
    let mut is_repeat = false;
    loop {
        let own = take_own(&backend, &owner, version).await;
        let is_private = logs_in || own.is_some();
        // Others' requests may be on an HTTP/2 connection that this one would log in, or break.
        let is_alone = version == Version::HTTP_2 && (is_private || has_long_head(&request));
        let pooled = || (!is_repeat && !is_alone).then(|| backend.take(version, may_repeat))?;
        let lease = match own.or_else(pooled) {
            Some(lease) => Ok(lease),
            None if is_alone => Box::pin(backend.dial_own(version, shared)).await,
            None => Box::pin(backend.dial(version, shared)).await,
        };
        // No refusal may say of a repeated request that it was not sent.
        let refusal_of = move |refusal| if is_repeat { Refusal::BackendFailed } else { refusal };
        let mut lease = lease.map_err(refusal_of)?;
        let copy = (may_repeat && !is_repeat && lease.reuse.is_some()).then(|| copy_of(&request));
        let sending = lease.connection.send(request);
        if is_private {
            // Should the client leave before the answer, no other may have the connection.
            lease.connection.retire();
        }
        let outcome = match lease.reuse {
            None => Box::pin(backend.making_way(sending)).await,
            Some(_) => sending.await,
        };
        let mut failure = match outcome {
            Ok(response) => {
                if backend.target.answered() {
                    shared.listeners_changed.notify_one();
                }
                if is_private || binds_connection(response.headers()) {
                    lease.connection.retire();
                    lease.owner = (version != Version::HTTP_2).then_some(owner);
                }
                if progress.as_ref().is_some_and(|it| it.is_unanswered()) {
                    lease.connection.retire();
                }
                lease.is_unfinished = progress.is_some_and(|it| it.settle(response.status()));
                return Ok((response, lease));
            }
            Err(failure) => failure,
        };
        if let Some(refusal) = progress.as_ref().and_then(|progress| progress.failure()) {
            return Err(refusal);
        }
        let (unsent, error) = (failure.take_message(), failure.error());
        let has_died = unsent.is_some() || has_died(&lease.connection, error);
        if has_died {
            lease.connection.retire();
            if let Some(Reuse::Idle(idle)) = lease.reuse {
                backend.idle(version).keep_alive.saw_closed(idle);
            }
        }
        request = match (unsent, copy) {
            (Some(unsent), _) if lease.reuse.is_some() => unsent,
            (None, Some(copy)) if has_died => {
                is_repeat = true;
                copy
            }
            (unsent, _) => {
                if lease.reuse.is_none() && has_died {
                    backend.target.turned_away();
                }
                let failure = diagnose(&backend, &lease, error, unsent.is_some());
                return Err(refusal_of(backend.fail(&failure, shared)));
            }
        };
    }
}

/// No other connection can stand in for it, so it is given a moment to finish its last request.
async fn take_own(backend: &Rc<Backend>, owner: &Owner, version: Version) -> Option<Lease> {
    let connection = (version != Version::HTTP_2).then(|| owner.take(&backend.target))??;
    let is_open = Box::pin(timeout(BACKEND_BRIEF_IDLE, connection.wait_for_room())).await.ok()?;
    is_open.then(|| backend.lease(connection, Some(Reuse::Other)))
}

fn has_long_head(request: &Request<Upload>) -> bool {
    let fields = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    let target = request.uri().path_and_query().map_or(0, |it| it.as_str().len());
    fields.sum::<usize>() + target > SHARED_HEAD_BYTES
}

fn copy_of(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::default());
    copy.method_mut().clone_from(request.method());
    copy.uri_mut().clone_from(request.uri());
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    // The case of the headers' names is there.
    *copy.extensions_mut() = request.extensions().clone();
    copy
}

/// Whether the connection ended before the answer began. On HTTP/2, one stream can fail alone.
fn has_died(connection: &Connection, error: &hyper::Error) -> bool {
    if connection.version() != Version::HTTP_2 {
        return !connection.has_heard();
    }
    http2_cause(error).is_none_or(|cause| cause.is_go_away() || cause.is_io() || is_refusal(cause))
}

fn http2_cause(error: &hyper::Error) -> Option<&h2::Error> {
    error.source()?.downcast_ref()
}

/// The backend's promise that it has not begun the request.
fn is_refusal(cause: &h2::Error) -> bool {
    let reason = if cause.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
    cause.is_remote() && cause.reason() == Some(reason)
}

fn diagnose(backend: &Backend, lease: &Lease, error: &hyper::Error, is_unsent: bool) -> Failure {
    let target = &backend.target;
    let is_new_http1 = lease.reuse.is_none() && lease.connection.version() != Version::HTTP_2;
    let cause = error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"));
    match (lease.connection.spoken(), target.protocol) {
        (Some(Spoken::Http1), _) => {}
        _ if !is_new_http1 => {}
        (_, AppProtocol::H2c) | (Some(Spoken::Http2), AppProtocol::Https) => {
            return Failure::Lacks("HTTP/1.1");
        }
        (Some(spoken), _) => return Failure::Speaks(spoken),
        (None, AppProtocol::Http) if target.stayed_silent() => return Failure::Silent,
        (None, _) => {}
    }
    if is_unsent || http2_cause(error).is_some_and(is_refusal) {
        Failure::Unreachable(cause)
    } else {
        Failure::Broken(cause)
    }
}
