//! What passes over an operation's stream: the client's ticket, and then frames both ways.
//!
//! A frame is its kind in one byte, its length in four, and its body. The agent's last is `Exit` or
//! `Failure`. The client closes the stream when it has read that, or has lost interest.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub const TICKET_BYTES: usize = 64;
pub const MAX_BODY: usize = 32 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Stdin(Vec<u8>),
    StdinEnd,
    Resize { columns: u16, rows: u16 },
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(u8),
    Failure(String),
}

impl Frame {
    /// A longer body than [`MAX_BODY`] goes as several frames.
    pub async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (kind, body) = match self {
            Self::Stdin(bytes) => (0, &bytes[..]),
            Self::Stdout(bytes) => (1, &bytes[..]),
            Self::Stderr(bytes) => (2, &bytes[..]),
            Self::StdinEnd => (3, &[0][..]),
            Self::Resize { columns, rows } => {
                (4, &[columns.to_be_bytes(), rows.to_be_bytes()].concat()[..])
            }
            Self::Exit(code) => (5, &[*code][..]),
            Self::Failure(cause) => (6, cause.as_bytes()),
        };
        for part in body.chunks(MAX_BODY) {
            to.write_all(&[&[kind][..], &(part.len() as u32).to_be_bytes(), part].concat()).await?;
        }
        Ok(())
    }

    /// It passes over the kinds of a later release. It must not be cancelled and called again.
    pub async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        loop {
            let (kind, length) = (from.read_u8().await?, from.read_u32().await? as usize);
            if length > MAX_BODY {
                return Err(io::Error::new(ErrorKind::InvalidData, "a frame is too long"));
            }
            let mut body = vec![0; length];
            from.read_exact(&mut body).await?;
            return Ok(match (kind, &body[..]) {
                (0, _) => Self::Stdin(body),
                (1, _) => Self::Stdout(body),
                (2, _) => Self::Stderr(body),
                (3, _) => Self::StdinEnd,
                (4, &[a, b, c, d]) => Self::Resize {
                    columns: u16::from_be_bytes([a, b]),
                    rows: u16::from_be_bytes([c, d]),
                },
                (5, &[code]) => Self::Exit(code),
                (6, _) => Self::Failure(String::from_utf8_lossy(&body).into()),
                _ => continue,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn long_output_is_split_an_unknown_kind_passed_over_and_a_long_frame_refused() {
        let mut bytes = vec![99, 0, 0, 0, 1, 7];
        Frame::Stdout(vec![1; MAX_BODY + 1]).write(&mut bytes).await.unwrap();
        bytes.extend([1, 255, 255, 255, 255]);
        let from = &mut &bytes[..];
        assert_eq!(Frame::read(from).await.unwrap(), Frame::Stdout(vec![1; MAX_BODY]));
        assert_eq!(Frame::read(from).await.unwrap(), Frame::Stdout(vec![1]));
        assert_eq!(Frame::read(from).await.unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
