//! How the gateway reaches a Service.

use std::io;

use futures_util::future::LocalBoxFuture;
use selvedge_model::ids::Address;
use selvedge_router::{ClientAddresses, Dialer};
use tokio::io::{AsyncRead, AsyncWrite};

/// A connection to a backend, on which a reset shows as an error.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub trait Dial: Send + Sync + 'static {
    /// Resolves once the backend has accepted. It runs on the thread that will use the stream.
    /// `client` is for the backend's PROXY header.
    fn dial<'a>(
        &'a self,
        address: &'a Address,
        client: Option<ClientAddresses>,
    ) -> LocalBoxFuture<'a, io::Result<Box<dyn Stream>>>;
}

impl Dial for Dialer {
    fn dial<'a>(
        &'a self,
        address: &'a Address,
        client: Option<ClientAddresses>,
    ) -> LocalBoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let stream = self.connect_for(address, client).await.map_err(io::Error::other)?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }
}
