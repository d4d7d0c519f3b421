//! The web console in Chromium, against real controllers and agents.

mod access;
pub mod browser;
mod faults;
mod first_fleet;
mod large_fleet;
mod roles;
mod sso;
mod workloads;

use selvedge_testkit::{Fleet, Result};

use self::browser::{Browser, ENTER, TAB};
use crate::BIN;

pub const PASSWORD: &str = "correct horse battery";
/// Any control that would change something, and any refusal. A trace changes nothing.
const CHANGING_CONTROLS: &str = "main :is(form, .button, .primary, button.link, .actions button, \
    [role=alert]):not(.trace *, [href^='#/?service='])";

fn start_fleet(args: &[&str]) -> Result<Fleet> {
    Fleet::start_with(BIN, &[&["--admin-password", PASSWORD], args].concat())
}

fn sign_in(browser: &Browser, fleet: &Fleet) -> Result<()> {
    sign_in_at(browser, &format!("https://{}/", fleet.controller_address()))
}

/// By the keyboard alone.
pub fn sign_in_at(browser: &Browser, url: &str) -> Result<()> {
    sign_in_as(browser, url, "admin")
}

fn sign_in_as(browser: &Browser, url: &str, user: &str) -> Result<()> {
    browser.open(url)?;
    browser.count("[name=user]:focus", 1)?;
    browser.keys(&format!("{user}{TAB}{PASSWORD}{ENTER}"))?;
    browser.see(".bar", &[user]).map(drop)
}
