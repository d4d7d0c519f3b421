//! Just enough HTTP to send exact headers, and to see what arrives.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use selvedge_testkit::net::read_line;
use selvedge_testkit::{Backend, Context, Result, connect, ensure, free_address};
use serde_json::Value;

#[derive(Debug)]
pub struct Answer {
    head: Vec<String>,
    pub body: String,
}

/// Answers each request with its head, and gives `name` in the header `Backend`.
pub fn mirror(ip: IpAddr, name: &'static str) -> Result<Backend> {
    Backend::serve(free_address(ip)?, move |mut stream| {
        loop {
            let seen = read_head(stream)?.join("\n");
            let head = format!("Backend: {name}\r\nContent-Length: {}", seen.len());
            stream.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{seen}").as_bytes())?;
        }
    })
}

pub fn get(gateway: SocketAddr, target: &str, headers: &[&str]) -> Result<Answer> {
    ask(&connect(gateway)?, "GET", target, headers)
}

pub fn ask(mut stream: &TcpStream, method: &str, target: &str, headers: &[&str]) -> Result<Answer> {
    let lines: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let request = format!("{method} {target} HTTP/1.1\r\nHost: gateway.test\r\n{lines}\r\n");
    stream.write_all(request.as_bytes())?;
    let mut answer = Answer { head: read_head(stream)?, body: String::new() };
    let length = answer.header("content-length").first().map_or(Ok(0), |text| text.parse())?;
    stream.take(length).read_to_string(&mut answer.body)?;
    Ok(answer)
}

impl Answer {
    pub fn status(&self) -> &str {
        self.head[0].split(' ').nth(1).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Vec<&str> {
        values(self.head.iter().map(String::as_str), name)
    }

    /// The values of a header that reached the mirror.
    pub fn seen(&self, name: &str) -> Vec<&str> {
        values(self.body.lines(), name)
    }

    pub fn came_from(self, backend: &str) -> Result<Self> {
        ensure!(self.header("backend") == [backend], "{backend} did not send {self:?}");
        Ok(self)
    }

    pub fn refused(self, status: u16, error: &str) -> Result<Self> {
        ensure!(self.header("content-type") == ["application/json"], "not JSON: {self:?}");
        let body: Value = serde_json::from_str(&self.body).context("not JSON")?;
        let matches = self.status() == status.to_string() && body["code"] == status;
        ensure!(matches && body["error"] == error, "not {status} {error}: {self:?}");
        Ok(self)
    }
}

pub fn read_head(stream: &TcpStream) -> Result<Vec<String>> {
    std::iter::repeat_with(|| read_line(stream))
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
        .collect()
}

fn values<'a>(lines: impl Iterator<Item = &'a str>, name: &str) -> Vec<&'a str> {
    let fields = lines.filter_map(|line| line.split_once(": "));
    fields.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect()
}
