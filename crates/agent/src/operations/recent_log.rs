//! The agent's own last lines of log, for `selvedge logs`.

use std::collections::VecDeque;
use std::time::Instant;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use selvedge_model::api::{LogQuery, plain_log};
use tokio::sync::watch;

const MAX_BYTES: usize = 256 * 1024;

#[derive(Clone, Default)]
pub struct RecentLog(watch::Sender<Lines>);

#[derive(Default)]
struct Lines {
    kept: VecDeque<(Instant, String)>,
    bytes: usize,
    /// How many older ones have made way.
    dropped: usize,
}

impl RecentLog {
    pub fn push(&self, line: &[u8]) {
        let line = plain_log(line);
        self.0.send_modify(|lines| {
            lines.bytes += line.len();
            lines.kept.push_back((Instant::now(), line));
            while lines.bytes > MAX_BYTES
                && let Some((_, oldest)) = lines.kept.pop_front()
            {
                (lines.bytes, lines.dropped) = (lines.bytes - oldest.len(), lines.dropped + 1);
            }
        });
    }

    /// A slow reader holds nothing up, and is told what it has missed.
    pub(super) fn read(&self, query: LogQuery) -> BoxStream<'static, String> {
        let lines = self.0.subscribe();
        let wanted = {
            let Lines { kept, dropped, .. } = &*lines.borrow();
            let is_recent = |(at, _): &&(Instant, _)| {
                query.since_seconds.is_none_or(|most| at.elapsed().as_secs() <= most.into())
            };
            let recent = kept.iter().rev().take_while(is_recent).count();
            let end = dropped + kept.len();
            end - query.tail.map_or(recent, |tail| recent.min(tail as usize))..end
        };
        let next = move |(mut lines, at): (watch::Receiver<Lines>, usize)| async move {
            if !query.follow && at >= wanted.end {
                return None;
            }
            let now = lines.wait_for(|it| at < it.dropped + it.kept.len()).await.ok()?;
            let (text, at) = match at.checked_sub(now.dropped) {
                Some(index) => (now.kept[index].1.clone(), at + 1),
                None => (format!("({} lines are left out)\n", now.dropped - at), now.dropped),
            };
            drop(now);
            Some((text, (lines, at)))
        };
        stream::unfold((lines, wanted.start), next).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reader_gets_the_tail_and_one_that_falls_behind_is_told() {
        let log = RecentLog::default();
        ["a", "b", "c"].iter().for_each(|line| log.push(line.as_bytes()));
        let query = LogQuery { tail: Some(2), ..LogQuery::default() };
        assert_eq!(log.read(query).collect::<String>().await, "bc");

        let mut follower = log.read(LogQuery { follow: true, ..query });
        log.push(&[b'x'; MAX_BYTES]);
        assert_eq!(follower.next().await.unwrap(), "(2 lines are left out)\n");
        assert_eq!(follower.next().await.unwrap().len(), MAX_BYTES);
    }
}
