//! TLS handshakes on accepted connections, taken on no faster than their thread can begin them.
//!
//! A fleet that returns to its hub all at once must wait in the kernel's backlog. If it were
//! accepted, each new handshake would push out a half-done one, and few would ever finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::runtime::Handle;

use crate::Crowd;

const MAX_IN_PROGRESS: usize = 4096;
const MAX_NOT_BEGUN: usize = 64;

#[derive(Default)]
pub(super) struct Handshakes {
    tasks: Crowd,
    not_begun: Arc<AtomicUsize>,
}

impl Handshakes {
    pub fn has_room(&self) -> bool {
        self.not_begun.load(Ordering::SeqCst) < MAX_NOT_BEGUN
    }

    /// `caught_up` is called if this handshake, when it begins, is the last that was waiting to.
    pub fn add(
        &mut self,
        runtime: &Handle,
        handshake: impl Future<Output = ()> + Send + 'static,
        caught_up: impl FnOnce() + Send + 'static,
    ) {
        let not_begun = self.not_begun.clone();
        not_begun.fetch_add(1, Ordering::SeqCst);
        let task = runtime.spawn(async move {
            if not_begun.fetch_sub(1, Ordering::SeqCst) == 1 {
                caught_up();
            }
            handshake.await;
        });
        self.tasks.add(task, MAX_IN_PROGRESS);
    }
}

impl Drop for Handshakes {
    fn drop(&mut self) {
        self.tasks.end_all();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::{Notify, oneshot};

    use super::*;

    /// Adds handshakes that never end until there is no room, and waits for them to begin.
    async fn fill(handshakes: &mut Handshakes) -> usize {
        let (caught_up, mut count) = (Arc::new(Notify::new()), 0);
        while handshakes.has_room() {
            let caught_up = caught_up.clone();
            handshakes.add(&Handle::current(), pending(), move || caught_up.notify_one());
            count += 1;
        }
        caught_up.notified().await;
        count
    }

    #[tokio::test]
    async fn a_busy_thread_holds_new_ones_back_and_slow_peers_do_not() {
        let mut handshakes = Handshakes::default();
        let (begun, has_begun) = oneshot::channel();
        let (alive, mut ended) = oneshot::channel::<()>();
        let oldest = async move {
            let _alive = alive;
            pending().await
        };
        handshakes.add(&Handle::current(), oldest, || begun.send(()).unwrap());
        has_begun.await.unwrap();
        for _ in 0..MAX_IN_PROGRESS / MAX_NOT_BEGUN {
            assert_eq!(ended.try_recv(), Err(oneshot::error::TryRecvError::Empty));
            assert_eq!(fill(&mut handshakes).await, MAX_NOT_BEGUN);
        }
        assert!(ended.await.is_err());
    }
}
