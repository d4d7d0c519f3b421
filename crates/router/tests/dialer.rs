//! Streams opened from inside the process, over real links between routers in this process.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use selvedge_model::policy::Policy;
use selvedge_router::{Access, FabricStream, Options, Router, Setup};
use selvedge_testkit::mesh::{Mesh, PROFILE};
use selvedge_testkit::{Backend, Context, PATIENCE, Result, free_address};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;

/// `front` may dial `service`, whose backend is behind `server`: either `front` itself or `far`.
struct Fabric {
    mesh: Mesh,
    hub: Router,
    front: Router,
    _far: Router,
}

impl Fabric {
    async fn start(server: &str, backend: SocketAddr) -> Result<Self> {
        let mut mesh = Mesh::with_policy("unused")?;
        mesh.interior("hub", &[])?;
        mesh.edge("front", &["hub"])?;
        mesh.edge("far", &["hub"])?;
        mesh.bridge("service", "front", server, backend)?;
        let start = async |name| {
            Result::<_>::Ok(
                Router::start(Options::default(), setup(&mesh, name, mesh.policy()?)).await?,
            )
        };
        let (hub, front, far) = (start("hub").await?, start("front").await?, start("far").await?);
        let routed = async {
            while !front.status().await.listeners.iter().any(|listener| listener.routed) {
                front.changed().await;
            }
        };
        timeout(PATIENCE, routed).await.context("no route appeared")?;
        Ok(Self { mesh, hub, front, _far: far })
    }

    async fn connect(&self) -> Result<FabricStream> {
        Ok(self.front.dialer().connect(&"service".into()).await?)
    }
}

fn setup(mesh: &Mesh, name: &str, policy: Policy) -> Setup {
    Setup {
        config: mesh[name].config.clone(),
        credentials: [(PROFILE.to_owned(), mesh[name].credentials().clone())].into(),
        access: Access::Policy(Arc::new(policy)),
    }
}

async fn listener() -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

async fn read_all(stream: &mut (impl AsyncReadExt + Unpin)) -> Result<std::io::Result<Vec<u8>>> {
    let mut bytes = Vec::new();
    Ok(timeout(PATIENCE, stream.read_to_end(&mut bytes)).await?.map(|_| bytes))
}

#[tokio::test]
async fn more_than_every_buffer_crosses_both_ways_and_ends_cleanly() -> Result<()> {
    let echo = Backend::echo([127, 0, 0, 1].into())?;
    let mut sent = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut sent);
    for server in ["front", "far"] {
        let fabric = Fabric::start(server, echo.address()).await?;
        let (mut reader, mut writer) = tokio::io::split(fabric.connect().await?);
        let send = async {
            writer.write_all(&sent).await?;
            writer.shutdown().await
        };
        let (written, received) = tokio::join!(send, read_all(&mut reader));
        written?;
        assert!(received?? == sent, "the echo from {server} differs");
    }
    Ok(())
}

#[tokio::test]
async fn a_drop_resets_the_backend_unless_a_shutdown_came_first() -> Result<()> {
    let (listener, address) = listener().await?;
    for server in ["front", "far"] {
        let fabric = Fabric::start(server, address).await?;
        let mut stream = fabric.connect().await?;
        stream.write_all(b"last words").await?;
        stream.shutdown().await?;
        drop(stream);
        assert_eq!(read_all(&mut listener.accept().await?.0).await??, b"last words");

        let stream = fabric.connect().await?;
        let mut backend = listener.accept().await?.0;
        drop(stream);
        assert_eq!(
            read_all(&mut backend).await?.map_err(|error| error.kind()),
            Err(ErrorKind::ConnectionReset)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_is_named_to_the_caller() -> Result<()> {
    for server in ["front", "far"] {
        let fabric = Fabric::start(server, free_address([127, 0, 0, 1].into())?).await?;
        let error = fabric.connect().await.err().context("nothing listens there")?;
        assert!(error.to_string().contains("the backend refused"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn withdrawing_access_wakes_a_waiting_reader_with_the_rule() -> Result<()> {
    let (_listener, address) = listener().await?;
    for (server, judge) in [("front", "front"), ("far", "hub")] {
        let fabric = Fabric::start(server, address).await?;
        let mut stream = fabric.connect().await?;
        let mut policy = fabric.mesh.policy()?;
        policy.services.values_mut().for_each(|service| service.exposed_on.clear());
        let router = if judge == "hub" { &fabric.hub } else { &fabric.front };
        let (read, applied) =
            tokio::join!(read_all(&mut stream), router.apply(setup(&fabric.mesh, judge, policy)));
        applied?;
        let error = read?.err().context("the stream ended cleanly")?;
        assert!(error.to_string().contains("rule 2"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_drain_resets_what_is_open_at_its_limit_and_takes_nothing_new() -> Result<()> {
    let (listener, address) = listener().await?;
    let fabric = Fabric::start("far", address).await?;
    let mut stream = fabric.connect().await?;
    let mut backend = listener.accept().await?.0;
    fabric.front.drain(Duration::ZERO).await;
    assert!(read_all(&mut stream).await?.is_err());
    assert!(read_all(&mut backend).await?.is_err());
    assert!(fabric.connect().await.is_err());
    Ok(())
}

#[tokio::test]
async fn withdrawing_access_resets_a_local_backend_even_if_nobody_reads_its_stream() -> Result<()> {
    let (listener, address) = listener().await?;
    let fabric = Fabric::start("front", address).await?;
    let _unread = fabric.connect().await?;
    let mut backend = listener.accept().await?.0;
    fabric.front.apply(setup(&fabric.mesh, "front", Policy::default())).await?;
    assert!(read_all(&mut backend).await?.is_err());
    Ok(())
}

#[tokio::test]
async fn removing_a_listener_leaves_the_streams_that_did_not_come_through_it() -> Result<()> {
    let echo = Backend::echo([127, 0, 0, 1].into())?;
    let fabric = Fabric::start("far", echo.address()).await?;
    let mut stream = fabric.connect().await?;
    let mut setup = setup(&fabric.mesh, "front", fabric.mesh.policy()?);
    setup.config.bridges.listeners.clear();
    fabric.front.apply(setup).await?;
    stream.write_all(b"still here").await?;
    stream.shutdown().await?;
    assert_eq!(read_all(&mut stream).await??, b"still here");
    Ok(())
}
