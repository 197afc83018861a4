//! The smallest change that would start a job now, found by trying changes on the planner.

use std::sync::Arc;

use super::rehearsal::Rehearsal;
use crate::model::edits::JobEdit;
use crate::model::explanation::{Prospect, Suggestion};
use crate::model::text::{duration, size};
use crate::model::{Caller, GPU, GresNeed, Job, Memory, Name, NodeCount, Per, Sharing, TimeLimit, Timestamp};
use crate::scheduler::nodes::MEMORY;
use crate::scheduler::planner::{Demand, greatest};
use crate::scheduler::records::Counters;
use crate::scheduler::state::State;

const MOST_SUGGESTED: usize = 2;
/// Where the search for a time limit begins, for a job that has none.
const LONG_MINUTES: u64 = 30 * 24 * 60;
const MEMORY_STEP_MB: u64 = 128;

/// An edit, as `sbatch` and `scontrol` spell it.
type Change = (JobEdit, String, String);

/// Something that the job could ask for less of: how much it asks for, and the change to a smaller amount.
type Dial<'a> = (u64, Box<dyn Fn(u64) -> Change + 'a>);

pub fn find(
    state: &State,
    owner: &Caller,
    job: &Arc<Job>,
    demand: &Demand,
    prospect: Option<&Prospect>,
    counters: Counters,
    now: Timestamp,
) -> Vec<Suggestion> {
    let quickly = |edit: &JobEdit| Rehearsal::new(state, counters, now).change(owner, job, std::slice::from_ref(edit));
    // Half the wait or less is worth a change. For a job that has no start at all, any start is.
    let halfway = |prospect: Option<&Prospect>| {
        prospect.and_then(|prospect| prospect.start).map_or(Timestamp::NEVER, |start| now + (start - now) / 2)
    };
    // Changes are sought by where the job would book, which is quick, and confirmed by a forecast.
    let booked = Rehearsal::new(state, counters, now).change(owner, job, &[]);

    for (last_booked, last) in [(now, now), (halfway(booked.as_ref()), halfway(prospect))] {
        let works = |change: &Change| quickly(&change.0).and_then(|it| it.start).is_some_and(|at| at <= last_booked);
        let turned = dials(state, job, demand).into_iter().filter(|(asked, dial)| *asked > 1 && works(&dial(1))).map(
            |(asked, dial)| {
                let amount = greatest(1, asked - 1, |amount| works(&dial(amount)));
                // The gap shrinks while the user reads the advice, so suggest a little less time than fits now.
                let margin = if matches!(dial(amount).0, JobEdit::TimeLimit(_)) { (amount / 10).min(5) } else { 0 };
                (amount as f64 / asked as f64, dial(amount - margin))
            },
        );
        let mut found: Vec<_> =
            turned.chain(switches(state, job).into_iter().filter(|(_, change)| works(change))).collect();
        found.sort_by(|left, right| right.0.total_cmp(&left.0));
        let confirmed = found.into_iter().take(MOST_SUGGESTED).filter_map(|(_, (edit, option, setting))| {
            let start = Rehearsal::start_after_change(state, counters, now, owner, job, &edit, last)?;
            Some(Suggestion { edit, option, setting, start: Some(start), starts_now: start == now })
        });
        let confirmed: Vec<_> = confirmed.collect();
        if !confirmed.is_empty() {
            return confirmed;
        }
    }
    Vec::new()
}

fn spelled(edit: JobEdit, option: &str, key: &str, value: impl std::fmt::Display) -> Change {
    (edit, format!("--{option} {value}"), format!("{key}={value}"))
}

fn dials<'a>(state: &State, job: &'a Job, demand: &Demand) -> Vec<Dial<'a>> {
    let needs = &job.spec.needs;
    let count = |asked: Option<u32>, edit: fn(u32) -> JobEdit, option: &'static str, key: &'static str| -> Dial<'a> {
        (asked.unwrap_or(0).into(), Box::new(move |count| spelled(edit(count as u32), option, key, count)))
    };
    let minutes = demand.time_limit.seconds().map_or(LONG_MINUTES, |seconds| seconds as u64 / 60);
    let time = |minutes: u64| {
        let seconds = minutes as i64 * 60;
        spelled(JobEdit::TimeLimit(TimeLimit::of(seconds)), "time", "TimeLimit", duration::short(seconds))
    };
    let mut dials = vec![
        (minutes, Box::new(time) as Box<dyn Fn(u64) -> Change>),
        count(needs.cpus_per_task, JobEdit::CpusPerTask, "cpus-per-task", "CPUsPerTask"),
        count(needs.tasks, JobEdit::Tasks, "ntasks", "NumTasks"),
        count(needs.tasks_per_node, JobEdit::TasksPerNode, "ntasks-per-node", "TasksPerNode"),
        count(
            needs.nodes.map(|nodes| nodes.min),
            |min| JobEdit::Nodes(NodeCount { min, max: min }),
            "nodes",
            "NumNodes",
        ),
    ];
    let memory = |asked: u64, kind: fn(u64) -> Memory, option: &'static str, key: &'static str| -> Dial<'a> {
        let change = move |steps: u64| {
            let mb = steps * MEMORY_STEP_MB;
            let text = if mb.is_multiple_of(1024) { size::format_mb(mb) } else { format!("{mb}M") };
            (JobEdit::Memory(kind(mb)), format!("--{option} {text}"), format!("{key}={mb}"))
        };
        (asked.div_ceil(MEMORY_STEP_MB), Box::new(change))
    };
    let largest_node = state.topology.nodes.iter().map(|machine| machine.capacity[MEMORY] as u64).max().unwrap_or(0);
    dials.extend(match demand.memory {
        Some(Memory::PerNode(mb)) => {
            Some(memory(if mb == 0 { largest_node } else { mb }, Memory::PerNode, "mem", "MinMemoryNode"))
        }
        Some(Memory::PerCpu(mb)) => Some(memory(mb, Memory::PerCpu, "mem-per-cpu", "MinMemoryCPU")),
        _ => None,
    });
    if let [gpus] = &needs.gres[..]
        && gpus.name == GPU
        && gpus.per == Per::Node
    {
        let kind = gpus.kind.as_ref().map_or(String::new(), |kind| format!(":{kind}"));
        let change = move |count| {
            spelled(
                JobEdit::Gres(Per::Node, vec![GresNeed { count, ..gpus.clone() }]),
                "gres",
                "Gres",
                format!("gpu{kind}:{count}"),
            )
        };
        dials.push((gpus.count, Box::new(change)));
    }
    dials
}

/// Changes that have no amount. Each has a figure from 0 to 1 for how much of the request it keeps, to rank it by.
fn switches(state: &State, job: &Job) -> Vec<(f64, Change)> {
    let needs = &job.spec.needs;
    let others =
        state.config.partitions.iter().filter(|each| !each.hidden && !job.spec.partitions.contains(&each.name));
    let moved = |name: &Name| spelled(JobEdit::Partitions(vec![name.clone()]), "partition", "Partition", name);
    let mut switches: Vec<_> = others.take(32).map(|partition| (0.75, moved(&partition.name))).collect();
    let dropped = [
        (needs.constraint.is_some(), JobEdit::Constraint(None), "constraint", "Features="),
        (!needs.required_nodes.is_empty(), JobEdit::RequiredNodes(Vec::new()), "nodelist", "ReqNodeList="),
        (
            needs.sharing == Sharing::Exclusive,
            JobEdit::Sharing(Sharing::Oversubscribe),
            "exclusive",
            "OverSubscribe=YES",
        ),
    ];
    let asked = dropped.into_iter().filter(|(is_asked, ..)| *is_asked);
    switches.extend(asked.map(|(_, edit, option, setting)| (0.5, (edit, format!("no --{option}"), setting.into()))));
    switches
}
