//! The web console in Chromium, against real controllers and agents.

mod access;
mod browser;
mod faults;
mod first_fleet;
mod large_fleet;

use selvedge_testkit::{Fleet, Result};

use self::browser::{Browser, ENTER, TAB};
use crate::BIN;

const PASSWORD: &str = "correct horse battery";

fn start_fleet(args: &[&str]) -> Result<Fleet> {
    Fleet::start_with(BIN, &[&["--admin-password", PASSWORD], args].concat())
}

fn url(fleet: &Fleet, page: &str) -> String {
    format!("https://{}/#/{page}", fleet.controller_address())
}

/// By the keyboard alone.
fn sign_in(browser: &Browser, fleet: &Fleet) -> Result<()> {
    browser.open(&url(fleet, ""))?;
    browser.count("[name=user]:focus", 1)?;
    browser.keys(&format!("admin{TAB}{PASSWORD}{ENTER}"))?;
    browser.see(".bar", &["admin"]).map(drop)
}
