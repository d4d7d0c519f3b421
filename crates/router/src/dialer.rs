//! Streams opened from inside the process, with no listener and no loopback hop.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use selvedge_link::{Caller, ClientAddresses, Reason};
use selvedge_model::ids::Address;
use slab::Slab;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::pipe::{TaskEnd, pipe, reset_error};
use crate::plane::Command;
use crate::shared::Shared;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct DialError(Reason);

#[derive(Clone, Debug)]
pub struct Dialer(pub(crate) Arc<Shared>);

impl Dialer {
    /// Resolves once a backend has accepted. The policy judges this node as it would a listener.
    pub async fn connect(&self, address: &Address) -> Result<FabricStream, DialError> {
        self.connect_for(address, None).await
    }

    /// The same on behalf of `client`, whom a backend with `proxyProtocol` is told of.
    pub async fn connect_for(
        &self,
        address: &Address,
        client: Option<ClientAddresses>,
    ) -> Result<FabricStream, DialError> {
        let (caller, mut refusal) = (Caller { addresses: client, ..Caller::default() }, None);
        if let Ok(backends) = self.0.local_backends(address) {
            match backends.connect(caller).await {
                Ok(socket) => {
                    return Local::new(&self.0, address, socket)
                        .map(|local| FabricStream(Way::Local(local)));
                }
                Err(reason) => refusal = Some(reason),
            }
        }
        let (end, plane_end) = pipe(self.0.mailbox.clone());
        self.0.mailbox.send(Command::Open {
            address: address.clone(),
            caller,
            pipe: plane_end,
            refused_here: refusal,
        });
        poll_fn(|context| end.poll_accepted(context)).await.map_err(DialError)?;
        Ok(FabricStream(Way::Fabric(end)))
    }
}

/// A connection to a backend. A reset is an error, and dropping it before a shutdown resets the backend.
#[derive(Debug)]
pub struct FabricStream(Way);

#[derive(Debug)]
enum Way {
    /// The backend is this node's own, so its bytes need not visit the plane's thread.
    Local(Local),
    Fabric(TaskEnd),
}

/// The local streams, so that withdrawing access resets them as it does all others.
#[derive(Debug, Default)]
pub(crate) struct LocalStreams(Mutex<Slab<Arc<Revocation>>>);

#[derive(Debug)]
struct Revocation {
    address: Address,
    /// Here, so that it can be reset even while its task waits on something else.
    socket: Mutex<Result<TcpStream, Reason>>,
    reader: AtomicWaker,
    writer: AtomicWaker,
}

impl LocalStreams {
    pub fn revoke(&self, verdict: impl Fn(&Address) -> Option<Reason>) {
        for (_, stream) in self.0.lock().iter() {
            if let Some(reason) = verdict(&stream.address) {
                if let Ok(socket) = std::mem::replace(&mut *stream.socket.lock(), Err(reason)) {
                    let _ = socket.set_zero_linger();
                }
                stream.reader.wake();
                stream.writer.wake();
            }
        }
    }
}

#[derive(Debug)]
struct Local {
    revocation: Arc<Revocation>,
    shared: Arc<Shared>,
    key: usize,
}

impl Local {
    fn new(shared: &Arc<Shared>, address: &Address, socket: TcpStream) -> Result<Self, DialError> {
        let (socket, reader, writer) =
            (Mutex::new(Ok(socket)), AtomicWaker::new(), AtomicWaker::new());
        let revocation = Arc::new(Revocation { address: address.clone(), socket, reader, writer });
        let key = shared.local_streams.0.lock().insert(revocation.clone());
        let local = Self { revocation, shared: shared.clone(), key };
        // The policy may have changed during the dial.
        shared.local_backends(address).map(|_| local).map_err(DialError)
    }

    fn poll<T>(
        &self,
        waker: &AtomicWaker,
        context: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut TcpStream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        waker.register(context.waker());
        match &mut *self.revocation.socket.lock() {
            Ok(socket) => operation(Pin::new(socket), context),
            Err(reason) => Poll::Ready(Err(reset_error(*reason))),
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.shared.local_streams.0.lock().remove(self.key);
    }
}

impl AsyncRead for FabricStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.get_mut().0 {
            Way::Local(local) => {
                local.poll(&local.revocation.reader, context, |socket, context| {
                    socket.poll_read(context, buffer)
                })
            }
            Way::Fabric(end) => end.poll_read(context, buffer),
        }
    }
}

impl AsyncWrite for FabricStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &mut self.get_mut().0 {
            Way::Local(local) => {
                local.poll(&local.revocation.writer, context, |socket, context| {
                    socket.poll_write(context, bytes)
                })
            }
            Way::Fabric(end) => end.poll_write(context, &[IoSlice::new(bytes)]),
        }
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut self.get_mut().0 {
            Way::Local(local) => {
                local.poll(&local.revocation.writer, context, |socket, context| {
                    socket.poll_write_vectored(context, slices)
                })
            }
            Way::Fabric(end) => end.poll_write(context, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.get_mut().0 {
            Way::Local(local) => {
                local.poll(&local.revocation.writer, context, |socket, context| {
                    SockRef::from(&*socket).set_linger(None)?;
                    socket.poll_shutdown(context)
                })
            }
            Way::Fabric(end) => {
                end.shut_down();
                Poll::Ready(Ok(()))
            }
        }
    }
}
