//! wrk, with a cookie that names each tenant in turn.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::tools;

const CONNECTIONS: u32 = 64;

pub struct Load {
    script: NamedTempFile,
}

pub struct Served {
    pub per_second: f64,
    pub p99_millis: f64,
}

impl Load {
    pub fn over(tenants: usize) -> Result<Self> {
        let script = NamedTempFile::new()?;
        let lua = format!(
            r#"local requests, turn = {{}}, 0
            function init()
              for index = 0, {tenants} - 1 do
                local cookie = "theme=dark; tfNamespace=tenant-" .. index
                requests[index] = wrk.format("GET", "/v1/items", {{Cookie = cookie}})
              end
            end
            function request()
              turn = (turn + 1) % {tenants}
              return requests[turn]
            end
            function done(summary, latency)
              print("p99-micros: " .. latency:percentile(99))
            end"#
        );
        std::fs::write(&script, lua)?;
        Ok(Self { script })
    }

    pub fn run(&self, gateway: SocketAddr, seconds: u64) -> Result<Served> {
        let script =
            self.script.path().to_str().context("the temporary directory has an odd name")?;
        let url = format!("http://{gateway}/");
        let report = tools::wrk_report(&url, CONNECTIONS, &["--script", script], seconds)?;
        Ok(Served {
            per_second: tools::number_after("Requests/sec:", &report)?,
            p99_millis: tools::number_after("p99-micros:", &report)? / 1000.0,
        })
    }
}
