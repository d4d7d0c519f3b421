//! A real browser, used as a person would: by what the page says, with clicks and keys.

use std::cell::Cell;
use std::process::Command;

use selvedge_testkit::{Context, Namespace, Process, Result, Signal, ensure, retry};
use serde_json::{Value, json};

// WebDriver's names for keys. `SELECT_ALL` is Ctrl+A.
pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';
pub const SELECT_ALL: &str = "\u{e009}a\u{e000}";
pub const PASTE: &str = "\u{e009}v\u{e000}";

/// Debian's own, which is the one that has its python3-selenium.
const PYTHON: &str = "/usr/bin/python3";

pub struct Browser {
    driver: Process,
    asked: Cell<usize>,
}

impl Browser {
    pub fn start() -> Result<Self> {
        Self::run_by(Command::new(PYTHON))
    }

    /// Every name under `.test` leads to `ip`.
    pub fn start_with_hosts_at(ip: std::net::IpAddr) -> Result<Self> {
        let mut python = Command::new(PYTHON);
        python.env("HOST_RULES", format!("MAP *.test {ip}, "));
        Self::run_by(python)
    }

    pub fn start_in(namespace: &Namespace) -> Result<Self> {
        Self::run_by(namespace.command(PYTHON))
    }

    fn run_by(mut python: Command) -> Result<Self> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/console/chromium.py");
        let driver = Process::spawn_with_input("browser", python.arg(script))?;
        Ok(Self { driver: driver.stopped_by(Signal::TERM), asked: Cell::new(0) })
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.ask(json!(["open", url])).map(drop)
    }

    pub fn open_in_new_tab(&self, url: &str) -> Result<()> {
        self.ask(json!(["tab"]))?;
        self.open(url)
    }

    /// Clicks the first link or button with this label, once there is one.
    pub fn press(&self, label: &str) -> Result<()> {
        self.ask_until_done(json!(["press", label]))
    }

    pub fn click(&self, selector: &str) -> Result<()> {
        self.ask_until_done(json!(["click", selector]))
    }

    /// Types into a field, or gives a file's path to a file chooser.
    pub fn fill(&self, selector: &str, text: &str) -> Result<()> {
        self.ask_until_done(json!(["fill", selector, text]))
    }

    /// Types wherever the focus is.
    pub fn keys(&self, text: &str) -> Result<()> {
        self.ask(json!(["keys", text])).map(drop)
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.ask(json!(["script", format!("return {expression}")]))
    }

    /// The text of each element that matches, now.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.evaluate(&format!("{all}.map(e => e.innerText ?? e.textContent)"))?;
        Ok(serde_json::from_value(texts)?)
    }

    /// Waits for one element that matches and shows every one of `words`, and returns its text.
    pub fn see(&self, selector: &str, words: &[&str]) -> Result<String> {
        retry(&format!("{selector} to show {words:?}"), || {
            let has_words = |text: &String| words.iter().all(|word| text.contains(word));
            match self.texts(selector)?.into_iter().find(has_words) {
                Some(text) => Ok(text),
                None => selvedge_testkit::bail!("the page says:\n{}", self.texts("body")?.concat()),
            }
        })
    }

    pub fn count(&self, selector: &str, wanted: usize) -> Result<()> {
        retry(&format!("{wanted} of {selector}"), || {
            let texts = self.texts(selector)?;
            ensure!(texts.len() == wanted, "there are {texts:?}");
            Ok(())
        })
    }

    /// Every request since the last check was answered, and none with a refusal.
    pub fn check_never_refused(&self) -> Result<()> {
        let errors = self.ask(json!(["errors"]))?;
        ensure!(errors == json!([]), "the browser logged {errors:#}");
        Ok(())
    }

    /// No script has failed, the policy has refused nothing, and all requests went to one origin.
    pub fn check_clean(&self) -> Result<()> {
        let mut errors: Vec<String> = serde_json::from_value(self.ask(json!(["errors"]))?)?;
        // Refusals that the page has shown, and a controller that the test has stopped.
        errors.retain(|error| !error.contains("Failed to load") || error.contains(".js "));
        ensure!(errors.is_empty(), "the browser logged {errors:#?}");
        let outside = self.evaluate(
            "performance.getEntriesByType('resource').map(entry => entry.name)\
             .filter(url => new URL(url).origin != location.origin)",
        )?;
        ensure!(outside == json!([]), "the page asked for {outside}");
        Ok(())
    }

    fn ask_until_done(&self, request: Value) -> Result<()> {
        retry(&request.to_string(), || self.ask(request.clone())).map(drop)
    }

    fn ask(&self, request: Value) -> Result<Value> {
        self.asked.set(self.asked.get() + 1);
        let prefix = format!("answer {} ", self.asked.get());
        self.driver.type_line(&request.to_string())?;
        let line = self.driver.wait_for_line(&[&prefix])?;
        let mut answer: Value = serde_json::from_str(line.strip_prefix(&prefix).context("noise")?)?;
        ensure!(answer.get("error").is_none(), "{request} failed: {}", answer["error"]);
        Ok(answer["ok"].take())
    }
}
