//! Why a job waits. Worked out when asked, by the checks that the pass itself makes, so it is never out of date.

use crate::model::{Job, JobRef, Name, Outcome, Timestamp};
use crate::scheduler::jobs::{Wait, gate};
use crate::scheduler::plan::ShapeHash;
use crate::scheduler::planner::Demand;
use crate::scheduler::state::State;

impl State {
    /// Why a pending job waits.
    pub fn wait(&self, job: &Job, now: Timestamp) -> Wait {
        let own = self.own_wait(job, now);
        let is_for_room = |wait: &Wait| matches!(wait, Wait::Resources | Wait::Priority);
        let Some(component) = job.component().filter(|_| is_for_room(&own)) else { return own };
        let mut of_leader = None;
        for other in self.members(component.leader).filter(|other| other.id != job.id && other.is_pending()) {
            match self.own_wait(other, now) {
                wait if is_for_room(&wait) => of_leader = of_leader.or((!other.is_follower()).then_some(wait)),
                // The planner notes on the leader what holds for them all.
                wait @ Wait::ComponentsClash => return wait,
                wait => return Wait::Component(JobRef::part_of(other, None).to_string(), Box::new(wait)),
            }
        }
        of_leader.unwrap_or(own)
    }

    fn own_wait(&self, job: &Job, now: Timestamp) -> Wait {
        if let Some(wait) = gate(job, now) {
            return wait;
        }
        if self.is_throttled(job) {
            return Wait::Throttle;
        }
        let partitions = job.spec.partitions.iter().filter_map(|name| self.partition_index(name));
        let waits = partitions.map(|partition| self.wait_in(job, partition, now));
        waits
            .reduce(|best, next| if next.nearness() > best.nearness() { next } else { best })
            .unwrap_or(Wait::PartitionGone)
    }

    fn wait_in(&self, job: &Job, partition: usize, now: Timestamp) -> Wait {
        let is_first = self.config.partitions[partition].name == job.spec.partitions[0];
        let (limit, nodes) = if is_first {
            (job.terms.time_limit, job.terms.requested.nodes as u32)
        } else {
            let demand = Demand::new(self, job, partition);
            (demand.time_limit, demand.min_nodes)
        };
        let obstacle = || {
            let obstacles = Some(&self.plan.obstacles).filter(|obstacles| !obstacles.is_empty())?;
            obstacles.get(&ShapeHash::of(job, partition)).cloned()
        };
        let is_next = || {
            self.plan.heads.get(partition).copied().flatten().is_some_and(|head| head.job == job.id && !head.outranked)
        };
        (self.bar_in(job, partition, limit, nodes, now))
            .or_else(obstacle)
            .or_else(|| self.short_license(job, now).map(Wait::License))
            .unwrap_or_else(
                || if is_next() || job.spec.reservation.is_some() { Wait::Resources } else { Wait::Priority },
            )
    }

    /// The reason that `squeue` shows, in any state.
    pub fn reason(&self, job: &Job, now: Timestamp) -> Name {
        let exit = job.exit();
        Name::new_static(match job.verdict().map(|(_, outcome)| outcome) {
            None if job.hold.is_some() || job.is_pending() => return self.wait(job, now).reason(),
            Some(Outcome::Exited) if exit.signal != 0 => {
                return format!("RaisedSignal:{}({})", exit.signal, describe_signal(exit.signal.into())).into();
            }
            Some(Outcome::Exited) if exit.code != 0 => "NonZeroExitCode",
            Some(_) if job.ended_idle().is_some() => "GpusIdle",
            Some(Outcome::TimedOut) => "TimeLimit",
            Some(Outcome::Deadline) => "DeadLine",
            Some(Outcome::OutOfMemory) => "OutOfMemory",
            Some(Outcome::NodeFailed(_)) => "NodeDown",
            Some(Outcome::LaunchFailed(_)) => "JobLaunchFailure",
            Some(Outcome::DependencyNeverSatisfied) => "DependencyNeverSatisfied",
            _ => "None",
        })
    }
}

/// As the C library puts it.
fn describe_signal(signal: i32) -> &'static str {
    match signal {
        libc::SIGHUP => "Hangup",
        libc::SIGINT => "Interrupt",
        libc::SIGQUIT => "Quit",
        libc::SIGILL => "Illegal instruction",
        libc::SIGABRT => "Aborted",
        libc::SIGBUS => "Bus error",
        libc::SIGFPE => "Floating point exception",
        libc::SIGKILL => "Killed",
        libc::SIGUSR1 => "User defined signal 1",
        libc::SIGSEGV => "Segmentation fault",
        libc::SIGUSR2 => "User defined signal 2",
        libc::SIGPIPE => "Broken pipe",
        libc::SIGALRM => "Alarm clock",
        libc::SIGTERM => "Terminated",
        libc::SIGXCPU => "CPU time limit exceeded",
        libc::SIGXFSZ => "File size limit exceeded",
        _ => "Unknown signal",
    }
}
