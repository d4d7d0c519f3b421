//! A router that is ready, and runs once it is told to: afresh, or as another's successor.

use std::io;
use std::sync::Arc;

use selvedge_handover::{Predecessor, Received};

use crate::plane::{Configuration, Mailbox, Plane, State};
use crate::setup::{self, Error, Options, Setup};
use crate::shared::Shared;
use crate::{Router, runtime};

pub struct Standby {
    router: Router,
    plane: Plane,
    configuration: Configuration,
    setup: Setup,
}

impl Standby {
    /// Does all that is slow or can fail, but binds no port and dials no upstream.
    pub async fn new(options: Options, setup: Setup) -> Result<Self, Error> {
        setup::check(&setup.config)?;
        let poll = mio::Poll::new().map_err(Error::Start)?;
        let mailbox = Mailbox::new(&poll).map_err(Error::Start)?;
        let (runtime, running) = runtime::start("router-dials").map_err(Error::Start)?;
        let shared = Arc::new(Shared::new(mailbox, runtime, &setup));
        shared.publish(&setup)?;
        let configuration = Configuration::new(&setup, &options).await;
        let plane = Plane::new(poll, shared.clone(), &configuration, &options);
        Ok(Self { router: Router::new(shared, options, running), plane, configuration, setup })
    }

    /// Whatever is asked of it waits until it runs.
    pub fn router(&self) -> &Router {
        &self.router
    }

    /// With a `predecessor`, it takes over that one's listeners and connections.
    pub async fn run(self, predecessor: Option<Predecessor>) -> Result<Router, Error> {
        let Self { router, mut plane, configuration, setup } = self;
        if let Some(predecessor) = &predecessor
            && let Received { state: Some(state), bytes, descriptors } =
                predecessor.snapshot::<Option<State>>()?
        {
            let settings = configuration.settings.clone();
            let restored = plane.restore(Received { state, bytes, descriptors }, settings);
            restored.map_err(selvedge_handover::Error::TakeOver)?;
        }
        let go = plane.spawn(configuration).map_err(Error::Start)?;
        predecessor.map(Predecessor::commit).transpose()?;
        go.send(()).map_err(|error| Error::Start(io::Error::other(error)))?;
        router.begin(&setup).await;
        Ok(router)
    }
}
