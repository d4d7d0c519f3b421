//! One line on a terminal that shows long work going on. A pipe or a log gets nothing.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::printable;

const TICK: Duration = Duration::from_millis(100);

/// The line is cleared when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start(work: &str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
            .expect("the template is well-formed");
        let progress = Self(
            ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear),
        );
        progress.show(work);
        progress.0.enable_steady_tick(TICK);
        progress
    }

    pub fn show(&self, work: &str) {
        self.0.set_message(printable(work).replace('\n', " "));
    }

    /// Shows `work` until `future` is done.
    pub async fn during<T>(work: &str, future: impl Future<Output = T>) -> T {
        let _shown = Self::start(work);
        future.await
    }
}
