//! What `srun` can ask to be told of each task: its binding, its process, its start and its end.

use nix::unistd::Pid;

use super::binding;
use crate::model::text::moment;
use crate::model::{Exit, Grant, IndexSet};
use crate::node::hardware::now;
use crate::node::host::Host;
use crate::protocol::step::{Launch, Narration};

pub struct Narrator<'a> {
    pub host: &'a Host,
    pub grant: &'a Grant,
    pub launch: &'a Launch,
    pub asked: &'a Narration,
}

impl Narrator<'_> {
    pub fn opening(&self) -> String {
        let Some(level) = &self.asked.level else { return String::new() };
        let (level, tasks) = (level.replace(char::is_control, "?"), self.launch.ranks.len());
        self.logged(format!("debug levels are stderr='{level}'")) + &self.logged(format!("starting {tasks} tasks"))
    }

    /// `index` is the task's position among this node's.
    pub fn start(&self, index: usize, pid: Pid) -> String {
        let Self { host, grant, launch, asked } = *self;
        let (node, rank) = (&host.node.name, launch.ranks[index]);
        let mut lines = self.logged(format!("task {rank} ({pid}) started {}", moment::iso(now())));
        if asked.level.as_ref().is_some_and(|level| !matches!(level.as_str(), "verbose" | "4")) {
            let (cpus, gpus) = (binding::cpus(host, grant, launch, index), binding::gpus(host, grant, launch, index));
            lines += &self.logged(format!("debug:  task {rank} is bound to CPUs [{cpus}] and GPUs [{gpus}]"));
        }
        if asked.cpu_binding {
            let (kind, cpus) = match binding::cpus(host, grant, launch, index) {
                unbound if unbound.is_empty() => ("NONE", host.cpus.iter().flatten().copied().collect()),
                cpus => ("MASK", cpus),
            };
            lines += &format!("cpu-bind={kind} - {node}, task {rank:2} {index:2} [{pid}]: mask {} set\n", mask(&cpus));
        }
        if asked.gpu_binding {
            let (own, all) = (binding::gpus(host, grant, launch, index), grant.gpus());
            let list = |numbers: Vec<u32>| numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
            let in_step = (0..).zip(all.iter()).filter(|(_, gpu)| own.contains(*gpu)).map(|(position, _)| position);
            let (global, local) = (list(own.iter().collect()), list(in_step.collect()));
            let (own, all) = (mask(&own), mask(&all));
            lines += &format!(
                "gpu-bind: usable_gres={own}; bit_alloc={all}; local_inx={index}; global_list={global}; local_list={local}\n"
            );
        }
        if asked.stopped_tasks {
            let program = launch.programs.get(index).or(launch.programs.first()).and_then(|line| line.first());
            let program = String::from_utf8_lossy(program.map_or(&[], |name| name)).replace(char::is_control, "?");
            lines += &format!("srun: task:{rank}, host:{node}, pid:{pid}, executable:{program}\n");
        }
        lines
    }

    pub fn end(&self, rank: u32, pid: Pid, exit: Exit) -> String {
        self.logged(match exit.signal {
            0 => format!("task {rank} ({pid}) exited with exit code {}.", exit.code),
            signal => format!("task {rank} ({pid}) exited. Killed by signal {signal}."),
        })
    }

    fn logged(&self, text: String) -> String {
        if self.asked.level.is_some() { format!("slurmstepd: {text}\n") } else { String::new() }
    }
}

/// In hexadecimal, of any length.
fn mask(set: &IndexSet) -> String {
    let digit = |place: u32| (0..4).filter(|bit| set.contains(place * 4 + bit)).map(|bit| 1 << bit).sum::<u8>();
    let digits: String = (0..=set.last().unwrap_or(0) / 4).rev().map(|place| format!("{:x}", digit(place))).collect();
    format!("0x{digits}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mask_is_as_long_as_its_highest_bit() {
        let masks = [vec![], vec![0, 1, 4], vec![68]].map(|bits| super::mask(&bits.into_iter().collect()));
        assert_eq!(masks, ["0x0", "0x13", "0x100000000000000000"]);
    }
}
