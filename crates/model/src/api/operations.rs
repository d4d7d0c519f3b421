//! Logs, commands and restarts: what an admin asks of a node, and what the node answers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// On a poll's 204, once for each operation that the node is to fetch: its id.
pub const OPERATION_HEADER: &str = "selvedge-operation";
/// Of a log that comes in the answer, and not over the fabric. Its end is kept.
pub const MAX_LOG_BYTES: usize = 64 * 1024;
pub const MAX_LOG_LINES: u32 = 1000;
pub const MAX_COMMAND_BYTES: usize = 16 * 1024;

/// It names either an agent or a microservice.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct OperationRequest {
    /// A name or a uuid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// `APPLICATION/NAME`, with `@TENANT` or beside `tenant`; or a uuid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub microservice: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub operation: Operation,
    /// The caller will come over the fabric, with the answer's ticket.
    #[serde(default)]
    pub streamed: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    Logs(LogQuery),
    Exec(Exec),
    Restart,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LogQuery {
    /// Only so many of the last lines.
    pub tail: Option<u32>,
    pub since_seconds: Option<u32>,
    pub follow: bool,
    /// That of the container that ran before this one: a release that failed, or was just replaced.
    pub previous: bool,
    pub timestamps: bool,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Exec {
    pub command: Vec<String>,
    pub stdin: bool,
    pub tty: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct OperationResponse {
    /// The name of the node that answered.
    pub agent: String,
    /// What to give `/connect` as the Service, for a certificate that reaches this node's agent.
    pub subject: String,
    /// If `streamed`: what to send first. It works once, within a minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    /// Otherwise the end of the log, without control characters.
    pub text: String,
}

/// What a node is asked to do. The controller has checked the user's rights.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct OperationOrder {
    pub user: String,
    /// A workload's id. Absent for the agent itself.
    pub workload: Option<String>,
    pub operation: Operation,
    pub streamed: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum OperationReply {
    Ticket(String),
    Text(String),
    Refused(String),
}

impl Operation {
    /// For the record. A command's arguments are left out, since they may hold a password.
    pub fn describe(&self) -> String {
        match self {
            Self::Logs(_) => "log".into(),
            Self::Exec(Exec { command, .. }) => {
                let program = command.iter().flat_map(|it| it.split([' ', '='])).next();
                let program = program.unwrap_or_default().escape_debug().take(64);
                format!("exec of {}", String::from_iter(program))
            }
            Self::Restart => "restart".into(),
        }
    }

    pub fn needs_stream(&self) -> bool {
        matches!(self, Self::Exec(_) | Self::Logs(LogQuery { follow: true, .. }))
    }
}

/// A log without its colours, and with no control character but tabs and line ends.
pub fn plain_log(bytes: &[u8]) -> String {
    let (text, mut plain) = (String::from_utf8_lossy(bytes), String::new());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '\x1b' && chars.next_if_eq(&'[').is_some() {
            while chars.next_if(|c| (' '..='?').contains(c)).is_some() {}
            chars.next_if(|c| ('@'..='~').contains(c));
        } else if !c.is_control() || matches!(c, '\n' | '\t') {
            plain.push(c);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_log_cannot_steer_a_terminal() {
        let log = b"\x1b[1;31mred\x1b[0m\ta\r\n\x1b]0;title\x07\xff\x1b[";
        assert_eq!(plain_log(log), "red\ta\n]0;title\u{fffd}");
    }

    #[test]
    fn the_record_of_a_command_has_only_its_program() {
        for (command, line) in [(["psql", "secret"], "psql"), (["KEY=secret", "sh"], "KEY")] {
            let exec = Exec { command: command.map(Into::into).into(), ..Exec::default() };
            assert_eq!(Operation::Exec(exec).describe(), format!("exec of {line}"));
        }
    }
}
