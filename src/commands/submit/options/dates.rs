//! Whether `--begin`, `--time-min` and `--deadline` can all be met.

use super::{Mistake, Options};

impl Options {
    pub(super) fn check_dates(&self) -> Result<(), Mistake> {
        let Some(deadline) = self.job.spec.deadline.filter(|_| self.launch.job.is_none()) else { return Ok(()) };
        if self.job.begin.is_some_and(|begin| begin > deadline) {
            return Err(Mistake::error("Incompatible begin and deadline time specification")
                .hint("--begin must come before --deadline"));
        }
        let earliest = self.job.begin.unwrap_or(self.now).max(self.now);
        if self.job.spec.time_min.is_some_and(|least| least > deadline - earliest) {
            let cause = "Invalid time-min specification (exceeds job's time or other limits)";
            return Err(Mistake::error(format_args!("{}: {cause}", self.tool.refusal()))
                .hint("the job could not run for its --time-min before its --deadline"));
        }
        Ok(())
    }
}
