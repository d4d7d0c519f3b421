//! Asking for a password.

use std::io::IsTerminal;

use anyhow::{Context, ensure};

#[derive(clap::Args)]
#[group(skip)]
pub struct Password {
    /// Read passwords from stdin, one on each line, instead of asking for them
    #[arg(long)]
    password_stdin: bool,
}

impl Password {
    pub fn read(&self, prompt: &str) -> anyhow::Result<String> {
        let stdin = std::io::stdin();
        if self.password_stdin {
            let line = stdin.lines().next().context("stdin holds no password")?;
            return Ok(line
                .context("cannot read the password")?
                .trim_start_matches('\u{feff}')
                .into());
        }
        ensure!(stdin.is_terminal(), "there is no terminal to ask on; give --password-stdin");
        Ok(rpassword::prompt_password(format!("{prompt}: "))?)
    }

    /// On a terminal it is asked for twice, since nobody sees a slip.
    pub fn choose(&self) -> anyhow::Result<String> {
        let password = self.read("New password")?;
        ensure!(self.password_stdin || self.read("Again")? == password, "the two passwords differ");
        Ok(password)
    }
}
