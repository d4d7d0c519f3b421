//! Signing in at an identity provider that is not ours.

use selvedge_testkit::{Fleet, Result, free_address};

use super::browser::Browser;
use crate::BIN;
use crate::people::provider::{Provider, USER};

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium, and oidc-provider-mock"]
fn single_sign_on_returns_to_the_page_that_was_wanted_or_says_why_not() -> Result<()> {
    let browser = Browser::start()?;
    let mut fleet = Fleet::prepare(BIN)?;
    let provider = Provider::start(free_address(fleet.ip("provider"))?)?;
    fleet.set_variable("SSL_CERT_FILE", &provider.ca().to_string_lossy());
    fleet.start_controller_with(&provider.flags().each_ref().map(String::as_str))?;
    fleet.apply(
        "kind: TFRTenant\nmetadata: {name: acme}\nspec: {}\n---\n\
         kind: Grant\nmetadata: {name: helpers}\nspec: {tenant: acme, groups: [support], role: viewer}\n",
    )?;
    let console = format!("https://{}/", fleet.controller_address());
    let wanted = format!("{console}#/grants?q=help");

    browser.open(&format!("{console}?code=stray&state=stray"))?;
    browser.see(".sign-in", &["did not begin that sign-in"])?;
    assert_eq!(browser.evaluate("location.search")?, "");

    browser.open(&wanted)?;
    browser.press("Single sign-on")?;
    browser.press("Deny")?;
    browser.see(".sign-in .note", &["the sign-in failed"])?;
    assert_eq!(browser.evaluate("location.href")?, wanted);

    browser.press("Single sign-on")?;
    browser.press(USER)?;
    browser.see("tr", &["helpers", "support"])?;
    assert_eq!(browser.evaluate("location.href")?, wanted);
    let in_history = "navigation.entries().some(entry => entry.url.includes('code='))";
    assert_eq!(browser.evaluate(in_history)?, false);
    assert_eq!(browser.evaluate("sessionStorage.getItem('selvedge.sso') === null")?, true);

    browser.open(&format!("{console}?reloaded#/me"))?;
    browser.see("main", &[USER, "viewer of acme", "support", "Signed in until", "--sso"])?;
    fleet.cli(&["user", "delete", USER])?.ok()?;
    browser.see(".sign-in", &["Your session has ended"])?;
    browser.check_clean()
}
