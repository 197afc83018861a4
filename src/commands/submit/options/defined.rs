//! The list of options that `-v` starts with.

use super::row::Takes;
use super::{Options, Setting, are_rivals};
use crate::commands::cli;
use crate::model::text::{duration, gres, mail, moment, size};
use crate::model::{Memory, Per};

const RULE: &str = "-------------------- --------------------";

impl Options {
    /// `settings` are those that were applied, the weakest first.
    pub(super) fn note_defined<'a>(&mut self, settings: impl Iterator<Item = &'a Setting>) {
        if self.verbose == 0 {
            return;
        }
        for Setting { option, value, .. } in settings {
            let is_bare = value.is_empty() || option.takes == Takes::Nothing;
            let typed = if is_bare { "set".into() } else { String::from_utf8_lossy(value).into_owned() };
            let value = self.as_understood(option.long).unwrap_or(typed);
            self.defined.retain(|earlier, _| !are_rivals(earlier, option.long));
            self.defined.insert(option.long, value);
        }
        let needs = &self.job.spec.needs;
        if let (Some(nodes), Some(each)) = (needs.nodes, needs.tasks_per_node) {
            self.defined.entry("ntasks").or_insert(nodes.min.saturating_mul(each).to_string());
        }
    }

    /// For the options whose values are not shown as they were typed.
    fn as_understood(&self, long: &str) -> Option<String> {
        let spec = &self.job.spec;
        // Megabytes have no suffix here.
        let megabytes = |amount| match amount {
            amount if amount % 1024 == 0 => size::format_mb(amount),
            amount => amount.to_string(),
        };
        Some(match long {
            "verbose" => self.verbose.to_string(),
            "time" => spec.time_limit?.seconds().map_or("UNLIMITED".into(), duration::long),
            "time-min" => duration::long(spec.time_min?),
            "begin" => moment::iso(self.job.begin?),
            "deadline" => moment::iso(spec.deadline?),
            "nice" => spec.nice.to_string(),
            "immediate" => self.launch.immediate?.to_string(),
            "kill-on-bad-exit" => u8::from(self.launch.kill_on_bad_exit?).to_string(),
            "open-mode" => if self.launch.append? { "a" } else { "t" }.into(),
            "mail-type" => mail::format(&spec.mail.as_ref()?.events),
            "gres" => gres::format(&spec.needs.gres, Per::Node)?,
            "tmp" => megabytes(spec.needs.min_tmp_mb?),
            "mem" | "mem-per-cpu" | "mem-per-gpu" => match spec.needs.memory? {
                Memory::PerNode(amount) | Memory::PerCpu(amount) | Memory::PerGpu(amount) => megabytes(amount),
            },
            _ => return None,
        })
    }

    pub fn print_defined(&self) {
        if self.verbose == 0 {
            return;
        }
        let command = self.tool.name();
        cli::inform(command, "defined options");
        cli::inform(command, RULE);
        for (long, value) in &self.defined {
            cli::inform(command, format_args!("{long:<20}: {value}"));
        }
        cli::inform(command, RULE);
        cli::inform(command, "end of defined options");
    }
}
