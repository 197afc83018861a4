//! A node's state in Slurm's words.

use super::{NodeView, gres_in_use, gres_label};
use crate::model::{GresGrant, InitialState, Notice, Power, PowerRequest};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub planned: bool,
    pub maintenance: bool,
    pub silent: bool,
    pub completing: bool,
    pub drain: bool,
    pub reserved: bool,
    pub base: BaseState,
    pub cloud: bool,
    pub dynamic: bool,
    pub reboot_requested: bool,
    pub reboot_issued: bool,
    pub power_down: bool,
    pub powering_down: bool,
    pub powered_down: bool,
    pub powering_up: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BaseState {
    #[default]
    Unknown,
    Down,
    Idle,
    Allocated,
    Mixed,
    Future,
}

impl NodeView {
    pub fn state(&self) -> NodeState {
        let is_future = matches!(self.spec.initial, Some((InitialState::Future, _))) && !self.responding;
        let (status, is_unborn) = (&self.status, !self.responding && self.status.hardware.is_none());
        let power = status.power.or((self.spec.is_cloud && is_unborn).then_some(Power::Off));
        let base = match self.allocated.cpus {
            _ if is_future => BaseState::Future,
            _ if status.down.is_some() || status.reboot_issued().is_some() => BaseState::Down,
            _ if is_unborn && power.is_none() => BaseState::Unknown,
            _ if self.jobs <= u32::from(self.completing) => BaseState::Idle,
            cpus if cpus >= self.usable_cpus() => BaseState::Allocated,
            _ => BaseState::Mixed,
        };
        NodeState {
            planned: self.planned,
            maintenance: matches!(self.reservation, Some((_, true))),
            silent: !self.responding && !is_future && power.is_none() && !status.is_excused(),
            completing: self.completing,
            drain: status.is_draining(),
            reserved: self.reservation.is_some(),
            base,
            cloud: self.spec.is_cloud,
            dynamic: self.spec.is_dynamic,
            reboot_requested: status.reboot.is_some() && status.reboot_issued().is_none(),
            reboot_issued: status.reboot_issued().is_some(),
            power_down: matches!(status.power_request, Some(PowerRequest::Down | PowerRequest::DownSoon)),
            powering_down: matches!(power, Some(Power::Stopping(_))),
            powered_down: power == Some(Power::Off),
            powering_up: matches!(power, Some(Power::Starting(_))),
        }
    }

    /// Without those kept for the system.
    pub fn usable_cpus(&self) -> u64 {
        u64::from(self.spec.cpus).saturating_sub(self.spec.reserved_cpus.len())
    }

    /// Allocated, idle, and free but out of service.
    pub fn cpu_counts(&self) -> [u64; 3] {
        let used = self.allocated.cpus.min(self.usable_cpus());
        let free = self.usable_cpus() - used;
        if self.state().is_closed() { [used, 0, free] } else { [used, free, 0] }
    }

    /// The latest word on why it is down or drained, or else on why GPUs of it are out of service.
    pub fn notice(&self) -> Option<&Notice> {
        self.status.notice().or(self.withheld_gpus.as_ref().map(|(_, notice)| notice))
    }

    /// `gpu:a100:4,shard:8`.
    pub fn gres(&self) -> Option<String> {
        let labels = self.spec.gres.iter().map(|gres| gres_label(&gres.name, gres.kind.as_ref(), gres.count));
        labels.reduce(|all, next| all + "," + &next)
    }

    /// `gpu:a100:2(IDX:0-1)`.
    pub fn gres_used(&self) -> Option<String> {
        let labels = self.spec.gres.iter().enumerate().map(|(position, spec)| {
            let unused = GresGrant { name: spec.name.clone(), kind: spec.kind.clone(), ..GresGrant::default() };
            gres_in_use(self.gres_used.get(position).unwrap_or(&unused), !spec.devices.is_empty())
        });
        labels.reduce(|all, next| all + "," + &next)
    }
}

impl NodeState {
    /// What `sinfo` sorts by.
    pub fn rank(self) -> u64 {
        let flags = [
            self.power_down,
            self.reboot_issued,
            self.powering_down,
            self.reboot_requested,
            self.powering_up,
            self.powered_down,
            self.planned,
            self.maintenance,
            self.silent,
            self.completing,
            self.drain,
            self.reserved,
        ];
        flags.into_iter().fold(0, |rank, flag| rank << 1 | u64::from(flag)) << 4 | self.base as u64
    }

    pub fn is_busy(self) -> bool {
        self.completing || matches!(self.base, BaseState::Allocated | BaseState::Mixed)
    }

    /// Takes no new jobs, by an administrator's choice or for a fault.
    pub fn is_closed(self) -> bool {
        self.drain || self.base == BaseState::Down
    }

    /// As `sinfo -o %t` prints it.
    pub fn short(self) -> String {
        let (word, _, mark) = self.words();
        [word, mark].concat()
    }

    /// As `sinfo -o %T` prints it.
    pub fn long(self) -> String {
        let (_, word, mark) = self.words();
        [word, mark].concat()
    }

    /// Like [`Self::long`], without a mark.
    pub fn word(self) -> &'static str {
        self.words().1
    }

    /// The base state and then each flag, as `scontrol` prints them.
    pub fn parts(self) -> Vec<&'static str> {
        let base = match self.base {
            BaseState::Unknown => "UNKNOWN",
            BaseState::Down => "DOWN",
            BaseState::Idle => "IDLE",
            BaseState::Allocated => "ALLOCATED",
            BaseState::Mixed => "MIXED",
            BaseState::Future => "FUTURE",
        };
        let flags = [
            (true, base),
            (self.cloud, "CLOUD"),
            (self.completing, "COMPLETING"),
            (self.drain, "DRAIN"),
            (self.dynamic, "DYNAMIC_NORM"),
            (self.maintenance, "MAINTENANCE"),
            (self.power_down, "POWER_DOWN"),
            (self.reboot_requested, "REBOOT_REQUESTED"),
            (self.reboot_issued, "REBOOT_ISSUED"),
            (self.reserved, "RESERVED"),
            (self.powered_down, "POWERED_DOWN"),
            (self.powering_up, "POWERING_UP"),
            (self.powering_down, "POWERING_DOWN"),
            (self.silent, "NOT_RESPONDING"),
            (self.planned, "PLANNED"),
        ];
        flags.into_iter().filter_map(|(is_set, word)| is_set.then_some(word)).collect()
    }

    /// The short word, the long word, and the mark that follows either.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        let silence = if self.silent { "*" } else { "" };
        let marks = [
            (self.maintenance, "$"),
            (self.reboot_issued, "^"),
            (self.reboot_requested, "@"),
            (self.powering_up, "#"),
            (self.powering_down, "%"),
            (self.powered_down, "~"),
            (self.power_down, "!"),
        ];
        let mark = marks.into_iter().find_map(|(is_set, mark)| is_set.then_some(mark)).unwrap_or(silence);
        let is_quiet = matches!(self.base, BaseState::Idle | BaseState::Unknown);
        match self.base {
            _ if self.maintenance && is_quiet && !self.drain => ("maint", "maint", silence),
            _ if self.reboot_issued => ("boot", "reboot", "^"),
            _ if self.reboot_requested && !self.is_busy() => ("boot", "reboot", silence),
            _ if self.drain && self.is_busy() => ("drng", "draining", mark),
            _ if self.drain => ("drain", "drained", mark),
            BaseState::Down => ("down", "down", mark),
            BaseState::Allocated if self.completing && mark.is_empty() => ("alloc", "allocated", "+"),
            BaseState::Allocated => ("alloc", "allocated", mark),
            _ if self.completing => ("comp", "completing", mark),
            BaseState::Idle if self.reserved && mark.is_empty() => ("resv", "reserved", ""),
            BaseState::Idle if self.planned && mark.is_empty() => ("plnd", "planned", ""),
            BaseState::Idle => ("idle", "idle", mark),
            BaseState::Mixed if self.planned && mark.is_empty() => ("mix", "mixed", "-"),
            BaseState::Mixed => ("mix", "mixed", mark),
            BaseState::Future => ("futr", "future", mark),
            BaseState::Unknown => ("unk", "unknown", mark),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::BaseState::*;
    use super::*;

    #[test]
    fn states_have_slurms_three_spellings() {
        let of = |base| NodeState { base, ..NodeState::default() };
        let cases = [
            (NodeState { silent: true, ..of(Unknown) }, "unk* unknown* UNKNOWN+NOT_RESPONDING"),
            (NodeState { drain: true, ..of(Down) }, "drain drained DOWN+DRAIN"),
            (NodeState { drain: true, ..of(Mixed) }, "drng draining MIXED+DRAIN"),
            (NodeState { planned: true, ..of(Mixed) }, "mix- mixed- MIXED+PLANNED"),
            (NodeState { planned: true, ..of(Idle) }, "plnd planned IDLE+PLANNED"),
            (NodeState { reserved: true, ..of(Idle) }, "resv reserved IDLE+RESERVED"),
            (NodeState { reserved: true, maintenance: true, ..of(Idle) }, "maint maint IDLE+MAINTENANCE+RESERVED"),
            (NodeState { reserved: true, maintenance: true, ..of(Mixed) }, "mix$ mixed$ MIXED+MAINTENANCE+RESERVED"),
            (NodeState { completing: true, ..of(Idle) }, "comp completing IDLE+COMPLETING"),
        ];
        for (state, expected) in cases {
            assert_eq!(format!("{} {} {}", state.short(), state.long(), state.parts().join("+")), expected);
        }
    }
}
