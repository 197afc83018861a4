//! What an advance reservation keeps from the jobs outside it.

use super::State;
use crate::model::{Reservation, ReservedNode};

use crate::scheduler::timeline::Resources;

impl State {
    /// What a reservation keeps from outsiders on one node, beyond what its own jobs hold there.
    pub fn set_aside(&self, reservation: &Reservation, reserved: &ReservedNode, node: usize) -> Resources {
        let machine = &self.topology.nodes[node];
        let mut amounts = Resources::from_elem(0, machine.capacity.len());
        let tenants = self.nodes[node].tenants.iter().filter(|_| reserved.cpus.is_some());
        let inside = tenants.filter(|tenant| tenant.job.spec.reservation.as_ref() == Some(&reservation.name));
        for (position, amount) in machine.reserved_amounts(reserved) {
            amounts[position] = (amount - inside.clone().map(|tenant| tenant.amounts[position]).sum::<i64>()).max(0);
        }
        amounts
    }

    /// The licences that a reservation keeps from outsiders, beyond those that its own jobs hold.
    pub fn set_aside_licenses(&self, reservation: &Reservation) -> Resources {
        let mut amounts = self.license_amounts(&reservation.licenses);
        if reservation.licenses.is_empty() {
            return amounts;
        }
        for job in self.active_jobs().filter(|job| job.spec.reservation.as_ref() == Some(&reservation.name)) {
            for (left, held) in amounts.iter_mut().zip(self.license_amounts(&job.spec.needs.licenses)) {
                *left = (*left - held).max(0);
            }
        }
        amounts
    }
}
