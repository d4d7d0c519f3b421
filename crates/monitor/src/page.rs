//! The metrics of one scrape.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Names get the prefix `selvedge_`, and counters the suffix `_total`.
#[derive(Debug)]
pub struct Page(Vec<Family>);

/// The series of one name.
#[derive(Debug)]
pub struct Family {
    name: String,
    help: &'static str,
    kind: Kind,
    series: Vec<(Vec<(&'static str, String)>, f64)>,
}

#[derive(Debug)]
enum Kind {
    Counter,
    Gauge,
    Histogram { sum: f64, buckets: Vec<(f64, u64)> },
}

impl Default for Page {
    fn default() -> Self {
        let mut page = Self(Vec::new());
        page.gauge("build_info", "The release that is running")
            .with([("version", env!("CARGO_PKG_VERSION"))], 1.0);
        page
    }
}

impl Page {
    pub fn counter(&mut self, name: &str, help: &'static str) -> &mut Family {
        self.family(name, help, Kind::Counter)
    }

    pub fn gauge(&mut self, name: &str, help: &'static str) -> &mut Family {
        self.family(name, help, Kind::Gauge)
    }

    /// Each bucket is its upper bound, and the count that no lower bucket has.
    pub(crate) fn histogram(
        &mut self,
        name: &str,
        help: &'static str,
        sum: f64,
        buckets: Vec<(f64, u64)>,
    ) {
        self.family(name, help, Kind::Histogram { sum, buckets });
    }

    /// In the format that [`CONTENT_TYPE`] names.
    pub fn into_text(self) -> String {
        let (mut registry, mut out) = (Registry::with_prefix("selvedge"), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a string cannot fail.
        let _ = text::encode(&mut out, &registry);
        out
    }

    fn family(&mut self, name: &str, help: &'static str, kind: Kind) -> &mut Family {
        self.0.push_mut(Family { name: name.into(), help, kind, series: Vec::new() })
    }
}

impl Family {
    pub fn is(&mut self, value: f64) {
        self.with([], value);
    }

    pub fn with<const N: usize>(
        &mut self,
        labels: [(&'static str, &str); N],
        value: f64,
    ) -> &mut Self {
        self.series.push((labels.map(|(name, text)| (name, text.to_owned())).into(), value));
        self
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { name, help, kind, series } in &self.0 {
            let metric_type = match kind {
                Kind::Counter => MetricType::Counter,
                Kind::Gauge => MetricType::Gauge,
                Kind::Histogram { .. } => MetricType::Histogram,
            };
            let mut family = encoder.encode_descriptor(name, help, None, metric_type)?;
            if let Kind::Histogram { sum, buckets } = kind {
                let count = buckets.iter().map(|(_, count)| count).sum();
                family.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)?;
            }
            for (labels, value) in series {
                let mut one = family.encode_family(labels)?;
                match kind {
                    Kind::Counter => one.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    _ => one.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text() {
        let mut page = Page::default();
        page.counter("things", "Things").with([("name", "a\"} 9\nb\\")], 2.0);
        page.gauge("level", "Level").is(0.5);
        let text = page.into_text();
        assert!(
            text.contains("\nselvedge_things_total{name=\"a\\\"} 9\\nb\\\\\"} 2.0\n"),
            "{text}"
        );
        assert!(text.ends_with("\nselvedge_level 0.5\n# EOF\n"), "{text}");
    }
}
