//! The URLs at which the controller may be found, and which of them is in use.

use std::convert::Infallible;

use selvedge_model::api::MAX_CONTROLLER_URLS;
use tokio::sync::watch;

use crate::directory::Directory;

pub struct Controllers {
    /// From the invite or the command line. These are never forgotten.
    given: Vec<String>,
    /// What the controller last said that its URLs are.
    listed: watch::Sender<Vec<String>>,
    current: watch::Sender<String>,
}

impl Controllers {
    pub fn new(url: &str) -> Self {
        let url = base(url);
        Self {
            given: vec![url.clone()],
            listed: Default::default(),
            current: watch::Sender::new(url),
        }
    }

    /// Puts `urls` before all others. Fails with one that cannot be used.
    pub fn prefer(&mut self, urls: &[String]) -> Result<(), String> {
        for url in urls.iter().rev() {
            if !self.is_usable(url) {
                return Err(url.clone());
            }
            self.given.insert(0, base(url));
            self.current.send_replace(base(url));
        }
        Ok(())
    }

    pub fn current(&self) -> String {
        self.current.borrow().clone()
    }

    /// Turns to the next URL, unless another request has already left the one that `failed`.
    pub fn move_on(&self, failed: &str) {
        let mut all: Vec<String> = Vec::new();
        for url in self.given.iter().chain(&*self.listed.borrow()) {
            if !all.contains(url) {
                all.push(url.clone());
            }
        }
        self.current.send_modify(|current| {
            if current == failed {
                let next = all.iter().position(|url| url == failed).map_or(0, |index| index + 1);
                *current = all.swap_remove(next % all.len());
            }
        });
    }

    pub fn learn<'a>(&self, urls: impl IntoIterator<Item = &'a str>) {
        let usable = urls.into_iter().filter(|url| self.is_usable(url));
        let mut urls: Vec<_> = usable.take(MAX_CONTROLLER_URLS).map(base).collect();
        // Each replica names itself first.
        urls.sort();
        self.listed.send_if_modified(|listed| std::mem::replace(listed, urls) != *listed);
    }

    pub fn listed(&self) -> watch::Receiver<Vec<String>> {
        self.listed.subscribe()
    }

    /// A node that joined over HTTPS is never talked into plain HTTP.
    fn is_usable(&self, url: &str) -> bool {
        let scheme = |url: &str| Some(reqwest::Url::parse(url).ok()?.scheme().to_owned());
        scheme(url).is_some() && scheme(url) == scheme(&self.given[0])
    }
}

/// Keeps the list on disk, for a start at which the invite's URL is down.
pub async fn keep(mut listed: watch::Receiver<Vec<String>>, directory: &Directory) -> Infallible {
    while listed.changed().await.is_ok() {
        let urls = listed.borrow_and_update().clone();
        if let Err(error) = directory.in_background(move |it| it.keep_controllers(&urls)).await {
            tracing::warn!("a restart would forget the controller's URLs: {error}");
        }
    }
    std::future::pending().await
}

fn base(url: &str) -> String {
    let url = url.trim().trim_end_matches('/');
    url.strip_suffix(selvedge_model::api::PREFIX).unwrap_or(url).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(controllers: &Controllers, steps: usize) -> Vec<String> {
        let step = |_| {
            let url = controllers.current();
            // The poll and a report both fail on it.
            controllers.move_on(&url);
            controllers.move_on(&url);
            url.replace("https://", "")
        };
        (0..steps).map(step).collect()
    }

    #[test]
    fn every_url_gets_its_turn_and_the_invites_is_never_forgotten() {
        let mut controllers = Controllers::new("https://b/");
        assert_eq!(round(&controllers, 2), ["b", "b"]);
        controllers.learn(["https://c", "https://b", "http://plain", "nonsense", "https://a"]);
        assert_eq!(round(&controllers, 4), ["b", "a", "c", "b"]);
        controllers.learn(["https://d"]);
        assert_eq!(round(&controllers, 4), ["a", "b", "d", "b"]);
        assert_eq!(controllers.prefer(&["http://e".into()]), Err("http://e".into()));
        controllers.prefer(&["https://e/api/v3/".into()]).unwrap();
        assert_eq!(round(&controllers, 4), ["e", "b", "d", "e"]);
    }
}
