//! Counts of HTTP answers, by class of status and by how long they took.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Page;

const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
const BOUNDS_MICROS: [u64; 12] = [
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    10_000_000,
];

/// Aligned so that threads which each have their own share no cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Requests {
    by_class: [AtomicU64; CLASSES.len()],
    by_time: [AtomicU64; BOUNDS_MICROS.len() + 1],
    micros: AtomicU64,
}

impl Requests {
    pub fn count(&self, status: u16, took: Duration) {
        let micros = took.as_micros() as u64;
        self.by_class[usize::from(status / 100).clamp(1, CLASSES.len()) - 1].fetch_add(1, Relaxed);
        self.by_time[BOUNDS_MICROS.partition_point(|&bound| bound < micros)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }

    /// Writes the sum of `all` as `PART_requests_total` and `PART_request_duration_seconds`.
    pub fn measure<'a>(all: impl Iterator<Item = &'a Self> + Clone, part: &str, page: &mut Page) {
        let sum = |field: &dyn Fn(&Self) -> &AtomicU64| {
            all.clone().map(|one| field(one).load(Relaxed)).sum::<u64>()
        };
        let family = page.counter(&format!("{part}_requests"), "Requests answered, by status");
        for (index, class) in CLASSES.into_iter().enumerate() {
            family.with([("class", class)], sum(&|one| &one.by_class[index]) as f64);
        }
        let bounds = BOUNDS_MICROS.iter().map(|&micros| micros as f64 / 1e6).chain([f64::INFINITY]);
        page.histogram(
            &format!("{part}_request_duration_seconds"),
            "From the head of a request to the head of its answer",
            sum(&|one| &one.micros) as f64 / 1e6,
            bounds.enumerate().map(|(i, bound)| (bound, sum(&|one| &one.by_time[i]))).collect(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_summed_and_a_bound_belongs_to_its_own_bucket() {
        let (threads, mut page) = (<[Requests; 2]>::default(), Page::default());
        threads[0].count(200, Duration::from_millis(1));
        threads[1].count(204, Duration::from_millis(2));
        threads[1].count(999, Duration::from_secs(60));
        Requests::measure(threads.iter(), "x", &mut page);
        let text = page.into_text();
        for line in [
            "x_requests_total{class=\"2xx\"} 2.0",
            "x_requests_total{class=\"5xx\"} 1.0",
            "seconds_bucket{le=\"0.001\"} 1\n",
            "seconds_bucket{le=\"10.0\"} 2\n",
            "seconds_bucket{le=\"+Inf\"} 3\n",
            "seconds_sum 60.003\n",
        ] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
