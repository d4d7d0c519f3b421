//! The web console in Chromium, against real controllers and agents.

mod access;
pub mod browser;
mod faults;
mod first_fleet;
mod large_fleet;

use selvedge_testkit::{Fleet, Result};

use self::browser::{Browser, ENTER, TAB};
use crate::BIN;

pub const PASSWORD: &str = "correct horse battery";

fn start_fleet(args: &[&str]) -> Result<Fleet> {
    Fleet::start_with(BIN, &[&["--admin-password", PASSWORD], args].concat())
}

fn sign_in(browser: &Browser, fleet: &Fleet) -> Result<()> {
    sign_in_at(browser, &format!("https://{}/", fleet.controller_address()))
}

/// By the keyboard alone.
pub fn sign_in_at(browser: &Browser, url: &str) -> Result<()> {
    browser.open(url)?;
    browser.count("[name=user]:focus", 1)?;
    browser.keys(&format!("admin{TAB}{PASSWORD}{ENTER}"))?;
    browser.see(".bar", &["admin"]).map(drop)
}
