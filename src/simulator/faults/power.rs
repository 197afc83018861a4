//! Nodes that are switched off and on. Some boot late, some never come, and some were never really off.

use super::workload::{Request, edit_node};
use super::world::World;
use crate::model::edits::{ListEdit, NodeChange, ReservationEdit, ReservationSettings};
use crate::model::{GPU, GresNeed, NextState, Per, ReservationFlag, Seconds, TimeLimit};
use crate::scheduler::{PowerCall, PowerProgram};

pub const SETTINGS: &str = "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nRebootProgram=/bin/true\n\
                            SuspendTime=30\nSuspendTimeout=10\nResumeTimeout=60\nResumeRate=2";

/// How long a machine takes to boot, while there are faults. The last two are past `ResumeTimeout`.
const BOOTS: [Seconds; 6] = [0, 10, 10, 40, 100, Seconds::MAX];

pub fn is_saved(seed: u64) -> bool {
    seed % 4 == 1
}

impl World {
    pub fn switch(&mut self, call: &PowerCall) {
        self.note(format_args!("{:?} for {:?}", call.program, call.nodes));
        for index in
            (0..self.nodes.len()).filter(|&index| call.nodes.contains(self.nodes[index].name())).collect::<Vec<_>>()
        {
            match call.program {
                PowerProgram::Suspend if self.dice.one_in(6) => {}
                PowerProgram::Suspend => {
                    self.restart(index, Seconds::MAX);
                    self.nodes[index].held.clear();
                }
                PowerProgram::Resume if self.away_until[index] == Seconds::MAX => {
                    self.away_until[index] = self.booted_at()
                }
                PowerProgram::Resume | PowerProgram::ResumeFail | PowerProgram::Reboot => {}
            }
        }
    }

    /// For `Order::Reboot`.
    pub fn run_reboot_program(&mut self, index: usize) {
        let back = self.booted_at();
        self.restart(index, back);
    }

    fn booted_at(&mut self) -> Seconds {
        self.elapsed.saturating_add(if self.is_calm { 0 } else { self.dice.pick(&BOOTS) })
    }

    fn restart(&mut self, index: usize, back: Seconds) {
        self.cut(index);
        self.nodes[index].reboot(&mut self.dice);
        self.away_until[index] = back;
    }

    /// An administrator switches or reboots a node, or makes a reservation that moves between nodes.
    pub fn meddle(&mut self, index: usize) {
        use {NodeChange::*, ReservationFlag::*};
        let reboot =
            Reboot { drains: self.dice.one_in(2), next: self.dice.rarely(2, &[NextState::Resume, NextState::Down]) };
        let changes = [PowerUp, PowerDown, PowerDownSoon, PowerDownNow, reboot, reboot, CancelReboot];
        if !self.dice.one_in(4) {
            let request = edit_node(&self.nodes[index].name().clone(), self.dice.pick(&changes));
            return self.ask_as_root(request);
        }
        let settings = ReservationSettings {
            start: Some(self.now()),
            duration: Some(TimeLimit::Seconds(900)),
            node_count: Some(1),
            gres: self.dice.one_in(2).then(|| vec![GresNeed { name: GPU.into(), kind: None, count: 1, per: Per::Job }]),
            users: Some(ListEdit::Set(vec!["u1".into(), "u2".into()])),
            flags: Some(ListEdit::Set(vec![self.dice.pick(&[Magnetic, Flex, Replace, ReplaceDown, PurgeComp])])),
            ..ReservationSettings::default()
        };
        self.ask_as_root(Request::Reservation(Box::new(ReservationEdit::Create(Some("kept".into()), settings))));
    }
}
