//! Hashing and checking passwords, a few at a time.

use std::sync::Arc;
use std::time::Instant;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use parking_lot::Mutex;
use selvedge_model::api::LoginRequest;
use tokio::sync::Semaphore;

use super::throttle::{Attempt, Throttle};
use crate::core::Error;
use crate::core::state::records::User;

/// Each takes 19 MiB and a core.
const CONCURRENT_HASHES: usize = 2;
const WAITING_HASHES: usize = 128;
const MIN_CHARACTERS: usize = 12;
const MAX_BYTES: usize = 1024;

pub struct Passwords {
    turns: Arc<Semaphore>,
    queue: Semaphore,
    throttle: Mutex<Throttle>,
    started: Instant,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(CONCURRENT_HASHES)),
            queue: Semaphore::new(WAITING_HASHES),
            throttle: Mutex::default(),
            started: Instant::now(),
        }
    }
}

impl Passwords {
    /// Succeeds if the password is that of `stored`, the user of that name.
    pub async fn check(
        self: &Arc<Self>,
        stored: Option<User>,
        login: &LoginRequest,
        source: std::net::IpAddr,
        on_failure: impl FnOnce(Attempt) + Send + 'static,
    ) -> Result<User, Error> {
        let attempt = Attempt::new(&login.email, source);
        self.admit(&attempt)?;
        let (passwords, LoginRequest { email, password }) = (self.clone(), login.clone());
        let check = self.in_turn(move || {
            // Again, for the attempts that were sent together and have failed meanwhile.
            passwords.admit(&attempt)?;
            let name = if stored.is_some() { email.as_str() } else { "(unknown)" };
            match stored {
                Some(user) if password_matches(&password, &user.password_hash) => return Ok(user),
                Some(_) => {}
                // As slow as a real check, so that the time tells nothing about the name.
                None => drop(hash_password(&password)),
            }
            tracing::warn!(user = name, %source, "a login failed");
            passwords.count_failure(&attempt);
            on_failure(attempt);
            Err(Error::WrongLogin)
        });
        check.await
    }

    /// The hash of a password that a user has chosen. `field` names it in a refusal.
    pub async fn accept(&self, field: &str, password: String) -> Result<String, Error> {
        check_length(field, &password)?;
        self.in_turn(move || hash_password(&password)).await
    }

    pub fn count_failure(&self, attempt: &Attempt) {
        self.throttle.lock().count_failure(attempt, self.started.elapsed());
    }

    fn admit(&self, attempt: &Attempt) -> Result<(), Error> {
        let wait = self.throttle.lock().wait(attempt, self.started.elapsed());
        if wait.is_zero() { Ok(()) } else { Err(Error::Throttled(wait.as_secs() + 1)) }
    }

    /// Once begun, `work` runs to its end even if the client hangs up.
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let _place =
            self.queue.try_acquire().map_err(|_| Error::busy("too many logins are waiting"))?;
        let turn = self.turns.clone().acquire_owned().await.map_err(Error::internal)?;
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        task.await.map_err(Error::internal)?
    }
}

pub fn check_length(field: &str, password: &str) -> Result<(), Error> {
    if password.chars().count() < MIN_CHARACTERS || password.len() > MAX_BYTES {
        return Err(Error::invalid(format!(
            "{field}: use at least {MIN_CHARACTERS} characters, and at most {MAX_BYTES} bytes"
        )));
    }
    Ok(())
}

pub fn hash_password(password: &str) -> Result<String, Error> {
    Ok(Argon2::default().hash_password(password.as_bytes()).map_err(Error::internal)?.to_string())
}

pub fn password_matches(password: &str, stored: &str) -> bool {
    PasswordHash::new(stored)
        .is_ok_and(|stored| Argon2::default().verify_password(password.as_bytes(), &stored).is_ok())
}
