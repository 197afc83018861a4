//! A job in the queue, and what its fields are worked out from.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::cells::{self, NA, filled, granted_hosts};
use crate::commands::table::Cell;
use crate::commands::table::json::Parser;
use crate::model::text::{filename, gres};
use crate::model::*;
use crate::protocol::views::{JobView, gres_in_use, job_label, task_label};

/// What all the rows of one listing share.
#[derive(Default)]
pub struct Listing {
    pub now: Timestamp,
    pub cluster: Name,
    /// `--noconvert`.
    pub in_megabytes: bool,
    pub expand_patterns: bool,
    pub parser: Parser,
}

#[derive(Clone, Copy)]
pub struct JobRow<'a> {
    pub view: &'a JobView,
    pub job: &'a Job,
    pub listing: &'a Listing,
}

impl<'a> JobRow<'a> {
    pub fn new(view: &'a JobView, listing: &'a Listing) -> Self {
        Self { view, job: &view.job, listing }
    }

    pub fn grants(&self) -> &'a [Grant] {
        self.job.run().map_or(&[], |run| &run.nodes)
    }

    pub fn needs(&self) -> &'a Needs {
        &self.job.spec.needs
    }

    pub fn mail(&self) -> Option<&'a Mail> {
        self.job.spec.mail.as_deref().filter(|mail| !mail.events.is_empty())
    }

    pub fn label(&self) -> Cell<'a> {
        if self.job.has_relatives() { job_label(self.job).into() } else { self.job.id.0.into() }
    }

    pub fn rank(&self) -> u64 {
        rank(self.job.array_id(), self.job.task().filter(|_| !self.job.is_pending()))
    }

    pub fn array_task(&self) -> Cell<'a> {
        let first = self.job.task().or_else(|| self.job.waiting_tasks()?.first());
        Cell::or(first.zip(task_label(self.job)).map(|(first, label)| cells::measure(first.into(), label)), NA)
    }

    pub fn eligible(&self) -> Option<Timestamp> {
        self.job.eligible.or(self.job.begin.filter(|begin| *begin > self.listing.now && self.job.hold.is_none()))
    }

    /// Every event that could start a waiting job tries it, so it has been considered up to now.
    pub fn last_considered(&self) -> Timestamp {
        let started = self.job.run().map(|run| run.started);
        started.or(self.job.eligible.and(Some(self.listing.now))).unwrap_or(self.job.submitted)
    }

    pub fn waited(&self) -> Seconds {
        let now = self.listing.now;
        self.view.start(now).map_or(now, |start| start.min(now)) - self.job.submitted
    }

    pub fn end(&self) -> Cell<'a> {
        let unknown = if self.job.is_pending() { Cell::Absent(NA) } else { Cell::Unbounded("NONE") };
        self.view.end(self.listing.now).map_or(unknown, Cell::Moment)
    }

    pub fn time_left(&self) -> Cell<'a> {
        cells::bound(self.job.time_left(self.listing.now).map(|left| Cell::Short(left.max(0))))
    }

    pub fn suspended_since(&self) -> Option<Timestamp> {
        Some(self.job.run()?.suspension?.since)
    }

    pub fn derived_exit(&self) -> Exit {
        self.job.run().map(|run| run.derived_exit).unwrap_or_default()
    }

    /// Of a completing job, those that are not yet clear.
    pub fn nodes(&self) -> Cell<'a> {
        let is_completing = self.job.state() == JobState::Completing;
        granted_hosts(self.grants().iter().filter(|grant| !(is_completing && grant.finished)), "")
    }

    pub fn nodes_or_reason(&self) -> Cell<'a> {
        use JobState::*;
        match self.job.state() {
            Pending | SpecialExit | Failed | Timeout | OutOfMemory | Deadline => {
                ["(", &self.view.reason, ")"].concat().into()
            }
            _ => self.nodes(),
        }
    }

    pub fn most_nodes(&self) -> u32 {
        let asked = self.needs().nodes.filter(|_| self.job.run().is_none());
        asked.map_or(0, |count| count.max).max(self.view.nodes)
    }

    /// Slurm also gives a range for a held job that says nothing of how its tasks lie.
    pub fn node_range(&self) -> Cell<'a> {
        let needs = self.needs();
        let is_plain = needs.cpus_per_task.unwrap_or(1) == 1 && needs.tasks_per_node.is_none();
        match self.job.run() {
            None if needs.nodes.is_some() || (is_plain && self.job.hold.is_some()) => {
                format!("{}-{}", self.view.nodes, self.most_nodes()).into()
            }
            _ => self.view.nodes.into(),
        }
    }

    pub fn tasks(&self) -> u64 {
        let asked = |counts: Counts| {
            counts.tasks.unwrap_or_else(|| self.view.tres().nodes.saturating_mul(counts.tasks_per_node.unwrap_or(1)))
        };
        match self.grants().iter().map(|grant| u64::from(grant.tasks)).sum() {
            0 => asked(Counts::of(self.needs())),
            placed => placed,
        }
    }

    pub fn tasks_per_part(&self) -> String {
        let needs = self.needs();
        let (socket, core) = (Cell::or(needs.tasks_per_socket, "*"), Cell::or(needs.tasks_per_core, "*"));
        format!("{}:0:{socket}:{core}", needs.tasks_per_node.unwrap_or(0))
    }

    pub fn topology(&self) -> String {
        let needs = self.needs();
        let parts = [needs.min_sockets, needs.min_cores_per_socket, needs.threads_per_core];
        parts.map(|part| Cell::or(part, "*").to_string()).join(":")
    }

    pub fn cpus_per_node(&self) -> u32 {
        let needs = self.needs();
        let for_tasks = needs.cpus_per_task.unwrap_or(1).saturating_mul(needs.tasks_per_node.unwrap_or(1));
        for_tasks.max(needs.min_cpus_per_node.unwrap_or(1))
    }

    /// The job's memory, if it is counted in this way.
    pub fn memory(&self, counted: fn(u64) -> Memory) -> Option<u64> {
        let memory = self.job.terms.memory.unwrap_or(Memory::PerNode(0));
        Some(memory.megabytes()).filter(|size| counted(*size) == memory)
    }

    pub fn size(&self, megabytes: u64) -> Cell<'a> {
        if self.listing.in_megabytes { cells::unconverted(megabytes) } else { cells::megabytes(megabytes) }
    }

    pub fn sharing(&self) -> &'static str {
        match self.needs().sharing {
            Sharing::Default => "OK",
            Sharing::Exclusive => "NO",
            Sharing::ExclusiveUser => "USER",
            Sharing::Oversubscribe => "YES",
        }
    }

    /// As JSON has it.
    pub fn sharing_word(&self) -> &'static str {
        match self.needs().sharing {
            Sharing::Default => "",
            Sharing::Exclusive => "none",
            Sharing::ExclusiveUser => "user",
            Sharing::Oversubscribe => "oversubscribe",
        }
    }

    /// Those of Slurm's flags that say what was asked for.
    pub fn flags(&self) -> String {
        let flags = [
            (self.job.spec.kill_on_invalid_dependency == Some(true), "KILL_INVALID_DEPENDENCY"),
            (self.job.spec.kill_on_invalid_dependency == Some(false), "NO_KILL_INVALID_DEPENDENCY"),
            (self.needs().spread, "SPREAD_JOB"),
            (self.needs().use_min_nodes, "PREFER_MINIMUM_NODE_COUNT"),
            (self.job.component().is_some(), "HETEROGENEOUS_JOB"),
        ];
        flags.iter().filter(|(is_set, _)| *is_set).map(|(_, name)| *name).collect::<Vec<_>>().join(",")
    }

    pub fn gres(&self, per: Per) -> Cell<'a> {
        Cell::or(gres::format(&self.needs().gres, per), NA)
    }

    pub fn annotation<T>(&self, of: fn(&Annotations) -> &Option<T>) -> Option<&'a T> {
        of(self.job.spec.annotations.as_ref()?).as_ref()
    }

    pub fn per_task(&self) -> Cell<'a> {
        let cpus = self.needs().cpus_per_task.map(|cpus| format!("cpu={cpus}"));
        let gres = gres::format(&self.needs().gres, Per::Task);
        filled(cpus.into_iter().chain(gres).collect::<Vec<_>>().join(","), NA)
    }
}

/// By array, then by task, with those that wait last.
pub fn rank(array: JobId, started_task: Option<u32>) -> u64 {
    const LAST: u32 = u32::MAX >> 1;
    u64::from(array.0) << 31 | u64::from(started_task.map_or(LAST, |task| task.min(LAST)))
}

pub fn priority_fraction(priority: u32) -> Cell<'static> {
    Cell::Real(f64::from(priority) / f64::from(u32::MAX), 14)
}

pub fn granted_gres(grant: &Grant) -> String {
    grant.gres.iter().map(|gres| gres_in_use(gres, !gres.devices.is_empty())).collect::<Vec<_>>().join(",")
}

/// The path of a batch script's stream of this descriptor. Standard error has none unless it was given one.
pub fn stream(job: &Job, descriptor: usize, expand_patterns: bool) -> Option<String> {
    let files = &job.spec.files;
    let default_output = if job.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let pattern = match (descriptor, [&files.stdin, &files.stdout, &files.stderr][descriptor]) {
        _ if !job.has_script() => return None,
        (_, Some(given)) => given.as_slice(),
        (0, None) => b"/dev/null",
        (1, None) => default_output.as_bytes(),
        (_, None) => return None,
    };
    let path = |bytes| Path::new(std::ffi::OsStr::from_bytes(bytes));
    Some(match expand_patterns {
        true => filename::batch_streams(job)[descriptor].to_string_lossy().into(),
        false => path(&files.work_dir).join(path(pattern)).to_string_lossy().into(),
    })
}
