//! The map and the lists with 3,000 declared nodes.

use selvedge_testkit::Result;

use super::browser::Browser;
use super::{sign_in, start_fleet};

const EDGES: usize = 3000;

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium"]
fn three_thousand_nodes_fit_on_a_screen_and_any_one_is_three_clicks_or_a_search_away() -> Result<()>
{
    let browser = Browser::start()?;
    let fleet = start_fleet(&[])?;
    let edge = |number| {
        format!(
            "apiVersion: iofog.org/v3\nkind: Agent\nmetadata: {{name: site-{number}}}\n\
             spec: {{host: site.invalid}}\n---\n"
        )
    };
    let yaml = fleet.hub_yaml("hub") + &(1..=EDGES).map(edge).collect::<String>();
    fleet.cli_with_input(&["apply", "-f", "-"], &yaml)?.ok()?;
    sign_in(&browser, &fleet)?;

    browser.count(".tile", 8)?;
    browser.see(".tile", &["site-1 … site-375", "0 of 375 nodes online"])?;
    let height = browser.evaluate("document.querySelector('.drawing').offsetHeight")?;
    assert!(height.as_u64().is_some_and(|pixels| pixels < 700), "{height}");
    browser.press("site-1 … site-375")?;
    browser.press("site-1 … site-47")?;
    browser.press("site-1 … site-12")?;
    browser.count(".node.edge", 12)?;
    browser.press("Whole fleet")?;
    browser.count(".tile", 8)?;
    browser.keys("/site-2999")?;
    browser.count(".node.edge", 1)?;
    browser.see(".node.edge", &["site-2999", "Not joined"])?;

    browser.press("Nodes")?;
    browser.see(".pager", &["1–50 of 3,001"])?;
    browser.press("Name")?;
    browser.press("Next")?;
    browser.see("tbody tr:first-child", &["site-50\t"])?;
    browser.check_clean()
}
