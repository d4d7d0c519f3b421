//! Open files and sockets, passed over a Unix socket by `SCM_RIGHTS`.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// The kernel's limit for one message.
pub const MAX_AT_ONCE: usize = 253;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_AT_ONCE));
/// Added to the longest pause, this is within the 20 s after which peers give up a silent link.
const ROOM_LIMIT: Duration = Duration::from_secs(5);
const ROOM_POLL: Duration = Duration::from_millis(1);

/// On a stream socket, give only one byte, so that the message cannot be split.
pub fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let attempt = || sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
    once_there_is_room(ROOM_LIMIT, attempt)
}

/// The descriptors that all of a user's processes have in flight count against the sender's limit
/// on open files. No event says that receivers have taken some.
fn once_there_is_room(
    limit: Duration,
    mut attempt: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<()> {
    let deadline = Instant::now() + limit;
    loop {
        match retry_on_intr(&mut attempt) {
            Err(Errno::TOOMANYREFS) if Instant::now() < deadline => std::thread::sleep(ROOM_POLL),
            Err(Errno::TOOMANYREFS) => {
                let advice = "too many sockets are in flight; raise the limit on open files";
                return Err(io::Error::new(io::ErrorKind::QuotaExceeded, advice));
            }
            sent => return Ok(sent.map(drop)?),
        }
    }
}

/// Returns the number of bytes, which is 0 once the peer has gone.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut slices = [IoSliceMut::new(buffer)];
    let message =
        retry_on_intr(|| recvmsg(&socket, &mut slices, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let mut descriptors = Vec::new();
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = part {
            descriptors.extend(received);
        }
    }
    if message.flags.contains(ReturnFlags::CTRUNC) {
        let advice = "there is no room for the sockets; raise the limit on open files";
        return Err(io::Error::new(io::ErrorKind::QuotaExceeded, advice));
    }
    Ok((message.bytes, descriptors))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_waits_for_descriptors_in_flight_but_not_for_ever() {
        let full = Err(Errno::TOOMANYREFS);
        let mut answers = [full, full, Ok(1)].into_iter();
        once_there_is_room(Duration::from_secs(600), || answers.next().unwrap()).unwrap();
        let error = once_there_is_room(Duration::ZERO, || full).unwrap_err();
        assert!(error.to_string().contains("limit on open files"));
    }
}
